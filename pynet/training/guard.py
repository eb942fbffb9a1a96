"""Leaves a model usable when training fails."""

from __future__ import annotations

import time
from collections.abc import Iterable

from pynet import _core, runtime
from pynet.data.sources import Stretch
from pynet.graph import Variable
from pynet.layers.base import Layer
from pynet.training.examples import Examples
from pynet.training.failures import NotFiniteError, is_finite
from pynet.training.steps import Step
from pynet.training.strategy import ALONE, Runner

_COPY_SHARE = 1 / 200  # of the running time, at most
_LEAST_INTERVAL = 0.05  # seconds
_SMALL_BYTES = 1 << 20


def unguarded(step: Step, stretch: Stretch[Examples]) -> set[Variable]:
    """Return the large tables that a step changes line by line.

    Their kernel keeps them finite, and copying them would cost more than many steps.
    """
    large = [x for x in step.computation.variables if x.array.nbytes > _SMALL_BYTES]
    if not large:
        return set()
    size = stretch.batch_size
    return set(filter(step.program(stretch.data.feeds, size, size).updates_by_line, large))


Copies = dict[Variable, _core.Storage]


class Guard:
    """A recent copy of all that training changes and, until `commit`, a copy from the start.

    Fresh memory costs several times more than copying into it, so `spare` keeps the memory of
    the copies from one guard to the next.
    """

    def __init__(
        self, model: Layer, spare: Copies, state: Iterable[Variable] = (), runner: Runner = ALONE
    ) -> None:
        self._model, self._spare, self._runner = model, spare, runner
        self._threads = runtime.get_num_threads()
        self._step: Step | None = None
        self._weights: set[Variable] = set()
        self._recent: Copies = {}
        self._first: Copies | None = {}
        self._due = 0.0
        self.watch(state)

    def prepare(self, step: Step, stretch: Stretch[Examples]) -> None:
        """Before a step runs, copy what it changes: if that is new, or the cost is negligible."""
        if step is not self._step:
            self._step = step
            spared = unguarded(step, stretch) if self._runner.updates_by_line else set()
            self.watch(x for x in step.computation.variables if x not in spared)
            self._weights |= step.graph.changed_weights - spared
        if self._runner.anyone((started := time.perf_counter()) >= self._due):
            self.check()
            for variable, copy in self._recent.items():
                if self._first and self._first[variable] is copy:
                    del self._spare[variable]  # it still holds the start
                self._recent[variable] = self._copy(variable)
            self._postpone(started)

    def watch(self, variables: Iterable[Variable]) -> None:
        """Keep the present values of any of these that are new."""
        started = time.perf_counter()
        new = {x: self._copy(x) for x in variables if x not in self._recent}
        if new:
            self._recent |= new
            if self._first is not None:
                self._first |= new
            self._postpone(started)

    def _copy(self, variable: Variable) -> _core.Storage:
        if variable not in self._spare:
            self._spare[variable] = _core.Storage(variable.array.nbytes)
        self._spare[variable].copy_from(variable.storage, self._threads)
        return self._spare[variable]

    def _postpone(self, started: float) -> None:
        now = time.perf_counter()
        self._due = now + max((now - started) / _COPY_SHARE, _LEAST_INTERVAL)

    def check(self) -> None:
        """Raise NotFiniteError if a weight is NaN or infinite."""
        if self._runner.anyone(not self.is_sound()):
            raise NotFiniteError

    def is_sound(self) -> bool:
        """Say whether all the weights that training changes are finite."""
        return all(is_finite(weight, self._threads) for weight in self._weights)

    def commit(self) -> None:
        """Give up the copy from the start."""
        self._first = None

    def undo(self) -> None:
        """Put everything back as it was at the start, unless that has been committed."""
        self._put_back(self._first or {})

    def restore(self) -> None:
        """Put the recent values back."""
        self._put_back(self._recent)

    def _put_back(self, copies: Copies) -> None:
        for variable, copy in copies.items():
            variable.storage.copy_from(copy, self._threads)
