"""Which rows of a batch each rank takes, and sources of batches that keep the ranks in step."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pynet.data.sources import NoRowsError, RowRange, StreamSource
from pynet.training.adapters import Batches, Examples


class Part(NamedTuple):
    """A rank's part of a batch: positions in its own order of rows, and where they stand."""

    start: int
    stop: int
    rows_before: int
    batch_rows: int


def part_of_copy(rank: int, ranks: int, start: int, stop: int) -> Part:
    """Return a rank's part of positions `start:stop` of data that every rank has."""
    rows = stop - start
    first, end = rows * rank // ranks, rows * (rank + 1) // ranks
    return Part(start + first, start + end, first, rows)


def part_of_shard(rank: int, sizes: Sequence[int], start: int, stop: int) -> Part:
    """Return a rank's part of positions `start:stop` of a pass over shards of these sizes.

    Each shard is spread evenly over the pass, and every batch has its exact size: the first rank
    takes its proportion of the positions, the second its proportion of those left, and so on.
    """
    batch_rows, left = stop - start, sum(sizes)
    for size in filter(None, sizes[:rank]):
        start -= start * size // left
        stop -= stop * size // left
        left -= size
    first, end = (position * sizes[rank] // max(left, 1) for position in (start, stop))
    return Part(first, end, batch_rows - (stop - start), batch_rows)


class Lockstep(StreamSource[Examples]):
    """A stream whose epoch goes on for as long as any rank has batches.

    `meet` takes this rank's next batch, or None, and returns the batch of all ranks, or None.
    """

    def __init__(
        self, own: StreamSource[Examples], meet: Callable[[Examples | None], Examples | None]
    ) -> None:
        self.steps, self.runs_once = own.steps, own.runs_once
        self._own, self._meet = own, meet

    def _own_batches(self) -> Iterator[Examples]:
        try:
            yield from (batches.data for batches in self._own.epoch())
        except NoRowsError:
            return

    def epoch(self) -> Iterator[Batches]:
        batches, empty = self._own_batches(), True
        while (batch := self._meet(next(batches, None))) is not None:
            empty = False
            yield RowRange(batch, 0, batch.rows, batch.rows)
        if empty:
            raise NoRowsError("no rank's batches hold rows. Has a generator been used up?")
