"""The layers between some input tensors and some output tensors."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pynet import _tree, ops
from pynet._typing import Nested
from pynet.data.ports import Ports, adjust_last_axis, fits
from pynet.ir import tracing
from pynet.ir.calls import Call, made_from
from pynet.ir.leaves import constant
from pynet.ir.shapes import undeclared
from pynet.ir.tensor import Alias, Placeholder, Tensor, in_order
from pynet.layers.base import Layer
from pynet.layers.calls import layer_call_behind
from pynet.layers.core import InputLayer
from pynet.ops.control import HidesLayer
from pynet.ops.shaping import Size

_alias = Alias()


def ports_of(structure: Nested, role: str) -> Ports:
    """Return a model's inputs or outputs, each named after its tensor."""
    leaves = _tree.flatten(structure)
    if not leaves or not all(isinstance(x, Tensor) for x in leaves):
        raise TypeError(
            f"Model: {role}s must be tensors, such as layers return, but got {structure!r}"
        )
    if role == "input" and isinstance(unwrapped(structure), list | tuple):  # as [model.inputs] is
        structure = unwrapped(structure)
    return Ports(structure, role, [x.name or f"{role}_{i + 1}" for i, x in enumerate(leaves)])


def unwrapped(tensors: Nested) -> Nested:
    """Return the tensor in a list of one, as a model of Keras's does, and anything else as is."""
    return tensors[0] if isinstance(tensors, list | tuple) and len(tensors) == 1 else tensors


def input_layer_of(x: Tensor) -> InputLayer | None:
    """Return the layer behind a tensor that `Input` made, or None for any other."""
    call = layer_call_behind(x)
    return call.function if call and isinstance(call.function, InputLayer) else None


def layers_by_depth(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    sources: Callable[[Tensor], Sequence[Tensor]],
    length: Callable[[Tensor], int] = lambda _: 1,
) -> list[Layer]:
    """List layers as Keras does: the farthest from an output first, and ties depth first."""
    given = set(inputs)
    depths: dict[Tensor | Layer, int] = {}
    for node in reversed(in_order(outputs, sources)):
        depth = depths.setdefault(node, 0)
        if node not in given and (call := layer_call_behind(node)):
            depth = depths[call.function] = max(depth, depths.get(call.function, 0))
        for source in sources(node):
            depths[source] = max(depth + length(node), depths.get(source, 0))

    met: dict[Layer, int] = {}
    seen, pending = set(), [*outputs, *inputs][::-1]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        pending += sources(node)[::-1]
        if node in given:
            if layer := input_layer_of(node):
                met.setdefault(layer, depths.get(node, 0))
        elif call := layer_call_behind(node):
            met.setdefault(call.function, depths[call.function])
    return sorted(met, key=lambda layer: -met[layer])


class Network:
    """The calls of layers and operations between some tensors, which can be made on others."""

    def __init__(self, inputs: Ports, outputs: Ports) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._given = set(inputs.tensors)
        if len(self._given) != len(inputs.tensors):
            raise ValueError("Model: the same tensor appears twice among the inputs")
        self.nodes = [x for x in in_order(outputs.tensors, self.sources) if x not in self._given]
        for node in self.nodes:
            if isinstance(node.op, Placeholder) or input_layer_of(node):
                raise ValueError(
                    f"Model: the outputs depend on {node!r}, which is not among the inputs"
                )
            if isinstance(node.op, HidesLayer):
                raise ValueError(
                    f'Model: layer "{node.op.layer}" is called within a loop or a branch, where '
                    "the model could not train it. Move that into the `call` of a layer of yours."
                )
        self.layers = self.in_keras_order()
        for name, count in Counter(layer.name for layer in self.layers).items():
            if count > 1:
                raise ValueError(f"Model: layers need distinct names, but {count} are {name!r}")

    def sources(self, node: Tensor) -> Sequence[Tensor]:
        """Return the tensors that a node was made from, taking a call as one step."""
        return () if node in self._given else made_from(node)

    def in_keras_order(self) -> list[Layer]:
        """Return the layers, in the order that the connections give them, as in Keras."""
        # Keras has no tensors for sizes, so these make no path longer.
        data = set(self._given)
        for node in self.nodes:
            reads_data = not isinstance(node.op, Size) and not data.isdisjoint(self.sources(node))
            if reads_data or layer_call_behind(node):
                data.add(node)
        ends = self.inputs.tensors, self.outputs.tensors
        found = layers_by_depth(*ends, lambda x: [y for y in self.sources(x) if y in data])
        return list(dict.fromkeys(found + layers_by_depth(*ends, self.sources)))

    def run(self, inputs: Nested) -> Nested:
        """Call the same layers and operations on other tensors."""
        values = dict(zip(self.inputs.tensors, conformed(inputs, self.inputs), strict=True))

        def replaced(nested: Nested) -> Nested:
            return _tree.map_leaves(lambda x: values[x] if isinstance(x, Tensor) else x, nested)

        results: dict[Call, list[Any]] = {}
        for node in self.nodes:
            if node.call is None:
                values[node] = node.op(*replaced(node.inputs)) if node.inputs else node
                continue
            call, index = node.call
            if call not in results:
                outputs = call.function(*replaced(call.args), **replaced(call.kwargs))
                results[call] = _tree.flatten(outputs)
            value = results[call][index]
            if not isinstance(value, Tensor):  # a size that is known this time
                value = constant(value, node.dtype)
            elif any(value is values[x] for x in call.sources):  # `grad` must tell them apart
                value = tracing.effect(_alias, value)
            values[node] = value
        given = self.inputs.tensors[0]
        if given.shape != undeclared(given.shape) and values[given].has_rows:
            for x in self.outputs.tensors:  # the program may have written that size as a number
                if values[x].shape[:1] == given.shape[:1]:
                    sizes = ops.shape(values[given])[0], *ops.shape(values[x])[1:]
                    values[x] = ops.reshape(values[x], sizes)
        return replaced(self.outputs.structure)


def conformed(inputs: Nested, ports: Ports) -> list[Tensor]:
    """Return a tensor for each of a model's inputs, of the rank and type that it declares."""
    given = ports.spread(unwrapped(inputs) if len(ports.names) > 1 else inputs, "the call")
    return list(map(_conform, [unwrapped(given[0])] if len(given) == 1 else given, ports.tensors))


def _conform(x: Tensor, port: Tensor) -> Tensor:
    adjusted = adjust_last_axis(x, port.shape) if isinstance(x, Tensor) else None
    if adjusted is None or not fits(adjusted.shape, port.shape):
        raise ValueError(f'input "{port.name}" expects one tensor of shape {port.shape}')
    return ops.cast(adjusted, port.dtype)
