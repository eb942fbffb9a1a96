"""Leaves a model usable when training fails, and says why it did."""

import time
from collections.abc import Callable, Iterable

import numpy as np

from pynet import _tree, graph, ops, runtime
from pynet._core import Storage
from pynet.ir import dtypes
from pynet.ir.leaves import Variable
from pynet.layers.base import Layer
from pynet.training.adapters import Batches
from pynet.training.step import NotFiniteError, Step

_LARGE_INPUT = 100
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
        self._step: Step | None = None
        self._weights: set[Variable] = set()
        self._recent: Copies = {}
        self._first: Copies | None = {}
        self._due = 0.0
        self.watch(state)

    def prepare(self, step: Step, batches: Batches) -> None:
        """Before a step runs, copy what it changes: if that is new, or the cost is negligible."""
        if step is not self._step:
            self._step = step
            spared = without_snapshot(step, batches) if self._updates_sparsely else set()
            self.watch(x for x in step.computation.variables if x not in spared)
            self._weights |= step.changed_weights - spared
        if self._anyone((started := time.perf_counter()) >= self._due):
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

    def _copy(self, variable: Variable) -> Storage:
        if variable not in self._spare:
            self._spare[variable] = Storage(variable.array.nbytes)
        self._spare[variable].copy_from(variable.storage, self._threads)
        return self._spare[variable]

    def _postpone(self, started: float) -> None:
        now = time.perf_counter()
        self._due = now + max((now - started) / _COPY_SHARE, _LEAST_INTERVAL)

    def check(self) -> None:
        """Raise NotFiniteError if a weight is NaN or infinite."""
        if self._anyone(not self.is_sound()):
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


def is_finite(weight: Variable, threads: int = 1) -> bool:
    """Say whether a weight is free of NaN and infinity."""
    floats = weight.dtype in dtypes.FLOATS
    return not floats or weight.storage.all_finite(weight.array.itemsize, threads)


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
        if not all(map(is_finite, layer._own_weights())):
            return f'the weights of layer "{layer.name}"'
    if failure.step is None:
        return "the loss"
    calls = failure.step.layer_calls
    names, outputs = zip(
        *((layer.name, y) for layer, _, results in calls for y in _tree.flatten(results)),
        strict=True,
    )
    flags = [ops.all(ops.isfinite(output)) for output in outputs]
    finite = graph.function(failure.step.inputs, flags)(*failure.batch)
    if not all(finite):
        return f'the output of layer "{names[np.argmin(finite)]}"'
    inner = [name for name in names if name != model.name]
    return f'the loss, on the output of layer "{(inner or names)[-1]}"'
