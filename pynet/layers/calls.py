"""The record that a layer's call on tensors leaves, and the shapes of such tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pynet import _tree, graph
from pynet._typing import Nested, override
from pynet.graph.connections import StandIn
from pynet.graph.tensor import Alias, Tensor, in_order

if TYPE_CHECKING:
    from pynet.layers.base import Layer


class Call:
    """A record of a layer's call on tensors, from which a model can call it again."""

    def __init__(
        self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any], results: Nested
    ) -> None:
        self.layer = layer
        self.args, self.kwargs = _tree.map_leaves(lambda leaf: leaf, (args, kwargs))
        self.sources = [x for x in _tree.flatten((args, kwargs)) if isinstance(x, Tensor)]
        marked = [LayerOutput(self, index)(x) for index, x in enumerate(_tree.flatten(results))]
        for x in marked:
            x.name, x.step = layer.name, ()
        self.outputs = _tree.unflatten(results, marked)

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        return vars(self), self.layer._first_call is self

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        # A layer is copied without its call, which would drag along all the layers before it.
        attributes, was_first = state
        vars(self).update(attributes)
        if was_first:
            self.layer._first_call = self


class LayerOutput(Alias):
    """Marks a tensor as one of the outputs of a call. Its input is the value, for inference."""

    call: Call
    index: int

    @override
    def key(self) -> Hashable:
        return id(self)


def call_behind(x: Tensor) -> Call | None:
    """Return the layer's call that made a tensor, or None if a plain operation did."""
    return x.op.call if isinstance(x.op, LayerOutput) else None


def made_from(x: Tensor) -> Sequence[Tensor]:
    """Return the tensors that x was made from, taking a layer as one operation."""
    if isinstance(x.op, StandIn):
        return [x.op.written]
    return call.sources if (call := call_behind(x)) else x.inputs


def ancestry(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Return these tensors and all that they or their calls refer to, each after its sources."""
    return in_order(tensors, lambda x: (*(x.step or ()), *made_from(x), *x.inputs))


def shapes_of(tensors: Nested) -> Nested:
    """Return the same structure with each tensor's shape in its place."""
    return _tree.map_leaves(lambda x: x.shape, tensors)


def is_shape(value: Any) -> bool:
    """Say whether this is one shape, rather than a list or dict of them."""
    return isinstance(value, list | tuple) and all(
        size is None or hasattr(size, "__index__") for size in value
    )


def placeholders_for(shapes: Any, dtype: str) -> Nested:
    """Return a placeholder for any number of rows in place of each shape."""
    if is_shape(shapes):
        return graph.placeholder((None, *shapes[1:]), dtype)
    if isinstance(shapes, dict):
        return {name: placeholders_for(shape, dtype) for name, shape in shapes.items()}
    return [placeholders_for(shape, dtype) for shape in shapes]


def describe_shapes(tensors: Nested) -> str:
    """Return "shape (None, 3)", or a list of shapes."""
    return f"{'shape' if isinstance(tensors, Tensor) else 'shapes'} {shapes_of(tensors)}"
