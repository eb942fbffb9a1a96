"""Tells when training has stopped improving."""

import math
import sys
import warnings

from sklearn.exceptions import ConvergenceWarning

_LEAST_ADAPTIVE_RATE = 1e-6


class Plateau:
    """Counts the epochs in a row whose cost is not below the best by more than `tolerance`."""

    def __init__(self, tolerance: float, patience: float) -> None:
        self._tolerance, self._patience = tolerance, patience
        self._stalls = 0
        self._best = math.inf

    def is_reached(self, cost: float) -> bool:
        """Note an epoch's cost. After `patience` stalls, return True and start counting anew."""
        self._stalls = self._stalls + 1 if cost > self._best - self._tolerance else 0
        self._best = min(self._best, cost)
        if self._stalls < self._patience:
            return False
        self._stalls = 0
        return True


def lowered_rate(rule: str, rate: float) -> float | None:
    """Return the rate to go on with after a plateau, or None if training should stop."""
    return rate / 5 if rule == "adaptive" and rate > _LEAST_ADAPTIVE_RATE else None


def warn_unconverged(reason: str) -> None:
    """Give scikit-learn's warning for a fit that ended early, at the line that called it."""
    here = __name__.rpartition(".")[0]
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"].startswith(here):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"Training has not converged: {reason}", ConvergenceWarning, stacklevel=level)
