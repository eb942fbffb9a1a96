"""Losses for continuous targets. Each reduces the last axis."""

import math
from typing import Any

from pynet import config, ops
from pynet._typing import TensorLike
from pynet.ir.tensor import Tensor
from pynet.losses.base import EPSILON, MEAN, BuiltInLoss, compares
from pynet.losses.targets import Targets

__all__ = [
    "CosineSimilarity", "Huber", "LogCosh", "MeanAbsoluteError", "MeanAbsolutePercentageError",
    "MeanSquaredError", "MeanSquaredLogarithmicError", "Poisson", "cosine_similarity", "huber",
    "log_cosh", "mean_absolute_error", "mean_absolute_percentage_error", "mean_squared_error",
    "mean_squared_logarithmic_error", "poisson",
]  # fmt: skip


@compares(Targets.VALUES)
def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of (y_true - y_pred)².

    >>> pynet.losses.mean_squared_error([[1, 2], [0, 0]], [[1, 4], [3, 3]]).tolist()
    [2.0, 9.0]
    """
    return ops.mean(ops.square(y_pred - y_true), -1)


@compares(Targets.VALUES)
def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of |y_true - y_pred|."""
    return ops.mean(ops.abs(y_pred - y_true), -1)


@compares(Targets.VALUES)
def mean_absolute_percentage_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return 100 times the mean of |y_true - y_pred| / |y_true|."""
    return 100 * ops.mean(ops.abs(y_pred - y_true) / ops.maximum(ops.abs(y_true), EPSILON), -1)


@compares(Targets.VALUES)
def mean_squared_logarithmic_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of (log(1 + y_true) - log(1 + y_pred))². Negative values count as zero."""
    return mean_squared_error(*(ops.log1p(ops.maximum(y, EPSILON)) for y in (y_true, y_pred)))


@compares(Targets.VALUES)
def huber(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """Return half the squared error up to `delta`, and its straight continuation beyond."""
    size = ops.abs(y_pred - y_true)
    return ops.mean(ops.where(size <= delta, 0.5 * size**2, delta * (size - 0.5 * delta)), -1)


@compares(Targets.VALUES)
def log_cosh(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of log(cosh(y_pred - y_true))."""
    error = y_pred - y_true
    return ops.mean(error + ops.softplus(-2 * error) - math.log(2), -1)


@compares(Targets.VALUES)
def poisson(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of y_pred - y_true * log(y_pred), for counts."""
    return ops.mean(y_pred - y_true * ops.log(y_pred + EPSILON), -1)


@compares(Targets.VECTORS)
def cosine_similarity(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Tensor:
    """Return minus the cosine of the angle between the two, so that lower is better."""
    return -ops.sum(ops.normalize(y_true, axis) * ops.normalize(y_pred, axis), axis)


class MeanSquaredError(BuiltInLoss, function=mean_squared_error):
    """The mean of (y_true - y_pred)²."""


class MeanAbsoluteError(BuiltInLoss, function=mean_absolute_error):
    """The mean of |y_true - y_pred|."""


class MeanAbsolutePercentageError(BuiltInLoss, function=mean_absolute_percentage_error):
    """100 times the mean of |y_true - y_pred| / |y_true|."""


class MeanSquaredLogarithmicError(BuiltInLoss, function=mean_squared_logarithmic_error):
    """The mean of (log(1 + y_true) - log(1 + y_pred))²."""


class Huber(BuiltInLoss, function=huber):
    """Half the squared error up to `delta`, and its straight continuation beyond."""

    def __init__(self, delta: float = 1.0, reduction: str | None = MEAN, **kwargs: Any) -> None:
        kwargs.setdefault("name", "huber_loss")
        super().__init__(reduction, **kwargs)
        self.delta = config.check_range("delta", delta, 0)


class LogCosh(BuiltInLoss, function=log_cosh):
    """The mean of log(cosh(y_pred - y_true))."""


class Poisson(BuiltInLoss, function=poisson):
    """The mean of y_pred - y_true * log(y_pred), for counts."""


class CosineSimilarity(BuiltInLoss, function=cosine_similarity):
    """Minus the cosine of the angle between targets and predictions."""

    def __init__(self, axis: int = -1, reduction: str | None = MEAN, **kwargs: Any) -> None:
        super().__init__(reduction, **kwargs)
        self.axis = axis
