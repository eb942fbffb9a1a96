"""Chooses how many threads train, by timing them.

Threads that update the same weights pass cache lines back and forth. Whether that costs more than
they gain depends on the data, the loss and how far apart the cores are, which can change in a run.
"""

import math

_RETRY_AFTER = 4  # stretches, for a size that was as quick as the best
TRIAL_SHARE = 1 / 6
"""The length of a stretch that only tries a size, beside that of the others."""
_RETRY_COST = 1 / 60  # of the time, at most, goes to trying a slower size again
_FASTEST_RISE = 1.5  # of a cost, so that one interruption doesn't rule a size out for long


class TeamSizer:
    """Tries `most` threads, half as many and so on down to one, and keeps to the quickest."""

    def __init__(self, most: int) -> None:
        sizes: set[int] = {
            math.ceil(most / 2**halvings) for halvings in range(most.bit_length() + 1)
        }
        self._costs = dict.fromkeys(sorted(sizes, reverse=True), 0.0)  # seconds a row
        self._ages = dict.fromkeys(self._costs, math.inf)  # stretches since each was timed
        self._is_warm = False

    def choose(self) -> int:
        """Return the number of threads for the next stretch."""
        best = min(self._costs, key=self._costs.__getitem__)
        if least := self._costs[best]:
            for size, cost in self._costs.items():
                if self._ages[size] > _RETRY_AFTER + (cost / least - 1) * TRIAL_SHARE / _RETRY_COST:
                    return size
        return best

    def is_proven(self, size: int) -> bool:
        """Say whether this size was the quickest of all, or is the only one."""
        return 0 < self._costs[size] == min(self._costs.values()) or len(self._costs) == 1

    def record(self, size: int, cost: float) -> None:
        """Note the seconds that a row took with that many threads."""
        if not self._is_warm:  # the first stretch also pays for mapping the weights' pages
            self._is_warm = True
            return
        self._ages = {other: age + 1 for other, age in self._ages.items()}
        self._costs[size] = min(cost, _FASTEST_RISE * self._costs[size] or cost)
        self._ages[size] = 0
