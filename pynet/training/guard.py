"""Leaves a model usable when training fails, and says why it did."""

from __future__ import annotations

import time
from collections.abc import Iterable

import numpy as np

from pynet import graph, ops
from pynet._typing import Array
from pynet.data.sources import Stretch
from pynet.graph import Variable, dtypes
from pynet.layers.base import Layer
from pynet.training.examples import Examples
from pynet.training.steps import NotFiniteError, Step

_COPY_SHARE = 1 / 200  # of the running time, at most
_LEAST_INTERVAL = 0.05  # seconds
_LARGE_INPUT = 100
_SMALL_BYTES = 1 << 20


def _is_finite(weight: Variable) -> bool:
    return weight.dtype not in dtypes.FLOATS or weight.storage.all_finite(weight.array.itemsize)


def unguarded(step: Step, stretch: Stretch[Examples]) -> set[Variable]:
    """Return the large tables that a step changes line by line.

    Their kernel keeps them finite, and copying them would cost more than many steps.
    """
    large = [x for x in step.computation.variables if x.array.nbytes > _SMALL_BYTES]
    if not large:
        return set()
    size = stretch.batch_size
    return set(filter(step.program(stretch.data.feeds, size, size).updates_by_line, large))


class Guard:
    """A recent copy of all that training changes and, until `commit`, a copy from the start."""

    def __init__(self, model: Layer, state: Iterable[Variable] = ()) -> None:
        self._model = model
        self._step: Step | None = None
        self._weights: list[Variable] = []
        self._recent: dict[Variable, Array] = {}
        self._first: dict[Variable, Array] | None = {}
        self._due = 0.0
        self.watch(state)

    def prepare(self, step: Step, stretch: Stretch[Examples]) -> None:
        """Before a step runs, copy what it changes: if that is new, or the cost is negligible."""
        if step is not self._step:
            self._step = step
            spared = unguarded(step, stretch)
            self.watch(x for x in step.computation.variables if x not in spared)
        if (started := time.perf_counter()) >= self._due:
            self.check()
            self._recent = {variable: variable.array.copy() for variable in self._recent}
            self._postpone(started)

    def watch(self, variables: Iterable[Variable]) -> None:
        """Keep the present values of any of these that are new."""
        started = time.perf_counter()
        new = {x: x.array.copy() for x in variables if x not in self._recent}
        if new:
            self._recent |= new
            if self._first is not None:
                self._first |= new
            self._weights = [weight for weight in self._model.weights if weight in self._recent]
            self._postpone(started)

    def _postpone(self, started: float) -> None:
        now = time.perf_counter()
        self._due = now + max((now - started) / _COPY_SHARE, _LEAST_INTERVAL)

    def check(self) -> None:
        """Raise NotFiniteError if a weight is NaN or infinite."""
        if not self.is_sound():
            raise NotFiniteError

    def is_sound(self) -> bool:
        """Say whether all the weights that training changes are finite."""
        return all(map(_is_finite, self._weights))

    def commit(self) -> None:
        """Give up the copy from the start."""
        self._first = None

    def undo(self) -> None:
        """Put everything back as it was at the start, unless that has been committed."""
        _assign(self._first or {})

    def restore(self) -> None:
        """Put the recent values back."""
        _assign(self._recent)


def _assign(values: dict[Variable, Array]) -> None:
    for variable, value in values.items():
        variable.assign(value)


def explain_divergence(model: Layer, failure: NotFiniteError, when: str) -> FloatingPointError:
    """Return the error for a failure. Call it before the weights are restored."""
    largest = max((float(np.abs(x, dtype=float).max(initial=0)) for x in failure.batch), default=0)
    data = f"inputs, which reach {largest:.3g}" if largest > _LARGE_INPUT else "inputs and targets"
    return FloatingPointError(
        f"training diverged in {when}: NaN or infinity first appeared in "
        f"{_culprit(model, failure)}. The model is left with recent finite weights. Lower the "
        f"learning rate, scale the {data}, or give the optimizer a clipnorm."
    )


def _culprit(model: Layer, failure: NotFiniteError) -> str:
    for layer in model.walk():
        if not all(map(_is_finite, layer._own_weights())):
            return f'the weights of layer "{layer.name}"'
    if failure.forward is None:
        return "the loss"
    names, outputs = zip(*failure.forward.trace.layer_outputs, strict=True)
    flags = [ops.all(ops.isfinite(output)) for output in outputs]
    finite = graph.function(failure.forward.inputs, flags)(*failure.batch)
    if not all(finite):
        return f'the output of layer "{names[np.argmin(finite)]}"'
    inner = [name for name in names if name != model.name]
    return f'the loss, on the output of layer "{(inner or names)[-1]}"'
