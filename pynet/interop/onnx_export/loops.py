"""The ONNX form of loops. It is Loop, since onnxruntime's Scan cannot take zero steps."""

from pynet.interop.onnx_export.builder import Builder, Value, held
from pynet.ir import dtypes
from pynet.ir.loops import Scan, stand_in, time_axis
from pynet.ir.rewriting import substitute
from pynet.ir.tensor import Result, Tensor
from pynet.ops.shaping import Size


def scan(builder: Builder, node: Tensor, op: Scan) -> Value:
    """Repeat a subgraph, which takes its items and invariants from the graph around it."""
    starts, sequences, invariants = op.split(node.inputs)
    # Loops may share their placeholders, and rules must see which invariants are constants.
    carries, items = ([stand_in(x) for x in own] for own in (op.carries, op.items))
    inputs = dict(zip(op.parameters, [*carries, *items, *invariants], strict=True))
    roots, count = substitute(op.roots, inputs), len(carries)

    turn, goes_on = builder.parameter("int64", ()), builder.parameter("bool", ())
    carried = [builder.parameter(dtypes.STORED_AS[x.dtype], x.shape) for x in carries]
    index = builder.emit("Sub", builder.array(-1), turn.name) if op.reverse else turn.name
    picked = [_item(builder, sequence, index) for sequence in sequences]
    builder.bind(zip([*carries, *items], [*carried, *picked], strict=True))
    updates = [held(builder.get(x), x) for x in roots[:count]]
    outputs = [builder.value(x) for x in roots[count:]]
    results = zip([goes_on, *updates, *outputs], [(), *(x.shape for x in roots)], strict=True)
    body = builder.subgraph([turn, goes_on, *carried], results)

    if op.length is None:
        steps = builder.get(Size(time_axis(sequences[0]))(sequences[0]))
    else:
        steps = builder.array(op.length)
    arguments = steps, "", *map(builder.get, starts)  # no condition ends it early
    names = builder.emit_several("Loop", len(roots), *arguments, body=body)
    builder.results[node] = [
        *map(held, names, carries),
        *(_stack(builder, *pair, op.reverse) for pair in zip(names[count:], outputs, strict=True)),
    ]
    return held("", node)  # which has no elements


def result(builder: Builder, node: Tensor, op: Result) -> Value | None:
    """Return one of a loop's results."""
    values = builder.results.get(node.inputs[0])
    return values[op.index - 1] if values else None


def _item(builder: Builder, sequence: Tensor, index: str) -> Value:
    """Pick one step, wherever the time axis is held."""
    (name, order, dtype), time = builder.value(sequence), time_axis(sequence)
    item = builder.emit("Gather", name, index, axis=order.index(time))
    return Value(item, tuple(axis - (axis > time) for axis in order if axis != time), dtype)


def _stack(builder: Builder, name: str, output: Value, reverse: bool) -> Value:
    """Return the sequence of an output, which Loop stacks on a first axis in the order of turns."""
    if reverse:
        name = builder.emit("Slice", name, *(builder.array([n]) for n in (-1, -(2**63), 0, -1)))
    time = min(len(output.order), 1)
    return Value(name, (time, *(axis + (axis >= time) for axis in output.order)), output.dtype)
