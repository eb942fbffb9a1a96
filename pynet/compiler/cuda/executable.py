"""Runs a plan on the GPU: on data that stays there, or on one window of it after another."""

from __future__ import annotations

import importlib
import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from pynet._core import Permutation
from pynet._typing import Array
from pynet.compiler.executable import Executable, Outcome
from pynet.compiler.plan import TYPE_NUMBERS, Plan
from pynet.compiler.sparse import SparseRows

if TYPE_CHECKING:
    from pynet._cuda import Feed, Memory, Program

WINDOW_BYTES = 64 << 20
"""The most data that is converted and sent at once, unless one batch is larger."""
RESIDENT_SHARE = 0.5
"""Of the GPU's free memory, the most that data may take to stay there."""


def _native() -> Any:
    try:
        return importlib.import_module("pynet._cuda")
    except ModuleNotFoundError:
        raise RuntimeError(
            'device="cuda" needs a pynet that was built for it. In its source folder, run: '
            "pip install . -C cmake.define.PYNET_CUDA=ON"
        ) from None


def check_gpu() -> None:
    """Raise an error that says why, unless CUDA can be used."""
    _native().check_device()


def _stored_type(feed: Any, dtype: str) -> np.dtype[Any]:
    return np.dtype("uint8" if feed.dtype == "uint8" else dtype)


def _upload(array: Array, dtype: Any) -> Memory:
    memory: Memory = _native().Memory(array.size * np.dtype(dtype).itemsize)
    rows, offset = np.atleast_1d(array), 0
    count = max(WINDOW_BYTES // max(rows[:1].nbytes, 1), 1)
    for start in range(0, len(rows), count):
        with np.errstate(over="ignore", invalid="ignore"):  # kernels refuse what this spoils
            piece = np.ascontiguousarray(rows[start : start + count], dtype)
        memory.write(offset, piece)
        offset += piece.nbytes
    return memory


def _place(feed: Any, dtype: str | None) -> Feed:
    """Copy a feed to the GPU, in the type that it is read as. Bytes, such as pixels, stay bytes."""
    if dtype is None:
        return None
    if isinstance(feed, SparseRows):
        indices = _upload(feed.starts, "int64"), _upload(feed.columns, "int64")
        return _upload(feed.values, dtype), np.dtype(dtype).itemsize, *indices
    stored = _stored_type(feed, dtype)
    return _upload(feed, stored), stored.itemsize, None, None


def _bytes(feed: Any, dtype: str | None) -> int:
    if dtype is None:
        return 0
    if isinstance(feed, SparseRows):
        return 16 * len(feed.values) + 8 * len(feed.starts)
    return int(feed.size) * _stored_type(feed, dtype).itemsize


class _Resident(tuple["Feed", ...]):
    """Feeds that are on the GPU, and the latest order of their rows."""

    order: tuple[Permutation | None, Memory | None] = None, None

    def placed(self, order: Permutation | None) -> Memory | None:
        """Return the order on the GPU."""
        if order is not self.order[0]:
            self.order = order, None if order is None else _upload(np.asarray(order), "int64")
        return self.order[1]


class CudaExecutable(Executable):
    """A program that runs on the GPU, and takes and fills the same arrays as any other."""

    def _load(self, plan: Plan) -> Any:
        return _Program(plan, len(self._results))

    def keep(self, feeds: tuple[Array, ...], kept: dict[Any, Any]) -> tuple[Any, ...]:
        types = self._program.feed_types
        if types not in kept:
            fits = sum(map(_bytes, feeds, types)) <= RESIDENT_SHARE * _native().free_bytes()
            kept[types] = _Resident(map(_place, feeds, types)) if fits else feeds
        result: tuple[Any, ...] = kept[types]
        return result


class _Program:
    """Has the `run` of `_core.Program`."""

    def __init__(self, plan: Plan, results: int) -> None:
        check_gpu()  # an unpickled model has a device that nobody has asked for here
        self._plan, self._results = plan, results
        self._native: Program = _native().Program(plan)
        names = list(TYPE_NUMBERS)
        read = {call.parameters.get("feed"): names[call.type] for call in plan.instructions()}
        self.feed_types = tuple(map(read.get, range(len(plan.feeds))))

    def run(
        self,
        feeds: tuple[Any, ...],
        outputs: tuple[Array, ...],
        order: Permutation | None,
        start: int,
        stop: int,
        batch_size: int,
        thread_limit: int,
        obey_openmp: bool,
        seconds: float,
        timings: Array | None,
    ) -> Outcome:
        """Step through rows `start:stop`, until they or the seconds run out."""
        if isinstance(feeds, _Resident):
            return self._step(feeds, outputs, feeds.placed(order), start, stop, batch_size, seconds)
        # A window is always finished, or it would be sent again. So windows start at one batch,
        # and grow to a fraction of the time allowed.
        started, batches = time.perf_counter(), 1
        most = max(WINDOW_BYTES // max(self._row_bytes(feeds) * batch_size, 1), 1)
        while True:
            end = min(start + batches * batch_size, stop)
            start, _, fault = self._run_window(feeds, outputs, order, start, end, batch_size)
            spent = time.perf_counter() - started
            if fault is not None or start == stop or spent >= seconds:
                return start, 1, fault
            if 8 * spent < seconds:
                batches = min(4 * batches, most)

    def _row_bytes(self, feeds: tuple[Any, ...]) -> int:
        """Return what a row of the feeds and outputs takes on the GPU."""
        return sum(
            _bytes(feed, dtype) // max(len(feed), 1)
            for feed, dtype, port in zip(feeds, self.feed_types, self._plan.feeds, strict=True)
            if port.per_row
        ) + sum(port.size for port in self._plan.outputs if port.per_row)

    def _run_window(
        self,
        feeds: tuple[Any, ...],
        outputs: tuple[Array, ...],
        order: Permutation | None,
        start: int,
        stop: int,
        batch_size: int,
    ) -> Outcome:
        rows = slice(start, stop) if order is None else np.asarray(order)[start:stop]
        sources = zip(feeds, self._plan.feeds, strict=True)
        parts = [_take(x, rows) if port.per_row else x for x, port in sources]
        placed = tuple(map(_place, parts, self.feed_types))
        pairs = zip(outputs, self._plan.outputs, strict=True)
        targets = tuple(
            _rows_of(x, port.size, start, stop) if port.per_row else x for x, port in pairs
        )
        done, _, fault = self._step(placed, targets, None, 0, stop - start, batch_size, math.inf)
        if fault is not None:
            fault = fault[0], start + fault[1], fault[2]
        return start + done, 1, fault

    def _step(
        self,
        feeds: tuple[Feed, ...],
        outputs: tuple[Array, ...],
        order: Memory | None,
        start: int,
        stop: int,
        batch_size: int,
        seconds: float,
    ) -> Outcome:
        results = [_native().Memory(x.nbytes) for x in outputs[: self._results]]
        results += [_upload(totals, totals.dtype) for totals in outputs[self._results :]]
        position, fault = self._native.run(feeds, results, order, start, stop, batch_size, seconds)
        for memory, output in zip(results, outputs, strict=True):
            memory.read(output)
        return position, 1, fault


def _rows_of(output: Array, row_bytes: int, start: int, stop: int) -> Array:
    return output.reshape(-1)[
        start * row_bytes // output.itemsize : stop * row_bytes // output.itemsize
    ]


def _take(feed: Any, rows: slice | Array) -> Any:
    if isinstance(feed, SparseRows):
        return feed[rows].copy() if isinstance(rows, slice) else feed.take(rows)
    return feed[rows]
