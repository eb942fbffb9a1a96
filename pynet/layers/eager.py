"""Runs a layer that is called on arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pynet import _tree, graph, ops
from pynet._numbers import plain
from pynet._typing import Array, Nested, Shape
from pynet.graph.jit import run_traced
from pynet.ir import dtypes, tracing
from pynet.ir.dispatch import unrecorded
from pynet.ir.numeric import to_numbers
from pynet.ir.readings import Reading
from pynet.ir.tables import is_tabular, shape_of
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import AddedLoss
from pynet.layers.losses import keep_losses

NO_MODE: Any = None
"""The training mode of a direct call that names none. Each `call` then gets its own default."""
_ARRAYS = frozenset({np.ndarray, Reading})


class _WithEffects(NamedTuple):
    """A layer's outputs, whether its updates would spoil a weight, and what it adds to the loss."""

    outputs: Nested
    spoils: Nested
    losses: list[dict[frozenset[Any], Any]]


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") or is_tabular(value)


def _as_setting(argument: Any) -> Any:
    """Return NumPy's flag or count as Python's, which `call` can test. An array is a tensor."""
    number = plain(argument)
    return number if isinstance(number, int) else argument


def _identity(argument: Any) -> Any:
    """Return what tells an argument from others. A replay sees what is in a user's object."""
    is_plain = argument is None or isinstance(argument, int | float | str)
    return ... if _is_array(argument) else argument if is_plain else ("id", id(argument))


def arrange_arrays(inputs: Nested) -> Nested:
    """Return inputs as nested arrays. A list of plain numbers, or of such lists, is one array."""
    if isinstance(inputs, dict):
        return {name: arrange_arrays(value) for name, value in inputs.items()}
    if isinstance(inputs, list | tuple) and inputs and shape_of(inputs[0]):
        return [arrange_arrays(value) for value in inputs]
    return inputs if _is_array(inputs) else to_numbers(inputs, "the input")


def call_on_arrays(
    layer: Any,
    inputs: Nested,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    generator: Any = None,
    is_eager: bool = False,
) -> Any:
    """Return a layer's outputs as arrays, and apply its updates."""
    if (
        not args
        and type(inputs) in _ARRAYS
        and kwargs.keys() <= {"training"}
        and type(kwargs.get("training", False)) is bool
    ):  # the usual call
        arguments, arrays, outline = ((inputs,), kwargs), [inputs], kwargs.get("training")
    else:
        args, kwargs = _tree.map_leaves(_as_setting, (args, kwargs))
        arguments = (arrange_arrays(inputs), *args), kwargs
        arrays = list(filter(_is_array, _tree.flatten(arguments)))
        outline = tracing.fingerprint(_tree.map_leaves(_identity, arguments))

    def spec(array: Array) -> tuple[Shape, str]:
        shape = (None, *array.shape[1:]) if array.ndim > 1 else array.shape
        return shape, layer.dtype if array.dtype.kind == "f" else dtypes.of_data(array.dtype)

    def build(trace: tracing.Trace, tensors: list[Tensor]) -> tuple[Nested, graph.Updates]:
        trace.training, trace.generator, remaining = NO_MODE, generator, iter(tensors)
        args, kwargs = _tree.map_leaves(lambda x: next(remaining) if _is_array(x) else x, arguments)
        outputs = layer(*args, **kwargs)
        # Keys are no outputs, so they can say whose each term is.
        changes, losses = trace.changes(), [{x.layers: x.value} for x in trace.latest_losses]
        with unrecorded():  # in which variables have their old values
            spoils, updates = _keeping_weights_finite(layer.weights, changes)
        return _WithEffects(outputs, spoils, losses) if losses or type(
            spoils
        ) is Tensor else outputs, updates

    # A shallow copy of a layer has the same cache.
    results = run_traced(layer._traces, (id(layer), outline), build, arrays, spec, is_eager)
    outputs, spoilt, losses = results if type(results) is _WithEffects else (results, False, [])
    if losses or layer._added_losses:
        keep_losses(layer, [AddedLoss(x, layers) for one in losses for layers, x in one.items()])
    if spoilt:
        raise ValueError(
            f'this input would put NaN or infinity into the weights of "{layer.name}", which '
            "are left as they were. Fill in or drop such values."
        )
    return outputs


def _keeping_weights_finite(
    weights: list[graph.Variable], updates: graph.Updates
) -> tuple[Nested, graph.Updates]:
    """Return whether the updates would spoil a weight, and updates that then change nothing."""
    changed = [x for x in weights if x in updates and x.dtype in dtypes.FLOATS]
    if not changed:
        return (), updates
    spoils = ops.any([ops.any(ops.isfinite(x) & ~ops.isfinite(updates[x])) for x in changed])
    return spoils, {x: x.checked_update(ops.where(spoils, x, new)) for x, new in updates.items()}
