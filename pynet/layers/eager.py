"""Runs a layer that is called on arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pynet import _tree, graph, ops
from pynet._recent import Recent
from pynet._revisions import trace_checked
from pynet._typing import Array, Nested, Shape
from pynet.compiler.executable import feedable
from pynet.data.arrays import to_numbers
from pynet.graph import dtypes, tracing
from pynet.graph.tensor import Tensor

if TYPE_CHECKING:
    from pynet.layers.base import Layer
    from pynet.random import SeedGenerator

_CACHED_CALLS = 8
NO_MODE: Any = None
"""The training mode of a direct call that names none. Each `call` then gets its own default."""


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape")


def arrange_arrays(inputs: Nested) -> Nested:
    """Return inputs as nested arrays. A list of plain numbers, or of such lists, is one array."""
    if isinstance(inputs, dict):
        return {name: arrange_arrays(value) for name, value in inputs.items()}
    if isinstance(inputs, list | tuple) and inputs and getattr(inputs[0], "shape", ()):
        return [arrange_arrays(value) for value in inputs]
    return inputs if _is_array(inputs) else to_numbers(inputs, "the input")


class EagerCalls:
    """Runs a layer on arrays, and keeps the latest compiled functions."""

    def __init__(self) -> None:
        self._functions: Recent[Callable[..., Any]] = Recent(_CACHED_CALLS)

    def run(
        self,
        layer: Layer,
        inputs: Nested,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        generator: SeedGenerator | None = None,
    ) -> Any:
        """Return the layer's outputs as arrays, and apply its updates."""
        arguments = (arrange_arrays(inputs), *args), kwargs
        arrays = [feedable(leaf) for leaf in _tree.flatten(arguments) if _is_array(leaf)]
        specs = [_spec(array, layer) for array in arrays]
        outline = repr(_tree.map_leaves(lambda leaf: ... if _is_array(leaf) else leaf, arguments))
        function = self._functions.get((outline, *specs, layer.state_of_settings()))
        if function is None:
            function = _compile(layer, arguments, specs, generator)
            key = outline, *specs, layer.state_of_settings()  # tracing may have built the layer
            self._functions.keep(key, function)
        return function(*arrays)


def _spec(array: Array, layer: Layer) -> tuple[Shape, str]:
    """Return the shape and type of an array's placeholder, which takes any number of rows."""
    shape = (None, *array.shape[1:]) if array.ndim > 1 else array.shape
    return shape, layer.dtype if array.dtype.kind == "f" else dtypes.of_data(array.dtype)


def _compile(
    layer: Layer, arguments: Nested, specs: list[tuple[Shape, str]], generator: SeedGenerator | None
) -> Callable[..., Any]:
    """Trace the layer with a placeholder for each array among its (args, kwargs)."""
    tensors = [graph.placeholder(*spec) for spec in specs]
    remaining = iter(tensors)
    args, kwargs = _tree.map_leaves(lambda x: next(remaining) if _is_array(x) else x, arguments)

    def call() -> tuple[tracing.Trace, Nested]:
        with tracing.Trace(NO_MODE, generator) as trace:
            return trace, layer(*args, **kwargs)

    trace, outputs = trace_checked(layer, call, lambda traced: traced[0].results())
    sums = {total: total + increment for total, increment in trace.increments.items()}
    return _keeping_weights_finite(layer, tensors, outputs, trace.updates | sums)


def _keeping_weights_finite(
    layer: Layer, inputs: list[Tensor], outputs: Nested, updates: graph.Updates
) -> Callable[..., Any]:
    """Compile a call so that it raises, and updates nothing, if it would spoil a weight."""
    weights = [x for x in layer.weights if x in updates and x.dtype in dtypes.FLOATS]
    if not weights:
        return graph.function(inputs, outputs, updates)
    spoils = ops.any([ops.any(ops.isfinite(x) & ~ops.isfinite(updates[x])) for x in weights])
    held = {x: ops.where(spoils, x, new) for x, new in updates.items()}
    function = graph.function(inputs, (outputs, spoils), held)

    def guarded(*arrays: Array) -> Any:
        results, spoilt = function(*arrays)
        if spoilt:
            raise ValueError(
                f'this input would put NaN or infinity into the weights of "{layer.name}", which '
                "are left as they were. Fill in or drop such values."
            )
        return results

    return guarded
