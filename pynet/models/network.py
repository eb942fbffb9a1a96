"""The layers between some input tensors and some output tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from pynet import _tree, ops
from pynet._typing import Nested
from pynet.graph.tensor import Placeholder, Tensor, in_order
from pynet.layers.base import Layer
from pynet.layers.calls import Call, LayerOutput
from pynet.layers.core import InputLayer
from pynet.training.ports import Ports, adjust_last_axis, fits


def call_behind(x: Tensor) -> Call | None:
    """Return the layer's call that made a tensor, or None if a plain operation did."""
    return x.op.call if isinstance(x.op, LayerOutput) else None


def input_layer_of(x: Tensor) -> InputLayer | None:
    """Return the layer behind a tensor that `Input` made, or None for any other."""
    call = call_behind(x)
    return call.layer if call and isinstance(call.layer, InputLayer) else None


def _ports(structure: Nested, role: str) -> Ports:
    leaves = _tree.flatten(structure)
    if not leaves or not all(isinstance(x, Tensor) for x in leaves):
        raise TypeError(
            f"Model: {role}s must be tensors, such as layers return, but got {structure!r}"
        )
    return Ports(structure, role, [x.name or f"{role}_{i + 1}" for i, x in enumerate(leaves)])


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
        self.layers = self._layers_by_depth()
        for name, count in Counter(layer.name for layer in self.layers).items():
            if count > 1:
                raise ValueError(f"Model: layers need distinct names, but {count} are {name!r}")

    def sources(self, node: Tensor) -> Sequence[Tensor]:
        """Return the tensors that a node was made from, taking a layer as one operation."""
        call = call_behind(node)
        return () if node in self._given else node.inputs if call is None else call.sources

    def _layers_by_depth(self) -> list[Layer]:
        """List the layers as Keras does, so that both agree on the order of the weights.

        The farthest from an output come first. Ties go by a depth-first walk from the outputs.
        """
        depths: dict[Tensor | Layer, int] = dict.fromkeys(self.outputs.tensors, 0)
        for node in reversed(self.nodes):
            depth = depths[node]
            if call := call_behind(node):
                depth = depths[call.layer] = max(depth, depths.get(call.layer, 0))
            for source in self.sources(node):
                depths[source] = max(depth + 1, depths.get(source, 0))
        met: dict[Layer, int] = {}
        for node in self._from_outputs():
            if node in self._given:
                if layer := input_layer_of(node):
                    met.setdefault(layer, depths.get(node, 0))
            elif call := call_behind(node):
                met.setdefault(call.layer, depths[call.layer])
        return sorted(met, key=lambda layer: -met[layer])

    def _from_outputs(self) -> Iterator[Tensor]:
        """Yield each node before its sources, depth first, and then any unused inputs."""
        seen, pending = set(), [*self.outputs.tensors, *self.inputs.tensors][::-1]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                yield node
                pending += self.sources(node)[::-1]

    def run(self, inputs: Nested) -> Nested:
        """Call the same layers and operations on other tensors."""
        given = self.inputs.spread(inputs, "the call")
        if len(given) == 1 and isinstance(given[0], list | tuple) and len(given[0]) == 1:
            given = list(given[0])
        values = dict(
            zip(self.inputs.tensors, map(_conform, given, self.inputs.tensors), strict=True)
        )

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
            else:
                values[node] = node.op(*replaced(node.inputs)) if node.inputs else node
        return replaced(self.outputs.structure)


def _conform(x: Tensor, port: Tensor) -> Tensor:
    adjusted = adjust_last_axis(x, port.shape) if isinstance(x, Tensor) else None
    if adjusted is None or not fits(adjusted.shape, port.shape):
        raise ValueError(f'input "{port.name}" expects one tensor of shape {port.shape}')
    return ops.cast(adjusted, port.dtype)
