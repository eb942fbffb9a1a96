"""Where batches come from: arrays in memory, or anything that yields them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from pynet import _core


class HasRows(Protocol):
    """Arrays with a common number of rows."""

    @property
    def rows(self) -> int:
        """The number of rows."""


_Data = TypeVar("_Data", bound=HasRows)
Shuffler = Callable[[int], _core.Permutation]


class Stretch(NamedTuple, Generic[_Data]):
    """Consecutive batches of one set of arrays: positions `start:stop` of `order`."""

    data: _Data
    start: int
    stop: int
    batch_size: int
    order: _core.Permutation | None = None

    def rows_at(self, start: int, stop: int) -> Any:
        """Return the numbers of the rows at these positions."""
        return np.arange(start, stop) if self.order is None else np.asarray(self.order)[start:stop]


class PyDataset:
    """A base class for batches by number. Define `__len__` and `__getitem__`.

    Batches are made in the calling thread, so `workers` and the like change nothing.
    """

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        pass

    def on_epoch_end(self) -> None:
        """Do whatever should happen after each pass, such as reshuffling."""


def is_stream(x: Any, y: Any) -> bool:
    """Say whether x yields batches, instead of being the arrays themselves."""
    if isinstance(x, list):
        return (
            y is None
            and bool(x)
            and isinstance(x[0], tuple)
            and any(getattr(part, "shape", ()) for part in x[0])
        )
    if (
        hasattr(x, "shape")
        or hasattr(x, "__array__")
        or isinstance(x, tuple | dict | range | str | bytes)
    ):
        return False
    return isinstance(x, Iterable) or hasattr(x, "__getitem__")


class ArraySource(Generic[_Data]):
    """Passes over arrays, each in a new order if there is a shuffler."""

    def __init__(
        self, data: _Data, batch_size: int, steps: int | None, shuffler: Shuffler | None = None
    ) -> None:
        self.data, self._shuffler = data, shuffler
        self.batch_size = min(batch_size, max(data.rows, 1))
        self.steps: int | None = steps or -(-data.rows // self.batch_size)
        """The batches in an epoch."""
        self._order: _core.Permutation | None = None
        self.rewind()

    def rewind(self) -> None:
        """Make the next epoch begin a new pass."""
        self._position = self.data.rows

    def epoch(self) -> Iterator[Stretch[_Data]]:
        """Yield the next `steps` batches, going on from where the last epoch ended."""
        left, rows, size = self.steps or 0, self.data.rows, self.batch_size
        while left > 0:
            if self._position == rows:
                self._position, self._order = 0, None  # frees the old order first
                self._order = None if self._shuffler is None else self._shuffler(rows)
            start = self._position
            self._position = min(start + left * size, rows)
            left -= -(-(self._position - start) // size)
            yield Stretch(self.data, start, self._position, size, self._order)


class StreamSource(Generic[_Data]):
    """Passes over an iterable of batches, or over a data set that gives them by number."""

    def __init__(
        self,
        batches: Any,
        prepare: Callable[[Any], _Data],
        steps: int | None,
        shuffler: Shuffler | None = None,
    ) -> None:
        self._batches, self._prepare, self._shuffler = batches, prepare, shuffler
        self._limit = steps
        self.steps = steps or (len(batches) if hasattr(batches, "__len__") else None)
        """The batches in an epoch, if that is known."""
        self.runs_once = isinstance(batches, Iterator) and steps is None
        """Whether a single epoch uses it up."""
        self._remaining: Iterator[Any] = iter(())

    def rewind(self) -> None:
        """Make the next epoch begin a new pass, if the batches can be had again."""
        self._remaining = iter(())

    def _one_pass(self) -> Iterator[Any]:
        batches = self._batches
        if isinstance(batches, Iterable) or not hasattr(batches, "__len__"):
            for batch in batches:  # noqa: UP028  (`yield from` would close a user's generator with this one)
                yield batch
            return
        count = len(batches)
        for index in range(count) if self._shuffler is None else np.asarray(self._shuffler(count)):
            yield batches[int(index)]
        if hasattr(batches, "on_epoch_end"):
            batches.on_epoch_end()

    def _next_batches(self) -> Iterator[Any]:
        if self._limit is None:
            yield from self._one_pass()
            return
        for done in range(self._limit):
            batch = next(self._remaining, None)
            if batch is None:
                self._remaining = self._one_pass()
                batch = next(self._remaining, None)
            if batch is None:
                raise ValueError(
                    f"the batches ran out after {done} of an epoch's {self._limit} steps"
                )
            yield batch

    def epoch(self) -> Iterator[Stretch[_Data]]:
        """Yield one whole pass or, if `steps` was given, that many further batches."""
        empty = True
        for batch in self._next_batches():
            data = self._prepare(batch)
            if data.rows:
                empty = False
                yield Stretch(data, 0, data.rows, data.rows)
        if empty:
            raise ValueError("the batches hold no rows")


Source = ArraySource[_Data] | StreamSource[_Data]
