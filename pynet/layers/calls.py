"""The record that a layer's call on tensors leaves, and the shapes of such tensors."""

from typing import Any, NoReturn

import numpy as np

from pynet import _tree, graph
from pynet._typing import Nested
from pynet.graph.values import NoValueError
from pynet.ir.calls import Call, call_behind
from pynet.ir.tensor import Alias, Primitive, Tensor
from pynet.ir.tracing import Trace

_SAMPLE_SIZE = 8


class LayerCall(Call):
    """The record of a layer's call. Its outputs are marks of their own, named after the layer."""

    def __init__(
        self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: Nested
    ) -> None:
        super().__init__(layer, *_tree.copy((args, kwargs)))
        self.outputs = self.mark(_tree.map_leaves(Alias(), results))
        for x in _tree.flatten(self.outputs):
            x.name = layer.name

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        return vars(self), self.function._first_call is self

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        # A layer is copied without its call, which would drag along all the layers before it.
        attributes, was_first = state
        vars(self).update(attributes)
        if was_first:
            self.function._first_call = self


class _NeedsValues(Primitive):
    """The output of a layer that has looked at values, and so can only be called again eagerly."""

    refusal: str

    def body(self, *inputs: Tensor) -> NoReturn:
        raise NoValueError(self.refusal)


def symbolic_call(
    layer: Any, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> LayerCall:
    """Call a layer outside a trace, as a model's author does to connect it.

    One that asks for values gets ones, to tell its outputs' shapes: the model may yet run eagerly.
    """
    try:
        with Trace() as trace:
            outputs = layer._traced_call(trace, inputs, args, kwargs)
            updates = trace.changes()
    except NoValueError as refusal:
        given = [x for x in _tree.flatten((inputs, args, kwargs)) if isinstance(x, Tensor)]
        with Trace() as trace:
            trace.values = {
                x: np.ones([n or _SAMPLE_SIZE for n in x.shape], x.dtype) for x in given
            }
            outputs = layer._traced_call(trace, inputs, args, kwargs)
        outputs, updates = _tree.map_leaves(_NeedsValues(str(refusal)), outputs), {}
    call = LayerCall(layer, (inputs, *args), kwargs, outputs)
    call.updates = updates
    return call


def layer_call_behind(x: Tensor) -> LayerCall | None:
    """Return the layer's call that made a tensor, or None if a plain operation did."""
    return call if isinstance(call := call_behind(x), LayerCall) else None


def shapes_of(tensors: Nested) -> Nested:
    """Return the same structure with each tensor's shape in its place."""
    return _tree.map_leaves(lambda x: x.shape, tensors)


def is_shape(value: Any) -> bool:
    """Say whether this is one shape, rather than a list or dict of them."""
    return isinstance(value, list | tuple) and all(
        size is None or hasattr(size, "__index__") for size in value
    )


def placeholders_for(shapes: Any, dtype: str, keeps_rows: bool = False) -> Nested:
    """Return a placeholder in place of each shape, by default for any number of rows."""
    if is_shape(shapes):
        return graph.placeholder(shapes if keeps_rows else (None, *shapes[1:]), dtype)
    if isinstance(shapes, dict):
        return {name: placeholders_for(x, dtype, keeps_rows) for name, x in shapes.items()}
    return [placeholders_for(x, dtype, keeps_rows) for x in shapes]


def describe_shapes(tensors: Nested) -> str:
    """Return "shape (None, 3)", or a list of shapes."""
    return f"{'shape' if isinstance(tensors, Tensor) else 'shapes'} {shapes_of(tensors)}"
