"""Migrates the functional models in files of version 1, which described primitives and not calls.

Its steps have a vocabulary of their own, and its records of layers follow the graph of those steps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pynet import _tree, ops
from pynet._typing import Nested, Shape
from pynet.ir.calls import call_behind, made_from
from pynet.ir.leaves import as_tensor
from pynet.ir.rewriting import between
from pynet.ir.tensor import Alias, Tensor
from pynet.layers.base import Layer
from pynet.layers.calls import layer_call_behind
from pynet.layers.core import InputLayer
from pynet.models import description
from pynet.models.network import Network, layers_by_depth
from pynet.ops import creation, lookup, shaping, stable
from pynet.ops.elementwise import opcode_of
from pynet.ops.sampling import draw


def _filled(shape: Shape, unknown: Sequence[Tensor]) -> list[Any]:
    """Return a shape with the next of these scalars in place of each None."""
    if shape.count(None) != len(unknown):
        raise ValueError(f"shape {shape} doesn't suit {len(unknown)} sizes")
    remaining = iter(unknown)
    return [next(remaining) if size is None else size for size in shape]


def _matmul(a: Tensor, b: Tensor, *, transposed: Sequence[bool]) -> Tensor:
    pairs = zip((a, b), transposed, strict=True)
    return ops.matmul(*(ops.swapaxes(x, -1, -2) if swap else x for x, swap in pairs))


def _sum_to(x: Tensor, *unknown: Tensor, shape: Shape) -> Tensor:
    like = ops.broadcast_to(as_tensor(0.0), _filled(shape, unknown))
    ops.broadcast_to(like, ops.shape(x))  # raises unless this is a broadcast to undo
    return shaping.sum_to(x, like)


VOCABULARY: dict[str, Callable[..., Any]] = {
    "broadcast_to": lambda x, *unknown, shape: ops.broadcast_to(x, _filled(shape, unknown)),
    "concatenate": lambda *xs, axis: ops.concatenate(xs, axis),
    "cross_entropy": lambda logits, labels: ops.softmax_cross_entropy(labels, logits),
    "gate": lambda x, result: ops.where(result > 0, x, 0),
    "lookup": lambda table, indices: lookup.look_up(table, indices, "lookup"),
    "mask": lambda x, condition: ops.where(condition, x, 0),
    "matmul": _matmul,
    "pad": lambda x, *unused_sizes, widths: ops.pad(x, widths),
    "random": lambda x, *unknown, shape, **how: draw(x, _filled(shape, unknown), **how),
    "range": creation.count_to,
    "reshape": lambda x, *unknown, shape: ops.reshape(x, _filled(shape, unknown)),
    "size": lambda x, axis: as_tensor(ops.size(x, axis)),
    "slice": lambda x, *, cuts: x[tuple(slice(*cut) for cut in cuts)],
    "sum_to": _sum_to,
}
"""The steps that differ from today's of the same name, each as the calls that it stands for."""


class Migration:
    """Makes the functional models of one file."""

    def __init__(self) -> None:
        self._orders: list[tuple[list[Layer], Sequence[int]]] = []

    def make_model(self, cls: Any, settings: Mapping[str, Any]) -> Any:
        """Return a model whose layers are, until `finish`, in the order of their records."""
        sources: dict[Tensor, list[Tensor]] = {}

        def carry_out(step: dict[str, Any], args: Any, kwargs: dict[str, Any]) -> Nested:
            given = [x for x in _tree.flatten((args, kwargs)) if isinstance(x, Tensor)]
            if given and (function := VOCABULARY.get(step.get("op", ""))):
                made = function(*args, **kwargs)
            else:
                made = description.carry_out(step, args, kwargs)
            sources.update((x, given) for x in _tree.flatten(made) if x not in set(given))
            return made

        order = description.network_in(settings).pop("order", None)
        model = description.make_model(cls, settings, carry_out)
        network = model._network
        ends = network.inputs.tensors, network.outputs.tensors
        network.layers[:] = layers_by_depth(*ends, lambda x: sources.get(x, ()))
        self._orders += [(network.layers, order)] if order else []
        return model

    def finish(self) -> None:
        """Give the layers the order that they had in the saved models."""
        for layers, order in self._orders:
            description.reorder(layers, order)


def layers_as_stored(model: Layer) -> Iterator[Layer]:
    """Yield the layers of today's model in the order in which version 1 had their records."""
    return (layer for layer in model.walk(_members) if not isinstance(layer, InputLayer))


def _members(layer: Layer) -> list[Layer]:
    members, network = layer._members(Layer), getattr(layer, "_network", None)
    if network is None:
        return members
    places = dict(zip(network.layers, _by_primitives(network), strict=True))
    return [places.get(member, member) for member in members]


def _by_primitives(network: Network) -> list[Layer]:
    """List the layers by their distance from the outputs in primitives."""
    given, known = set(network.inputs.tensors), {*network.inputs.tensors, *network.nodes}

    def sources(x: Tensor) -> Sequence[Tensor]:
        if x in given:
            return ()
        # A stable formula was kept as it was typed, if finding it meant looking into a layer.
        inner = [y for y in between(known, x.inputs) if y.inputs] if x in known else []
        negated = (y.inputs[0] for y in inner if opcode_of(y) == "negative")
        is_stable = (call := call_behind(x)) and call.function.__module__ == stable.__name__
        is_layer = layer_call_behind(x) or any(y.scope != x.scope for y in inner)
        is_whole = is_layer or (is_stable and any(map(layer_call_behind, negated)))
        return made_from(x) if is_whole else x.inputs

    def length(x: Tensor) -> int:
        if (call := call_behind(x)) and call.function is ops.gelu:  # which had more primitives
            return 5 if opcode_of(x) == "gelu" else 4
        return int(type(x.op) is not Alias or layer_call_behind(x) is not None)

    found = layers_by_depth(network.inputs.tensors, network.outputs.tensors, sources, length)
    own = set(network.layers)
    return list(dict.fromkeys(layer for layer in found + network.layers if layer in own))
