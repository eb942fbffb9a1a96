"""Leaves a model usable when training fails."""

import time
from collections.abc import Callable, Iterable

from pynet import _atomic, runtime
from pynet._core import Storage, StorageGroup
from pynet.ir import dtypes
from pynet.ir.leaves import Variable
from pynet.training.adapters import Batches
from pynet.training.step import NotFiniteError, Step

_COPY_SHARE = 1 / 200  # of the running time, at most
_LEAST_INTERVAL = 0.05  # seconds
_SMALL_BYTES = 1 << 20


def without_snapshot(step: Step, batches: Batches) -> set[Variable]:
    """Return the large tables that a step updates sparsely.

    Their kernel keeps them finite, and copying them would cost more than many steps.
    """
    large = [x for x in step.computation.variables if x.array.nbytes > _SMALL_BYTES]
    if not large:
        return set()
    size = batches.batch_size
    return set(filter(step.program(batches.data.feeds, size, size).updates_sparsely, large))


Copies = dict[Variable, Storage]


class Rollback:
    """A recent copy of all that training changes and, until `commit`, a copy from the start.

    Fresh memory costs several times more than copying into it, so `spare` keeps the memory of
    the copies from one rollback to the next.
    """

    def __init__(
        self,
        spare: Copies,
        state: Iterable[Variable] = (),
        anyone: Callable[[bool], bool] = bool,
        updates_sparsely: bool = True,
    ) -> None:
        """The last two arguments are those of a `Runner`."""
        self._spare, self._anyone, self._updates_sparsely = spare, anyone, updates_sparsely
        self._threads = runtime.get_num_threads()
        self.step: Step | None = None
        """The latest to run."""
        self._group = _group({})
        self._versions: list[int] = []
        """Those of the variables when training last left them."""
        self._recent: Copies = {}
        self._first: Copies | None = {}
        self._due = 0.0
        self.watch(state)

    def prepare(self, step: Step, batches: Batches) -> None:
        """Before a step runs, copy what it changes: if that is new, or the cost is negligible."""
        if (versions := self._group.versions()) != self._versions:
            # What was set from outside, as by `set_weights`, is no part of what may be undone.
            triples = zip(self._recent, versions, self._versions, strict=True)
            self._refresh([variable for variable, now, then in triples if now != then])
        if step is not self.step:
            self.step = step
            spared = without_snapshot(step, batches) if self._updates_sparsely else set()
            self.watch(x for x in step.computation.variables if x not in spared)
        if self._anyone((started := time.perf_counter()) >= self._due):
            self._refresh(list(self._recent))
            self._postpone(started)

    def watch(self, variables: Iterable[Variable]) -> None:
        """Keep the present values of any of these that are new."""
        started = time.perf_counter()
        new = {x: self._copy(x) for x in variables if x not in self._recent}
        if new:
            self._recent |= new
            if self._first is not None:
                self._first |= new
            self._group = _group({x: x.storage for x in self._recent})
            self._versions = self._group.versions()
            self._postpone(started)

    def _refresh(self, variables: list[Variable]) -> None:
        def copy_all() -> None:
            for variable in variables:
                if self._first and self._first[variable] is self._spare.get(variable):
                    del self._spare[variable]  # it still holds the start
                self._recent[variable] = self._copy(variable)

        _atomic.despite_interrupt(copy_all)
        self._versions = self._group.versions()

    def _copy(self, variable: Variable) -> Storage:
        if variable not in self._spare:
            self._spare[variable] = Storage(variable.array.nbytes)
        self._spare[variable].copy_from(variable.storage, self._threads)
        return self._spare[variable]

    def _postpone(self, started: float) -> None:
        now = time.perf_counter()
        self._due = now + max((now - started) / _COPY_SHARE, _LEAST_INTERVAL)

    def check(self) -> None:
        """After a step has run, raise NotFiniteError if it has spoilt a variable."""
        self._versions = self._group.versions()
        if self._anyone(bool(spoilt := self.spoilt())):
            raise NotFiniteError(spoilt=spoilt)

    def spoilt(self) -> list[Variable]:
        """Return the variables that hold NaN or infinity, while their recent copies don't."""
        if self._group.all_finite(self._threads):
            return []
        return [
            variable
            for variable, copy in self._recent.items()
            if not _group({variable: variable.storage}).all_finite(1)
            and _group({variable: copy}).all_finite(1)
        ]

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
        def copy_all() -> None:
            for variable, copy in copies.items():
                variable.storage.copy_from(copy, self._threads)

        _atomic.despite_interrupt(copy_all)
        self._versions = self._group.versions()


def _group(storages: Copies) -> StorageGroup:
    sizes = (x.array.itemsize if x.dtype in dtypes.FLOATS else 0 for x in storages)
    return StorageGroup(list(zip(storages.values(), sizes, strict=True)))
