"""The two ways to call a layer from outside a model: on tensors, and on arrays."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from pynet import _tree, graph
from pynet._typing import Nested, override
from pynet.compiler.executable import feedable
from pynet.graph import dtypes, tracing
from pynet.graph.tensor import Alias, Tensor

if TYPE_CHECKING:
    from pynet.layers.base import Layer
    from pynet.random import SeedGenerator

_CACHED_CALLS = 8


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
            x.name = layer.name
        self.outputs = _tree.unflatten(results, marked)


class LayerOutput(Alias):
    """Marks a tensor as one of the outputs of a call. Its input is the value, for inference."""

    call: Call
    index: int

    @override
    def key(self) -> Hashable:
        return id(self)


def describe_shapes(tensors: Nested) -> str:
    """Return "shape (None, 3)", or a list of shapes."""
    shapes = _tree.map_leaves(lambda x: x.shape, tensors)
    return f"shape {shapes}" if isinstance(tensors, Tensor) else f"shapes {shapes}"


def arrange_arrays(inputs: Nested) -> Nested:
    """Return inputs as nested arrays. A list of plain numbers, or of such lists, is one array."""
    if isinstance(inputs, dict):
        return {name: arrange_arrays(value) for name, value in inputs.items()}
    if isinstance(inputs, list | tuple) and any(
        np.ndim(x) for x in inputs[:1] if hasattr(x, "shape")
    ):
        return [arrange_arrays(value) for value in inputs]
    return inputs if hasattr(inputs, "shape") else np.asarray(inputs)


class EagerCalls:
    """Runs a layer on arrays, and keeps the latest compiled functions."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, graph.Function] = {}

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
        leaves = _tree.flatten(arguments)
        arrays = [feedable(leaf) for leaf in leaves if hasattr(leaf, "shape")]
        specs = [
            ((None, *a.shape[1:]) if a.ndim > 1 else a.shape, self._dtype(a, layer)) for a in arrays
        ]
        outline = repr(
            _tree.map_leaves(lambda leaf: ... if hasattr(leaf, "shape") else leaf, arguments)
        )
        function = self._functions.get((outline, *specs, layer.state_of_settings()))
        if function is None:
            tensors = [graph.placeholder(*spec) for spec in specs]
            remaining = iter(tensors)
            traced = _tree.map_leaves(
                lambda x: next(remaining) if hasattr(x, "shape") else x, arguments
            )
            with tracing.Trace(generator=generator) as trace:
                outputs = layer(*traced[0], **traced[1])
            sums = {total: total + increment for total, increment in trace.increments.items()}
            function = graph.function(tensors, outputs, trace.updates | sums)
            recent = list(self._functions.items())[1 - _CACHED_CALLS :]
            self._functions = dict(
                [*recent, ((outline, *specs, layer.state_of_settings()), function)]
            )
        return function(*arrays)

    @staticmethod
    def _dtype(array: Any, layer: Layer) -> str:
        return layer.dtype if array.dtype.kind == "f" else dtypes.of_data(array.dtype)
