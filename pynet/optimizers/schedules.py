"""Learning rates that follow the step number. They are computed inside the native step."""

import math
from collections.abc import Sequence
from typing import Any

from pynet import config, ops
from pynet._typing import TensorLike
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor

__all__ = [
    "CosineDecay", "CosineDecayRestarts", "ExponentialDecay", "InverseTimeDecay",
    "LearningRateSchedule", "PiecewiseConstantDecay", "PolynomialDecay",
]  # fmt: skip


class LearningRateSchedule(config.Configurable):
    """A rate for each step. Subclass it and define `__call__(step)` with `pynet.ops`."""

    def __call__(self, step: TensorLike) -> Any:
        """Return the rate after `step` updates: a tensor for a tensor, and else an array."""
        rate = self._rate(ops.cast(as_tensor(step), "float64"))
        return rate if isinstance(step, Tensor) else rate.numpy()

    def _rate(self, step: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step)")


class _Falling(LearningRateSchedule):
    def __init__(self, initial_learning_rate: float, decay_steps: float, name: str) -> None:
        initial = config.check_range("initial_learning_rate", initial_learning_rate, 0)
        self.initial_learning_rate = initial
        self.decay_steps = config.check_range("decay_steps", decay_steps, 1)
        self.name = name


class _Decay(_Falling):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str = "",
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.decay_rate = config.check_range("decay_rate", decay_rate, 0)
        self.staircase = staircase

    def _periods(self, step: Tensor) -> Tensor:
        return ops.floor(step / self.decay_steps) if self.staircase else step / self.decay_steps


class ExponentialDecay(_Decay):
    """Multiplies the rate by `decay_rate` over every `decay_steps`; at once, with `staircase`.

    >>> schedule = pynet.optimizers.schedules.ExponentialDecay(1.0, 100, decay_rate=0.5)
    >>> optimizer = pynet.optimizers.Adam(schedule)
    >>> float(schedule(200))
    0.25
    """

    def _rate(self, step: Tensor) -> Tensor:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_Decay):
    """initial_learning_rate / (1 + decay_rate * step / decay_steps)."""

    def _rate(self, step: Tensor) -> Tensor:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including step `boundaries[i]`, and the last value after them all."""

    def __init__(
        self, boundaries: Sequence[float], values: Sequence[float], name: str = ""
    ) -> None:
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


class PolynomialDecay(_Falling):
    """Goes from the initial to the end rate in `decay_steps`, as (1 - progress) ** power.

    With `cycle`, the horizon moves on by `decay_steps` whenever it is passed.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 1e-4,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "",
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.end_learning_rate, self.power, self.cycle = end_learning_rate, power, cycle

    def _rate(self, step: Tensor) -> Tensor:
        progress = step / self.decay_steps
        if self.cycle:
            progress /= ops.maximum(ops.ceil(progress), 1)
        left = ops.relu(1 - progress) ** self.power
        return (self.initial_learning_rate - self.end_learning_rate) * left + self.end_learning_rate


def _half_cosine(progress: Tensor, end: float, height: TensorLike = 1.0) -> Tensor:
    """Fall from 1 to `end` as progress goes from 0 to 1. `height` scales the part above `end`."""
    return ops.add(end, (1 + ops.cos(math.pi * progress)) * ((1 - end) / 2) * height)


class CosineDecay(_Falling):
    """Falls along half a cosine to `alpha` times the peak, after an optional linear warm-up."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        name: str = "",
        warmup_target: float | None = None,
        warmup_steps: float = 0,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.alpha, self.warmup_target, self.warmup_steps = alpha, warmup_target, warmup_steps

    def _rate(self, step: Tensor) -> Tensor:
        start = self.initial_learning_rate
        peak, warmup = start, 0.0
        if self.warmup_target is not None:
            peak, warmup = self.warmup_target, self.warmup_steps
        rate = peak * _half_cosine(ops.minimum((step - warmup) / self.decay_steps, 1), self.alpha)
        if not warmup:
            return rate
        return ops.where(step < warmup, start + (peak - start) * step / warmup, rate)


class CosineDecayRestarts(LearningRateSchedule):
    """Cosine decays in a row, each `t_mul` times as long and `m_mul` times as high as the last."""

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: float,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "",
    ) -> None:
        initial = config.check_range("initial_learning_rate", initial_learning_rate, 0)
        self.initial_learning_rate = initial
        self.first_decay_steps = config.check_range("first_decay_steps", first_decay_steps, 1)
        self.t_mul = config.check_range("t_mul", t_mul, 1e-3)
        self.m_mul, self.alpha, self.name = m_mul, alpha, name

    def _rate(self, step: Tensor) -> Tensor:
        time, growth = step / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts = ops.floor(time)
            progress = time - restarts
        else:
            # The lengths form a geometric series. Without the margin, a restart may come late.
            restarts = ops.floor(ops.log1p(time * (growth - 1)) / math.log(growth) + 1e-12)
            length = growth**restarts
            progress = (time - (length - 1) / (growth - 1)) / length
        return self.initial_learning_rate * _half_cosine(progress, self.alpha, self.m_mul**restarts)
