"""Where batches come from: arrays in memory, or anything that yields them."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from pynet import config
from pynet._core import Permutation
from pynet.data import streams

DEFAULT_BATCH_SIZE = 32
ALL_ROWS = sys.maxsize


class NoRowsError(ValueError):
    """There is nothing to train on or to evaluate. Among other batches, such a one is skipped."""


class HasRows(Protocol):
    """Arrays with a common number of rows."""

    @property
    def rows(self) -> int:
        """The number of rows."""


_Data = TypeVar("_Data", bound=HasRows)


class Batching(NamedTuple):
    """How to cut data into batches, and the batches into epochs."""

    size: int | None = None
    steps: int | None = None
    shuffler: streams.Shuffler | None = None
    cycles: bool = False
    """Whether an epoch of `steps` goes on from the last, and round again, as in training.

    Otherwise each starts at the beginning and sees no row twice, as in evaluation.
    """


def optional_count(name: str, value: Any) -> int | None:
    """Return a batch size or a number of steps, which is None or positive."""
    return None if value is None else config.check_count(name, value)


class RowRange(NamedTuple, Generic[_Data]):
    """Consecutive batches of one set of arrays: positions `start:stop` of `order`."""

    data: _Data
    start: int
    stop: int
    batch_size: int
    order: Permutation | None = None
    kept: dict[Any, Any] | None = None
    """Where programs may keep a copy of the data, if it is going to come again."""

    def rows_at(self, start: int, stop: int) -> Any:
        """Return the numbers of the rows at these positions."""
        return np.arange(start, stop) if self.order is None else np.asarray(self.order)[start:stop]


class ArraySource(Generic[_Data]):
    """Passes over arrays, each in a new order if there is a shuffler."""

    def __init__(self, data: _Data, batching: Batching) -> None:
        self.data, self._batching = data, batching
        self.size = min(batching.size or DEFAULT_BATCH_SIZE, data.rows)
        one_pass = -(-data.rows // self.size)
        steps = batching.steps or one_pass
        self.steps = steps if batching.cycles else min(steps, one_pass)
        """The batches in an epoch."""
        self._order: Permutation | None = None
        self._position = data.rows
        self._kept: dict[Any, Any] = {}

    def epoch(self) -> Iterator[RowRange[_Data]]:
        """Yield the batches of the next epoch."""
        _, _, shuffler, cycles = self._batching
        left, rows, size = self.steps, self.data.rows, self.size
        while left > 0:
            if self._position == rows or not cycles:
                self._position, self._order = 0, None  # frees the old order first
                self._order = None if shuffler is None else shuffler(rows)
            start = self._position
            self._position = stop = min(start + left * size, rows)
            left -= -(-(stop - start) // size)
            yield RowRange(self.data, start, stop, size, self._order, self._kept)


class StreamSource(Generic[_Data]):
    """Passes over an iterable of batches, or over a data set that gives them by number."""

    def __init__(self, batches: Any, prepare: Callable[[Any], _Data], batching: Batching) -> None:
        self._batches, self._prepare, self._batching = batches, prepare, batching
        self.steps = batching.steps or streams.length_of(batches)
        """The batches in an epoch, if that is known."""
        is_iterator = isinstance(batches, Iterator) and not streams.is_numbered(batches)
        self.runs_once = is_iterator and batching.steps is None
        """Whether a single epoch uses it up."""
        self._endless = self._round_and_round()
        self._largest = 0

    def _one_pass(self, whole: bool = True) -> Iterator[Any]:
        return streams.one_pass(self._batches, self._batching.shuffler, whole)

    def _round_and_round(self) -> Iterator[Any]:
        while True:
            empty = True
            for batch in self._one_pass(whole=False):  # the steps say how many are wanted
                empty = False
                yield batch
            if empty:
                raise ValueError(
                    f"the batches ran out before an epoch's {self.steps} steps were done"
                )

    def epoch(self) -> Iterator[RowRange[_Data]]:
        """Yield one whole pass or, if `steps` was given, that many batches."""
        _, steps, _, cycles = self._batching
        if steps is None or steps == streams.length_of(self._batches):
            batches = self._one_pass()
        else:
            batches = itertools.islice(self._endless if cycles else self._one_pass(), steps)
        empty = True
        for number, batch in enumerate(batches):
            try:
                data = self._prepare(batch)
            except NoRowsError:
                continue
            except (ValueError, TypeError) as error:
                streams.note_batch(error, number)
                raise
            # Calling the largest batch the batch size lets a short one use the same program.
            self._largest, empty = max(self._largest, data.rows), False
            yield RowRange(data, 0, data.rows, self._largest)
        if empty:
            raise NoRowsError("the batches hold no rows. Has a generator been used up?")


Source = ArraySource[_Data] | StreamSource[_Data]
