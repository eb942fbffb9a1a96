"""Batches of sliding windows over a series."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pynet import config, random
from pynet._numbers import takes_numbers
from pynet._typing import Array, TensorLike
from pynet.data.arrays import to_array

_CALLER = "timeseries_dataset_from_array"


@dataclass(eq=False, repr=False)
class Windows:
    """Batches that are gathered as they are needed, so that overlapping windows cost no memory."""

    _series: Array
    _targets: Array | None
    _starts: Array
    _offsets: Array
    _batch_size: int
    _shuffler: np.random.Generator | None

    def __len__(self) -> int:
        return -(-len(self._starts) // self._batch_size)

    def __iter__(self) -> Iterator[Any]:
        order = self._shuffler.permutation(self._starts) if self._shuffler else self._starts
        for first in range(0, len(order), self._batch_size):
            starts = order[first : first + self._batch_size]
            windows = self._series.take(starts[:, None] + self._offsets, axis=0)
            yield windows if self._targets is None else (windows, self._targets[starts])


@takes_numbers
def timeseries_dataset_from_array(
    data: TensorLike,
    targets: TensorLike,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
) -> Windows:
    """Return batches of windows over the rows of `data`, for `fit`, `evaluate` or `predict`.

    `targets[i]` goes with the window that starts at row i; with None, the batches have no targets.
    A window takes every `sampling_rate`th row, and the next starts `sequence_stride` rows later.

    >>> rows = np.arange(6)
    >>> batches = pynet.utils.timeseries_dataset_from_array(rows, rows[3:], 3, sequence_stride=2)
    >>> [(x.tolist(), y.tolist()) for x, y in batches]
    [([[0, 1, 2], [2, 3, 4]], [3, 5])]
    """
    series = np.ascontiguousarray(to_array(data, f"{_CALLER}: data", "float32"))
    wanted = None if targets is None else to_array(targets, f"{_CALLER}: targets", "float32")
    length = config.check_count(f"{_CALLER}: sequence_length", sequence_length)
    stride = config.check_count(f"{_CALLER}: sequence_stride", sequence_stride)
    offsets = np.arange(length) * config.check_count(f"{_CALLER}: sampling_rate", sampling_rate)
    first = config.check_count(f"{_CALLER}: start_index", start_index or 0, 0)
    end = len(series) if end_index is None else end_index
    config.check_range(f"{_CALLER}: end_index", end, 0, len(series))

    stop = end - offsets[-1]
    starts = np.arange(first, stop if wanted is None else min(stop, len(wanted)), stride)
    if not len(starts):
        raise ValueError(
            f"{_CALLER}: rows {first} to {end} hold no window of {offsets[-1] + 1} rows"
            + ("" if wanted is None else f" that has one of the {len(wanted)} targets")
        )
    size = config.check_count(f"{_CALLER}: batch_size", batch_size)
    if not shuffle:
        return Windows(series, wanted, starts, offsets, size, None)
    shuffler = np.random.default_rng(random.new_seed() if seed is None else seed)
    return Windows(series, wanted, starts, offsets, size, shuffler)
