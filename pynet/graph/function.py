"""Turns tensors into Python callables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pynet import _tree
from pynet._typing import Array, Nested, TensorLike
from pynet.compiler import Computation
from pynet.compiler.executable import feedable
from pynet.graph import dtypes
from pynet.graph.leaves import Variable, as_tensor
from pynet.graph.tensor import Tensor

Updates = dict[Variable, Tensor]
"""The next value of each variable."""


class Function:
    """A compiled graph. Call it with one array for each input."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Nested, updates: Updates) -> None:
        self.inputs = list(inputs)
        self._structure = outputs
        tensors = [as_tensor(output) for output in _tree.flatten(outputs)]
        self._computation = Computation(self.inputs, tensors, updates)

    def __call__(self, *values: TensorLike) -> Any:
        """Return the outputs as arrays, arranged as they were given, and apply the updates."""
        if len(values) != len(self.inputs):
            raise TypeError(f"this function takes {len(self.inputs)} arrays, not {len(values)}")
        results = self._computation(tuple(map(checked_feed, self.inputs, values)))
        if isinstance(self._structure, Tensor):
            return results[0]
        return _tree.unflatten(self._structure, results)


def checked_feed(target: Tensor, value: TensorLike) -> Array:
    """Return `value` as an array that fits the shape and type of `target`."""
    array = feedable(value)
    if array.shape != target.shape and (
        array.ndim != target.ndim
        or any(want not in (None, got) for want, got in zip(target.shape, array.shape, strict=True))
    ):
        raise ValueError(f"cannot feed an array of shape {array.shape} to {target!r}")
    if target.dtype not in dtypes.FLOATS and not np.can_cast(array.dtype, target.dtype):
        with np.errstate(invalid="ignore"):
            changed = array.astype(target.dtype) != array
        if changed.any():
            raise ValueError(f"cannot feed the value {array[changed][0]} to {target!r}")
    return array


def function(
    inputs: Sequence[Tensor],
    outputs: Nested = (),
    updates: Mapping[Variable, TensorLike] | Iterable[tuple[Variable, TensorLike]] = (),
) -> Function:
    """Compile `outputs`, a tensor or a list or dict of them, as a function of `inputs`.

    Each call also gives each variable in `updates` its new value. Outputs and updates all see the
    values from before the call.
    """
    if isinstance(inputs, Tensor) or not all(isinstance(x, Tensor) for x in inputs):
        raise TypeError(f"function: inputs must be a list of tensors, but got {inputs!r}")
    if len(set(inputs)) != len(inputs):
        raise ValueError("function: the same tensor appears twice among the inputs")
    checked: Updates = {}
    for variable, value in updates.items() if isinstance(updates, Mapping) else updates:
        if not isinstance(variable, Variable):
            raise TypeError(f"function: only a Variable can be updated, not {variable!r}")
        if variable in checked:
            raise ValueError(f"function: {variable!r} is updated twice")
        checked[variable] = variable.checked_update(value)
    return Function(inputs, () if outputs is None else outputs, checked)
