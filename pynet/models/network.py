"""The layers between some input tensors and some output tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pynet import _tree, ops
from pynet._typing import Nested
from pynet.graph.connections import StandIn
from pynet.graph.tensor import Placeholder, Tensor, in_order
from pynet.layers.base import Layer
from pynet.layers.calls import Call, LayerOutput, made_from
from pynet.models.order import input_layer_of, layers_by_depth
from pynet.ops import stable
from pynet.training.ports import Ports, adjust_last_axis, fits


def _ports(structure: Nested, role: str) -> Ports:
    leaves = _tree.flatten(structure)
    if not leaves or not all(isinstance(x, Tensor) for x in leaves):
        raise TypeError(
            f"Model: {role}s must be tensors, such as layers return, but got {structure!r}"
        )
    return Ports(structure, role, [x.name or f"{role}_{i + 1}" for i, x in enumerate(leaves)])


def unwrapped(tensors: Nested) -> Nested:
    """Return the tensor in a list of one, as a model of Keras's does, and anything else as is."""
    return tensors[0] if isinstance(tensors, list | tuple) and len(tensors) == 1 else tensors


class Network:
    """A record of how layers and operations were connected, which can be run on other tensors."""

    def __init__(self, inputs: Nested, outputs: Nested) -> None:
        self.inputs, self.outputs = _ports(inputs, "input"), _ports(outputs, "output")
        self._given = set(self.inputs.tensors)
        if len(self._given) != len(self.inputs.tensors):
            raise ValueError("Model: the same tensor appears twice among the inputs")
        reached = in_order(self.outputs.tensors, self.sources)
        self.nodes = [node for node in reached if node not in self._given]
        for node in self.nodes:
            if isinstance(node.op, Placeholder) or input_layer_of(node):
                raise ValueError(
                    f"Model: the outputs depend on {node!r}, which is not among the inputs"
                )
        self.stored_layers = layers_by_depth(
            self.inputs.tensors, self.outputs.tensors, self.sources
        )
        """The layers in the order of `.pynet` files, which counts primitives and not steps."""
        self.layers = self._as_in_keras()
        for name, count in Counter(layer.name for layer in self.layers).items():
            if count > 1:
                raise ValueError(f"Model: layers need distinct names, but {count} are {name!r}")

    def sources(self, node: Tensor) -> Sequence[Tensor]:
        """Return the tensors that a node was made from, taking a layer as one operation."""
        return () if node in self._given else made_from(node)

    def _as_in_keras(self) -> list[Layer]:
        """List the layers as Keras would for the same script, in which an operation is one step."""

        def sources(node: Tensor) -> Sequence[Tensor]:
            return node.step if node.step and node not in self._given else self.sources(node)

        found = layers_by_depth(self.inputs.tensors, self.outputs.tensors, sources, lambda _: 1)
        own = set(self.stored_layers)
        return list(dict.fromkeys(layer for layer in found + self.stored_layers if layer in own))

    def run(self, inputs: Nested) -> Nested:
        """Call the same layers and operations on other tensors."""
        given = self.inputs.spread(inputs, "the call")
        if len(given) == 1:
            given = [unwrapped(given[0])]
        pairs = zip(self.inputs.tensors, given, strict=True)
        values = {port: _conform(x, port) for port, x in pairs}

        def replaced(nested: Nested) -> Nested:
            return _tree.map_leaves(lambda x: values[x] if isinstance(x, Tensor) else x, nested)

        results: dict[Call, list[Tensor]] = {}
        for node in self.nodes:
            if isinstance(node.op, LayerOutput):
                call = node.op.call
                if call not in results:
                    outputs = call.layer(*replaced(call.args), **replaced(call.kwargs))
                    results[call] = _tree.flatten(outputs)
                values[node] = results[call][node.op.index]
            elif isinstance(node.op, StandIn):
                values[node] = values[node.op.written]
            elif node.inputs:  # with no marks between the layers, a stable formula can span them
                values[node] = stable.rewrite(node.op(*replaced(node.inputs)))
            else:
                values[node] = node
        return replaced(self.outputs.structure)


def _conform(x: Tensor, port: Tensor) -> Tensor:
    adjusted = adjust_last_axis(x, port.shape) if isinstance(x, Tensor) else None
    if adjusted is None or not fits(adjusted.shape, port.shape):
        raise ValueError(f'input "{port.name}" expects one tensor of shape {port.shape}')
    return ops.cast(adjusted, port.dtype)
