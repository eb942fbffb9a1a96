"""Stochastic gradient descent on a linear model: the state, the epochs and the threads."""

from __future__ import annotations

import math
import operator
import time
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pynet._typing import Array
from pynet.estimators._loop import Worker
from pynet.estimators.inputs import Matrix
from pynet.estimators.schedule import LEAST_SCALE, Schedule
from pynet.estimators.team import TRIAL_SHARE, TeamSizer

# Cache lines of weights that a stretch visits: some milliseconds, after which Ctrl-C gets a turn.
_STRETCH_WORK = 1 << 20
# The most that the rates of all unpublished intercept steps may add up to. Steps that other workers
# cannot see are taken again by each of them, and overshoot once their rates add up to about 1.
_HIDDEN_RATE = 0.5
_FILLED_COLUMN = 16  # entries
_TOTALS = "scale", "owed", "scale_sum", "step_sum"
_CURVATURES = {"squared_error": 1.0, "squared_hinge": 2.0, "squared_epsilon_insensitive": 2.0}


class Rows(NamedTuple):
    """A matrix as the loop reads it. Dense rows have no `starts`, and share one `columns`."""

    values: Array
    columns: Array
    starts: Array | None
    features: int
    samples: int

    @classmethod
    def of(cls, x: Matrix) -> Rows:
        """Describe an array or a CSR matrix whose indices have passed `inputs.check_indices`."""
        count, features = x.shape
        if features > np.iinfo(np.uint32).max:
            raise ValueError(f"X has {features:,} features, but the most is 2**32 - 1")
        if not sparse.issparse(x):
            return cls(_plain(x), np.arange(features, dtype=np.uint32), None, features, count)
        if not x.has_canonical_format:  # sums must run in the order of a dense copy's
            # Going through columns sorts by counting, which pays while they are well filled.
            x = x.tocsc().tocsr() if x.nnz > _FILLED_COLUMN * features else x.copy()
            x.sum_duplicates()
        columns = x.indices.view(np.uint32) if x.indices.dtype == np.int32 else x.indices
        starts = _plain(x.indptr, np.int64)
        return cls(_plain(x.data[: x.nnz]), _plain(columns, np.uint32), starts, features, count)

    def density(self) -> float:
        """Return the share of entries that are not zero."""
        return int(np.count_nonzero(self.values != 0)) / (self.samples * self.features)


def _plain(array: Array, dtype: type | None = None) -> Array:
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


class Task:
    """What to minimize. With `class_weights`, output k sets the target k against all others."""

    def __init__(
        self,
        loss: str,
        epsilon: float,
        targets: Array,
        row_weights: Array | None,
        class_weights: Array | None = None,
    ) -> None:
        self.loss, self.epsilon = loss, epsilon
        self.curvature = _CURVATURES.get(loss, 0.0)
        """The second derivative of a loss whose slope has no bound, or else 0."""
        self.targets = _plain(targets, np.float64)
        self.row_weights, self.class_weights = (
            None if array is None else _plain(array, np.float64)
            for array in (row_weights, class_weights)
        )
        self.mean_weight = 1.0 if row_weights is None else float(row_weights.mean())
        self.outputs = 1 if class_weights is None else len(class_weights)


class Coefficients(NamedTuple):
    """Weights of shape (features, outputs), and an intercept for each output."""

    weights: Array
    intercepts: Array


class Descent:
    """Trains coefficients in place, on up to `threads` threads."""

    def __init__(
        self,
        rows: Rows,
        task: Task,
        schedule: Schedule,
        start: Coefficients,
        threads: int,
        reports_loss: bool,
    ) -> None:
        self.rows, self.task, self.schedule, self.reports_loss = rows, task, schedule, reports_loss
        self.weights = _plain(start.weights, rows.values.dtype.type)
        self.intercepts = _plain(start.intercepts, np.float64)
        shape = self.weights.shape
        self.paid = np.zeros(shape, self.weights.dtype) if schedule.l1 else None
        """The L1 penalty that each weight has paid, with the sign that it had then."""
        self.weight_offsets = np.zeros(shape) if schedule.average_from else None
        """The sum of the weights over all counted steps, less `scale_sum` times the stored ones."""
        self.intercept_offsets = np.zeros(task.outputs) if schedule.average_from else None
        self.active = np.ones(task.outputs, bool)
        """Which outputs still train."""
        self._totals = np.zeros(task.outputs, [(name, float) for name in _TOTALS])
        """The schedule's totals at each output's latest step, as of `_note_totals`."""
        self.threads, self._sizer = threads, TeamSizer(threads)
        row_work = (rows.values.size // rows.samples + 16) * math.ceil(task.outputs / 8)
        self._longest = max(1, _STRETCH_WORK * threads // row_work)
        self._workers = [Worker(self) for _ in range(threads)]

    def run_epoch(self, order: Array, pool: Executor) -> list[float]:
        """Take a step for each of these rows. Return each active output's mean loss, or else 0."""
        schedule, first = self.schedule, self.schedule.step
        length = math.ceil(len(order) / math.ceil(len(order) / self._longest))
        trial = math.ceil(self._longest * TRIAL_SHARE)
        while (done := round(schedule.step - first)) < len(order):
            size = self._sizer.choose()
            count = length if self._sizer.is_proven(size) else min(length, trial)
            self._run(order[done : done + count], size, pool)
            if schedule.scale < LEAST_SCALE:
                self._fold()
        sums = zip(*map(Worker.take_losses, self._workers), strict=True)
        return [sum(parts) / len(order) for parts in sums]

    def _run(self, order: Array, size: int, pool: Executor) -> None:
        schedule, workers, cursor = self.schedule, self._workers[:size], np.zeros(1, np.int64)
        for worker in workers:
            worker.begin(schedule, order, cursor, _HIDDEN_RATE / size if size > 1 else 0.0)
        first, started = schedule.step, time.perf_counter()
        run_together(workers, pool)
        vars(schedule).update(workers[0].schedule)
        self._sizer.record(size, (time.perf_counter() - started) / (schedule.step - first))

    def finish(self, outputs: list[int]) -> None:
        """Leave these outputs as they are from now on."""
        self._note_totals()
        self.active[outputs] = False

    def _note_totals(self) -> None:
        self._totals[self.active] = operator.attrgetter(*_TOTALS)(self.schedule)

    def _fold(self) -> None:
        """Make the stored weights the true ones."""
        self._note_totals()
        scales, scale_sums = self._totals["scale"], self._totals["scale_sum"]
        if self.weight_offsets is not None:
            self.weight_offsets += scale_sums * self.weights
        if (scales != 1).any():
            self.weights *= scales.astype(self.weights.dtype)
        self.schedule.scale = scales[:] = 1.0
        self.schedule.scale_sum = scale_sums[:] = 0.0

    def with_penalties(self, losses: list[float]) -> list[float]:
        """Add the L2 penalty on its weights to each output's loss. Only active outputs' are right.

        An L1 penalty is left out: on sparse data it creeps down long after the fit has stopped
        getting better.
        """
        if not (factor := self.schedule.l2 / 2 * self.schedule.scale**2):
            return losses
        # Unlike a BLAS call, this leaves no threads spinning on the workers' cores.
        squares = np.einsum("ij,ij->j", self.weights, self.weights).tolist()
        return [loss + factor * square for loss, square in zip(losses, squares, strict=True)]

    def settle(self) -> Coefficients:
        """Apply all the penalties that are still due, and return the coefficients themselves."""
        self._fold()
        if self.paid is not None:
            signs, owed = np.sign(self.weights), self._totals["owed"].astype(self.weights.dtype)
            cuts = signs * np.minimum(np.abs(self.weights), owed - signs * self.paid)
            self.weights -= cuts
            self.paid += cuts
        return Coefficients(self.weights, self.intercepts)

    def sums(self) -> tuple[Coefficients, Array]:
        """After `settle`, return each output's sums over the steps that count, and their number."""
        assert self.weight_offsets is not None and self.intercept_offsets is not None
        steps = self._totals["step_sum"].copy()
        intercepts = self.intercept_offsets + steps * self.intercepts
        return Coefficients(self.weight_offsets, intercepts), steps


def run_together(workers: list[Worker], pool: Executor) -> None:
    """Run the first worker on this thread and the others on the pool's, until all are done."""
    others = [pool.submit(worker.run) for worker in workers[1:]]
    workers[0].run()
    for other in others:
        other.result()
