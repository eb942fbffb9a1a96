"""Runs a cut step on one rank: its stages, with an all-reduce after each, and then the update."""

import math
from collections.abc import Sequence

import numpy as np

from pynet._core import Permutation
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation
from pynet.parallel.cutting import Cut, Partial
from pynet.parallel.shards import Part
from pynet.parallel.world import World
from pynet.training.step import typical_rows

_NEUTRAL = {"sum": 0.0, "max": -math.inf}
_FLAGS = 2


class _Buffers:
    """A stage's results, side by side in one flat array for each kind and type. Usually it is one.

    The first array ends with two flags, so that ranks need no other message to stop together.
    """

    def __init__(self, partials: Sequence[Partial]) -> None:
        keys = [(partial.kind, partial.value.dtype) for partial in partials]
        lengths = dict.fromkeys(keys or [("sum", "float32")], 0)
        places = []
        for key, partial in zip(keys, partials, strict=True):
            places.append(slice(lengths[key], lengths[key] + math.prod(partial.shape)))
            lengths[key] = places[-1].stop
        first = next(iter(lengths))
        lengths[first] += _FLAGS
        arrays = {key: np.zeros(length, key[1]) for key, length in lengths.items()}
        self.flat = [(kind, array) for (kind, _), array in arrays.items()]
        self.flags = arrays[first][-_FLAGS:]
        self.views = tuple(
            arrays[key][place].reshape(partial.shape)
            for key, place, partial in zip(keys, places, partials, strict=True)
        )

    def clear(self) -> None:
        """Make the results those of no rows."""
        for kind, array in self.flat:
            array.fill(_NEUTRAL[kind])


class Exchange:
    """The pieces of a step, with the memory through which they pass their results."""

    def __init__(self, pieces: Cut) -> None:
        self.signature = pieces.signature
        self.fault: BadValueError | None = None
        """What a kernel of this rank refused in the latest step, if anything."""
        self._place, self._update = pieces.place, pieces.update
        self._stages: list[tuple[Computation, tuple[Array, ...], _Buffers]] = []
        self._totals: tuple[Array, ...] = ()
        for computation, partials in pieces.stages:
            self._stages.append((computation, self._totals, buffers := _Buffers(partials)))
            self._totals += buffers.views

    def run(
        self,
        world: World,
        feeds: tuple[Array, ...],
        order: Permutation | None,
        part: Part,
        sums: Array,
        is_late: bool,
    ) -> tuple[bool, bool]:
        """Make one step with all ranks. Say whether any has met a fault, and whether any is late.

        After a fault, no variable has changed.
        """
        start, stop, rows_before, batch_rows = part
        rows, self.fault = stop - start, None
        if self._place.array.tolist() != [batch_rows, rows_before]:
            self._place.assign([batch_rows, rows_before])
        for computation, known, buffers in self._stages:
            if rows:
                inputs = feeds + known
                program = computation.executable(inputs, rows, typical_rows(rows))
                try:
                    program.run(inputs, buffers.views, start, stop, rows, order)
                except BadValueError as error:
                    self.fault = error
            else:
                buffers.clear()
            buffers.flags[:] = self.fault is not None, is_late
            for kind, array in buffers.flat:
                world.reduce(array, kind)
            failed, is_late = buffers.flags.tolist()
            if failed:
                return True, False
        try:
            self._update.executable(self._totals, 1, 1).run(self._totals, (sums,), 0, 1)
        except BadValueError as error:  # all ranks meet it, since they have the same totals
            self.fault = error
        return self.fault is not None, bool(is_late)
