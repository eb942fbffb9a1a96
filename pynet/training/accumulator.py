"""The metrics of one epoch or evaluation."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pynet import metrics
from pynet._typing import Array
from pynet.training.step import Step

Logs = dict[str, Any]

# Metric objects are shared by training, by validation and by threads that evaluate. Each run keeps
# sums of its own, and copies them into the metrics only for a moment, under this lock.
_lock = threading.RLock()
# A child must not inherit it from a thread that it doesn't have.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class MetricAccumulator:
    """The running totals of one pass over data, which may go through several steps."""

    def __init__(self) -> None:
        self._step: Step | None = None
        self._sums: Array
        self._metrics: set[metrics.Metric] = set()
        self._logs: dict[str, Callable[[], Any]] = {}

    def sums_for(self, step: Step) -> Array:
        """Return the array that a step adds to. It carries on from the previous step's."""
        if step is not self._step:
            with _lock:
                self.show(step.metrics)
                self._logs |= step.logs
                arrays = [total.array for total in step.totals]
                self._step, self._sums = step, np.concatenate(arrays, axis=None, dtype=float)
        return self._sums

    def show(self, used: Iterable[metrics.Metric]) -> None:
        """Put the totals so far into the metrics, and reset those that are new to this pass."""
        with _lock:
            self._store()
            for metric in used:
                if metric not in self._metrics:
                    self._metrics.add(metric)
                    metric.reset_state()

    def _store(self) -> None:
        if self._step is not None:
            sums = self._sums
            for total, place in self._step.totals.items():
                array = total.array
                array[...] = sums[place].reshape(array.shape) if array.ndim else sums[place.start]
                total.storage.touch()

    def logs(self) -> Logs:
        """Bring the metrics up to date, and return their values."""
        logs: Logs = {}
        with _lock:
            self._store()
            for name, read in self._logs.items():
                value = read()
                if type(value) is not float and isinstance(value, Mapping):
                    logs.update(value)
                else:
                    logs[name] = value
        return logs
