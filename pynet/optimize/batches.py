"""The data of a minimization, whole and in random batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pynet import config, graph, ops, random
from pynet._typing import Array
from pynet.optimize.objective import widened


class Batches:
    """Tensors for all of the data and for a batch, which is chosen by feeding row numbers."""

    def __init__(self, data: Any, size: int | None, seed: int | None) -> None:
        parts = () if data is None else data if isinstance(data, tuple | list) else (data,)
        arrays = [widened(part) for part in parts]
        self.whole = [graph.constant(array, array.dtype) for array in arrays]
        self.batch = self.whole
        self.feeds: list[graph.Tensor] = []
        """The placeholder of the row numbers, unless every step takes all the data."""
        if size is None:
            return
        self._size = config.check_count("minimize: batch_size", size)
        self._rows = _common_length(arrays)
        if self._size < self._rows:
            self._generator = np.random.default_rng(random.new_seed() if seed is None else seed)
            self.feeds = [graph.placeholder((self._size,), "int64", "rows")]
            self.batch = [ops.take(part, self.feeds[0], axis=0) for part in self.whole]

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        """Yield values for `feeds` without end. Rows that don't fill a batch sit that pass out."""
        while not self.feeds:
            yield ()
        used = self._rows - self._rows % self._size
        while True:
            order = self._generator.permutation(self._rows)
            yield from zip(order[:used].reshape(-1, self._size))


def _common_length(arrays: list[Array]) -> int:
    if not arrays:
        raise ValueError("minimize: batch_size needs data to draw the batches from")
    if len({array.shape[:1] for array in arrays}) > 1 or not arrays[0].ndim:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise ValueError(
            f"minimize: batches need data with equal numbers of rows, but got shapes {shapes}"
        )
    return len(arrays[0])
