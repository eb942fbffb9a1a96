"""Keras's order of the layers in a graph, on which the order of the weights depends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from pynet.graph.connections import StandIn
from pynet.graph.tensor import Tensor, in_order
from pynet.layers.base import Layer
from pynet.layers.calls import call_behind
from pynet.layers.core import InputLayer

Sources = Callable[[Tensor], Sequence[Tensor]]


def input_layer_of(x: Tensor) -> InputLayer | None:
    """Return the layer behind a tensor that `Input` made, or None for any other."""
    call = call_behind(x)
    return call.layer if call and isinstance(call.layer, InputLayer) else None


def _own_length(node: Tensor) -> int:
    """Return the number of primitives or layers that a node adds to a path."""
    return 0 if isinstance(node.op, StandIn) else 1


def layers_by_depth(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    sources: Sources,
    length: Callable[[Tensor], int] = _own_length,
    delays: Mapping[Tensor, int] | None = None,
) -> list[Layer]:
    """List the farthest layers from an output first. Ties go by a depth-first walk from there.

    `delays` counts further steps between a tensor and its users, or the end if it has none.
    """
    given, delays = set(inputs), delays or {}
    depths: dict[Tensor | Layer, int] = {}
    for node in reversed(in_order(outputs, sources)):
        depth = depths[node] = depths.get(node, 0) + delays.get(node, 0)
        if node not in given and (call := call_behind(node)):
            depth = depths[call.layer] = max(depth, depths.get(call.layer, 0))
        for source in sources(node):
            depths[source] = max(depth + length(node), depths.get(source, 0))
    met: dict[Layer, int] = {}
    for node in _depth_first([*outputs, *inputs], sources):
        if node in given:
            if layer := input_layer_of(node):
                met.setdefault(layer, depths.get(node, 0))
        elif call := call_behind(node):
            met.setdefault(call.layer, depths[call.layer])
    return sorted(met, key=lambda layer: -met[layer])


def _depth_first(roots: list[Tensor], sources: Sources) -> Iterator[Tensor]:
    """Yield each node before its sources."""
    seen, pending = set(), roots[::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += sources(node)[::-1]
