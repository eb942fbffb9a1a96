"""Leaves a model usable when training fails, and says why it did."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from pynet import graph, ops
from pynet._typing import Array
from pynet.graph import Variable, dtypes
from pynet.training.steps import NotFiniteError

if TYPE_CHECKING:
    from pynet.models.model import Model

_COPY_SHARE = 1 / 200  # of the running time, at most
_LEAST_INTERVAL = 0.05  # seconds


def _is_finite(variable: Variable) -> bool:
    return variable.dtype not in dtypes.FLOATS or variable.storage.all_finite(
        variable.array.itemsize
    )


class Guard:
    """Copies of all that training changes: as it was at the start, and as it was recently."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._weights: list[Variable] = []
        self._first: dict[Variable, Array] = {}
        self._recent: dict[Variable, Array] = {}
        self._due = time.perf_counter() + _LEAST_INTERVAL

    def watch(self, variables: Iterable[Variable]) -> None:
        """Keep the values of any of these that are new, before a step changes them."""
        new = [variable for variable in variables if variable not in self._first]
        if new:
            started = time.perf_counter()
            self._first.update((variable, variable.array.copy()) for variable in new)
            self._weights = [weight for weight in self._model.weights if weight in self._first]
            self._postpone(started)

    def _postpone(self, started: float) -> None:
        now = time.perf_counter()
        self._due = now + max((now - started) / _COPY_SHARE, _LEAST_INTERVAL)

    def check(self) -> None:
        """Raise NotFiniteError if a weight is NaN or infinite."""
        if not all(map(_is_finite, self._weights)):
            raise NotFiniteError

    def keep_up(self) -> None:
        """Take a new copy if enough time has passed to make its cost negligible."""
        started = time.perf_counter()
        if started >= self._due:
            self.check()
            self._recent = {variable: variable.array.copy() for variable in self._first}
            self._postpone(started)

    def restore(self, to_start: bool = False) -> None:
        """Put the recent values back, or the first ones."""
        for variable, value in (self._first if to_start else self._first | self._recent).items():
            variable.assign(value)

    def recover(self, failure: NotFiniteError, epoch: int) -> FloatingPointError:
        """Find where training went wrong, restore recent finite weights, and return the error."""
        culprit = self._culprit(failure)
        self.restore()
        largest = max(
            (float(np.abs(x).max(initial=0)) for x in failure.batch if x.dtype.kind == "f"),
            default=0,
        )
        scaling = (
            f"scale the inputs, which reach {largest:.3g}"
            if largest > 100
            else "scale the inputs and targets"
        )
        return FloatingPointError(
            f"training diverged in epoch {epoch + 1}: NaN or infinity first appeared in {culprit}. The model has "
            f"been given back recent finite weights. Lower the learning rate, {scaling}, or give the optimizer a clipnorm."
        )

    def _culprit(self, failure: NotFiniteError) -> str:
        for layer in self._model.walk():
            if not all(map(_is_finite, layer._own_weights())):
                return f'the weights of layer "{layer.name}"'
        if failure.forward is None:
            return "the loss"
        names, outputs = zip(*failure.forward.trace.layer_outputs, strict=True)
        finite = graph.function(
            failure.forward.inputs, [ops.all(ops.isfinite(x)) for x in outputs]
        )(*failure.batch)
        if not all(finite):
            return f'the output of layer "{names[np.argmin(finite)]}"'
        return f'the loss, on the output of layer "{names[max(len(names) - 2, 0)]}"'
