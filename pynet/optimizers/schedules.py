"""Learning rates that follow the step number. They are computed inside the native step."""

import math
from collections.abc import Sequence
from typing import Any

from pynet import config, ops
from pynet._typing import TensorLike
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Tensor

__all__ = [
    "CosineDecay", "ExponentialDecay", "InverseTimeDecay", "LearningRateSchedule",
    "PiecewiseConstantDecay", "PolynomialDecay",
]  # fmt: skip


class LearningRateSchedule(config.Configurable):
    """A rate for each step. Subclass it and define `__call__(step)` with `pynet.ops`."""

    def __call__(self, step: TensorLike) -> Any:
        """Return the rate once `step` updates have been made: a tensor for a tensor, else an array."""
        rate = self._rate(ops.cast(as_tensor(step), "float64"))
        return rate if isinstance(step, Tensor) else rate.numpy()

    def _rate(self, step: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step)")


class _Decay(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str = "",
    ) -> None:
        self.initial_learning_rate = config.check_range(
            "initial_learning_rate", initial_learning_rate, 0
        )
        self.decay_steps = config.check_range("decay_steps", decay_steps, 1)
        self.decay_rate = config.check_range("decay_rate", decay_rate, 0)
        self.staircase, self.name = staircase, name

    def _periods(self, step: Tensor) -> Tensor:
        return ops.floor(step / self.decay_steps) if self.staircase else step / self.decay_steps


class ExponentialDecay(_Decay):
    """Multiplies the rate by `decay_rate` over every `decay_steps`; all at once, with `staircase`."""

    def _rate(self, step: Tensor) -> Tensor:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_Decay):
    """initial_learning_rate / (1 + decay_rate * step / decay_steps)."""

    def _rate(self, step: Tensor) -> Tensor:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including step `boundaries[i]`, and the last value after them all."""

    def __init__(self, boundaries: Sequence[int], values: Sequence[float], name: str = "") -> None:
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
            raise ValueError(
                f"needs rising boundaries and one more value, but got {boundaries} and {values}"
            )
        self.boundaries, self.values, self.name = list(boundaries), list(values), name

    def _rate(self, step: Tensor) -> Tensor:
        rate = ops.full_like(step, self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = ops.where(step > boundary, value, rate)
        return rate


class PolynomialDecay(LearningRateSchedule):
    """Goes from the initial to the end rate in `decay_steps`, as (1 - progress) ** power."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 1e-4,
        power: float = 1.0,
        name: str = "",
    ) -> None:
        self.initial_learning_rate = config.check_range(
            "initial_learning_rate", initial_learning_rate, 0
        )
        self.decay_steps = config.check_range("decay_steps", decay_steps, 1)
        self.end_learning_rate, self.power, self.name = end_learning_rate, power, name

    def _rate(self, step: Tensor) -> Tensor:
        left = ops.relu(1 - step / self.decay_steps) ** self.power
        return (self.initial_learning_rate - self.end_learning_rate) * left + self.end_learning_rate


class CosineDecay(LearningRateSchedule):
    """Falls along half a cosine to `alpha` times the peak, after an optional linear warm-up to it."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        name: str = "",
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        self.initial_learning_rate = config.check_range(
            "initial_learning_rate", initial_learning_rate, 0
        )
        self.decay_steps = config.check_range("decay_steps", decay_steps, 1)
        self.alpha, self.name = alpha, name
        self.warmup_target, self.warmup_steps = warmup_target, warmup_steps

    def _rate(self, step: Tensor) -> Tensor:
        start = self.initial_learning_rate
        peak, warmup = (
            (start, 0) if self.warmup_target is None else (self.warmup_target, self.warmup_steps)
        )
        progress = ops.minimum((step - warmup) / self.decay_steps, 1)
        falling = peak * (self.alpha + (1 - self.alpha) * (1 + ops.cos(math.pi * progress)) / 2)
        return (
            ops.where(step < warmup, start + (peak - start) * step / warmup, falling)
            if warmup
            else falling
        )
