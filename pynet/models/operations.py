"""The vocabulary in which configs and files describe the plain operations between layers.

Files keep these names and settings for good, whatever becomes of the primitives behind them. Each
is rebuilt by a public operation, so that a file passes the same checks as a program.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pynet import ops
from pynet._typing import Shape
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Primitive, Tensor
from pynet.ops import convolution, creation, linear, lookup, pooling, shaping, slicing
from pynet.ops.elementwise import Cast, Map
from pynet.ops.probability import Softmax, SoftmaxCrossEntropy
from pynet.ops.reduction import Reduce
from pynet.ops.sampling import Random
from pynet.ops.window import Window

Settings = dict[str, Any]

_AS_IN_OPS = (
    "abs", "add", "argmax", "average_pool", "cast", "conv", "conv_transpose", "cos", "divide",
    "equal", "erf", "exp", "expm1", "floor", "floor_divide", "less", "less_equal", "log", "log1p",
    "log_softmax", "max", "max_pool", "maximum", "minimum", "mod", "multiply", "negative",
    "not_equal", "power", "relu", "sigmoid", "sin", "size", "softmax", "softplus", "sqrt",
    "stop_gradient", "subtract", "sum", "tanh", "transpose", "where",
)  # fmt: skip


def _filled(shape: Shape, unknown: Sequence[Tensor]) -> list[Any]:
    """Return a shape with the next of these scalars in place of each None."""
    if shape.count(None) != len(unknown):
        raise ValueError(f"shape {shape} doesn't suit {len(unknown)} sizes")
    remaining = iter(unknown)
    return [next(remaining) if size is None else size for size in shape]


def _matmul(a: Tensor, b: Tensor, *, transposed: Sequence[bool]) -> Tensor:
    pairs = zip((a, b), transposed, strict=True)
    return ops.matmul(*(ops.swapaxes(x, -1, -2) if swap else x for x, swap in pairs))


def _look_up(table: Tensor, indices: Tensor) -> Tensor:
    shaping.as_axis("lookup", 0, table.ndim)
    return lookup.look_up(table, indices, "lookup")


def _sum_to(x: Tensor, *unknown: Tensor, shape: Shape) -> Tensor:
    like = ops.broadcast_to(as_tensor(0.0), _filled(shape, unknown))
    ops.broadcast_to(like, ops.shape(x))  # raises unless this is a broadcast to undo
    return shaping.sum_to(x, like)


def _range(count: Tensor) -> Tensor:
    sizes, scalars = shaping.split_sizes("range", ops.maximum(count, 0))
    return creation.Range(sizes)(*scalars)


def _random(state: Tensor, *unknown: Tensor, shape: Shape, normal: bool, stream: int) -> Tensor:
    if state.inputs or (state.shape, state.dtype) != ((2,), "int64"):
        raise ValueError(f"random: {state!r} is not the state of a generator")
    if type(stream) is not int or abs(stream) >= 1 << 31:
        raise ValueError(f"random: {stream!r} is not the number of a stream")
    sizes, scalars = shaping.split_sizes("random", _filled(shape, unknown))
    return Random(sizes, bool(normal), stream)(state, *scalars)


VOCABULARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name) for name in _AS_IN_OPS},
    "broadcast_to": lambda x, *unknown, shape: ops.broadcast_to(x, _filled(shape, unknown)),
    "concatenate": lambda *xs, axis: ops.concatenate(xs, axis),
    "cross_entropy": lambda logits, labels: ops.softmax_cross_entropy(labels, logits),
    "gate": lambda x, opener: ops.where(opener > 0, x, 0),
    "lookup": _look_up,
    "mask": lambda x, condition: ops.where(condition, x, 0),
    "matmul": _matmul,
    "pad": lambda x, *unused_sizes, widths: ops.pad(x, widths),
    "random": _random,
    "range": _range,
    "reshape": lambda x, *unknown, shape: ops.reshape(x, _filled(shape, unknown)),
    "slice": lambda x, *, cuts: x[tuple(slice(*cut) for cut in cuts)],
    "sum_to": _sum_to,
}
"""For each name, a function of the input tensors and the settings."""


def apply(name: str, inputs: Sequence[Tensor], settings: Settings) -> Tensor:
    """Return the tensor that `describe` gave this name and these settings for."""
    if name not in VOCABULARY:
        raise ValueError(f"unknown operation {name!r}")
    if not inputs or not all(isinstance(x, Tensor) for x in inputs):
        raise ValueError(f"operation {name!r} needs tensors, but got {inputs!r}")
    return as_tensor(VOCABULARY[name](*inputs, **settings))


def describe(node: Tensor) -> tuple[str, list[Tensor], Settings]:
    """Return the name, the inputs and the settings of the operation that made a tensor."""
    name, settings = _translate(node.op)
    # A transposed convolution finds its own sizes.
    inputs = list(node.inputs[:2] if name == "conv_transpose" else node.inputs)
    if name not in VOCABULARY or apply(name, inputs, settings).shape != node.shape:
        raise ValueError(
            f"the operation {node.op.label} between layers cannot be described. Move it into a "
            "layer of your own."
        )
    return name, inputs, settings


def _translate(op: Primitive) -> tuple[str, Settings]:
    """Return a primitive in the terms of the vocabulary, or no name if it has none."""
    match op:
        case Map() | Softmax():
            return op.label, {}
        case Cast():
            return "cast", {"dtype": op.dtype}
        case Reduce():
            return op.kind, {"axis": op.axes[0] if op.kind == "argmax" else list(op.axes)}
        case SoftmaxCrossEntropy():
            return "cross_entropy", {}
        case Random():
            return "random", {"shape": list(op.sizes), "normal": op.normal, "stream": op.stream}
        case lookup.Take():
            return "lookup", {}
        case linear.Dense():
            return "matmul", {"transposed": [False, op.transposed]}
        case linear.OuterSum():
            return "matmul", {"transposed": [True, False]}
        case linear.BatchedMatmul():
            return "matmul", {"transposed": [op.transpose_a, op.transpose_b]}
        case convolution.Conv() | convolution.ConvInputGradient():
            name = "conv" if isinstance(op, convolution.Conv) else "conv_transpose"
            return name, _sliding(op.window) | {"dilation_rate": [s.dilation for s in op.window]}
        case pooling.MaxPool() | pooling.AveragePool():
            name = "max_pool" if isinstance(op, pooling.MaxPool) else "average_pool"
            return name, _sliding(op.window) | {"pool_size": [span.size for span in op.window]}
    return _translate_movement(op)


def _translate_movement(op: Primitive) -> tuple[str, Settings]:
    match op:
        case shaping.Size():
            return "size", {"axis": op.axis}
        case creation.Range():
            return "range", {}
        case shaping.Reshape():
            return "reshape", {"shape": list(op.sizes)}
        case shaping.Broadcast():
            return "broadcast_to", {"shape": list(op.sizes)}
        case shaping.SumTo():
            return "sum_to", {"shape": list(op.sizes)}
        case shaping.Transpose():
            return "transpose", {"axes": list(op.axes)}
        case shaping.StopGradient():
            return "stop_gradient", {}
        case slicing.Slice():
            return "slice", {"cuts": list(map(list, op.cuts))}
        case slicing.Concatenate():
            return "concatenate", {"axis": op.axis}
        case slicing.Unslice():
            widths = list(map(margins, op.cuts, op.sizes))
            return "" if None in widths else "pad", {"widths": widths}
    return "", {}


def _sliding(window: Window) -> Settings:
    return {
        "strides": [span.stride for span in window],
        "padding": "same" if window.across.same else "valid",
        "data_format": "channels_last",
    }


def margins(cut: slicing.Cut, length: int | None) -> list[int] | None:
    """Return the number of cells before and after a cut, or None if that is not all it leaves."""
    start, stop, step = cut
    if step not in (None, 1):
        return None
    if length is not None:
        taken = slicing.positions(cut, length)
        return [taken.start, length - taken.start - len(taken)]
    from_the_ends = (start or 0) >= 0 and (stop is None or stop < 0)
    return [start or 0, -(stop or 0)] if from_the_ends else None
