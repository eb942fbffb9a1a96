"""The learning rate of each step, and the running totals that make penalties and averages lazy.

The true weights are `scale` times the stored ones, so an L2 penalty touches none of them. All that
is laid out here depends on the step alone, so workers agree on it with no word between them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pynet._typing import Array

LEAST_SCALE = 1e-6
"""Below this the scale must be folded into the weights, before they lose range or precision."""
_GENTLE_RATE = 0.01  # too small to unsettle an intercept, so damping never goes below it


class Stretch(NamedTuple):
    """Some consecutive steps. Each array has an entry for each step."""

    order: Array
    """The row to train on."""
    rates: Array
    intercept_rates: Array
    scales: Array
    """The scale before each step, and after the last."""
    owed: Array | None
    """The L1 penalty on any weight, from the start up to and including this step."""
    scale_sums: Array | None
    """The sum of the scales after the earlier steps that count towards the average."""
    step_sums: Array | None
    """The number of those steps."""
    cursor: Array
    """One number: the first step that no worker has claimed."""


@dataclass
class Schedule:
    """The rate is `eta / (step + delay) ** power`, for steps counted from 1. It never rises."""

    eta: float
    power: float
    delay: float
    l1: float
    l2: float
    intercept_share: float | None
    """The part of the rate that the intercepts get, or None if they are fixed."""
    average_from: int
    """The first step that counts towards the average, or 0 for no average."""
    step: float = 1.0
    scale: float = 1.0
    owed: float = 0.0
    scale_sum: float = 0.0
    step_sum: float = 0.0

    def advance(self, order: Array) -> Stretch:
        """Lay out steps for these rows, or for fewer if the scale has to be folded first."""
        steps = np.arange(self.step, self.step + len(order))
        rates = steps + self.delay
        rates **= self.power
        np.divide(self.eta, rates, out=rates)
        scales = self._scales(rates)
        count = len(scales) - 1
        steps, rates = steps[:count], rates[:count]

        owed = scale_sums = step_sums = None
        if self.l1:
            owed = _running(np.add, self.owed, self.l1 * rates)[1:]
            self.owed = owed[-1]
        if self.average_from:
            counted = steps >= self.average_from
            scale_sums = _running(np.add, self.scale_sum, counted * scales[1:])
            step_sums = _running(np.add, self.step_sum, counted)
            self.scale_sum, self.step_sum = scale_sums[-1], step_sums[-1]
        self.step, self.scale = self.step + count, scales[-1]
        damped, cursor = self._intercept_rates(rates), np.zeros(1, np.int64)
        return Stretch(order[:count], rates, damped, scales, owed, scale_sums, step_sums, cursor)

    def _scales(self, rates: Array) -> Array:
        decays = 1 - self.l2 * rates
        if decays[0] < LEAST_SCALE**2:  # a penalty this strong clears the weights
            decays = np.maximum(decays, LEAST_SCALE**2)
        scales = _running(np.multiply, self.scale, decays)
        if scales[-1] < LEAST_SCALE:
            return scales[: np.argmax(scales < LEAST_SCALE) + 1]
        return scales

    def _intercept_rates(self, rates: Array) -> Array:
        if self.intercept_share is None:
            return np.zeros_like(rates)
        damped: Array = self.intercept_share * rates
        return np.maximum(damped, np.minimum(rates, _GENTLE_RATE), out=damped)


def _running(operation: np.ufunc, first: float, terms: Array) -> Array:
    """Accumulate one term at a time, so that no bit depends on where a stretch ends."""
    totals = np.concatenate([[first], terms])
    return operation.accumulate(totals, out=totals)
