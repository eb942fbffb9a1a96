"""The learning rate of each step, and the running totals that make penalties and averages lazy.

The true weights are `scale` times the stored ones, so an L2 penalty touches none of them. All of
this depends on the step alone, so each worker moves its own copy on, with no word to the others.
"""

from dataclasses import dataclass

LEAST_SCALE = 1e-6
"""Below this the scale must be folded into the weights, before they lose range or precision."""


@dataclass
class Schedule:
    """The rate is `eta / (step + delay) ** power`, for steps counted from 1. It never rises."""

    eta: float
    power: float
    delay: float
    l1: float
    l2: float
    fits_intercept: bool
    intercept_share: float
    """The part of the rate that the intercepts get."""
    average_from: int
    """The first step that counts towards the average, or 0 for no average."""
    step: float
    scale: float = 1.0
    owed: float = 0.0
    """The L1 penalty on any weight, from the start."""
    scale_sum: float = 0.0
    """The sum of the scales after the steps that count towards the average."""
    step_sum: float = 0.0
    """The number of those steps."""
