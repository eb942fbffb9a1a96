"""Losses as metrics, and the measures of fit for regression."""

import math
from typing import Any, ClassVar

import numpy as np

from pynet import config, losses, ops
from pynet._typing import TensorLike
from pynet.ir.tensor import Tensor
from pynet.losses.base import as_floats, fit_weights
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets, align
from pynet.metrics.base import MeanOfSamples, Metric, compares_batches, ratio

__all__ = [
    "BinaryCrossentropy", "CategoricalCrossentropy", "CategoricalHinge", "CosineSimilarity",
    "Hinge", "KLDivergence", "LogCoshError", "MeanAbsoluteError", "MeanAbsolutePercentageError",
    "MeanSquaredError", "MeanSquaredLogarithmicError", "Poisson", "R2Score", "RootMeanSquaredError",
    "SparseCategoricalCrossentropy", "SquaredHinge",
]  # fmt: skip


class _MeanLoss(MeanOfSamples):
    """The mean of a loss, which takes the further arguments."""

    _loss: ClassVar[type[losses.Loss]]

    def __init_subclass__(cls, loss: type[losses.Loss] | None = None) -> None:
        super().__init_subclass__()
        if loss is not None:
            cls._loss, cls.targets = loss, loss().meaning.targets

    def __init__(self, name: str | None = None, dtype: Any = None, **settings: Any) -> None:
        super().__init__(name, dtype)
        self._settings = settings
        self._measured = self._loss(reduction=None, **settings)

    @property
    def meaning(self) -> Meaning:
        return self._measured.meaning

    def _measure(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return self._measured.call(y_true, y_pred)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype, **self._settings}


class MeanSquaredError(_MeanLoss, loss=losses.MeanSquaredError):
    """The mean of (y_true - y_pred)²."""


class MeanAbsoluteError(_MeanLoss, loss=losses.MeanAbsoluteError):
    """The mean of |y_true - y_pred|."""


class MeanAbsolutePercentageError(_MeanLoss, loss=losses.MeanAbsolutePercentageError):
    """100 times the mean of |y_true - y_pred| / |y_true|."""


class MeanSquaredLogarithmicError(_MeanLoss, loss=losses.MeanSquaredLogarithmicError):
    """The mean of (log(1 + y_true) - log(1 + y_pred))²."""


class LogCoshError(_MeanLoss, loss=losses.LogCosh):
    """The mean of log(cosh(y_pred - y_true))."""

    def __init__(self, name: str | None = "logcosh", dtype: Any = None) -> None:
        super().__init__(name, dtype)


class CosineSimilarity(_MeanLoss, loss=losses.CosineSimilarity):
    """The mean cosine of the angle between targets and predictions."""

    def _measure(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return -super()._measure(y_true, y_pred)


class CategoricalHinge(_MeanLoss, loss=losses.CategoricalHinge):
    """How far the true class falls short of leading the others by 1."""


class BinaryCrossentropy(_MeanLoss, loss=losses.BinaryCrossentropy):
    """The loss of that name. It takes `from_logits` and `label_smoothing`."""


class CategoricalCrossentropy(_MeanLoss, loss=losses.CategoricalCrossentropy):
    """The loss of that name. It takes `from_logits` and `label_smoothing`."""


class SparseCategoricalCrossentropy(_MeanLoss, loss=losses.SparseCategoricalCrossentropy):
    """The loss of that name. It takes `from_logits`."""


class KLDivergence(_MeanLoss, loss=losses.KLDivergence):
    """The sum of y_true * log(y_true / y_pred)."""


class Hinge(_MeanLoss, loss=losses.Hinge):
    """The mean of max(1 - y_true * y_pred, 0)."""


class SquaredHinge(_MeanLoss, loss=losses.SquaredHinge):
    """The mean of max(1 - y_true * y_pred, 0)²."""


class Poisson(_MeanLoss, loss=losses.Poisson):
    """The mean of y_pred - y_true * log(y_pred)."""


class RootMeanSquaredError(MeanSquaredError):
    """The square root of the mean squared error over all batches."""

    def result(self) -> Any:
        return math.sqrt(super().result())


class R2Score(Metric):
    """The fraction of the targets' variance that the predictions explain.

    Several outputs are averaged evenly, by their variance, or with None not at all. With
    `num_regressors`, the score is adjusted for that many.
    """

    targets = Targets.VALUES

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name or "r2_score")
        choices = "uniform_average", "variance_weighted_average", None
        self.class_aggregation = config.check_choice(
            "class_aggregation", class_aggregation, *choices
        )
        self.num_regressors = config.check_count("num_regressors", num_regressors, 0)
        self._rows = self.add_variable(name="rows")

    @compares_batches
    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        pair = align(*as_floats(y_true, y_pred), self.targets)
        # The variance is a difference of large sums, which float32 would ruin.
        true, predicted = (ops.cast(y if y.ndim > 1 else y[:, None], "float64") for y in pair)
        terms = ops.stack([ops.ones_like(true), true, true**2, (true - predicted) ** 2], -2)
        if sample_weight is not None:
            terms *= fit_weights(sample_weight, true)[..., None, :]
        sums = self._sized_total("sums", terms.shape[-2:])
        sums.assign_add(ops.sum(terms, range(terms.ndim - 2)))
        self._rows.assign_add(ops.size(true, range(true.ndim - 1)))

    def result(self) -> Any:
        if (sums := self._find_total("sums")) is None:
            return 0.0
        weight, total, squares, errors = sums.array
        spread = squares - total * ratio(total, weight)
        varies = spread > 1e-13 * squares
        scores = np.where(varies, 1 - ratio(errors, spread), errors == 0)
        rows = self._rows.array.item()
        if self.num_regressors and rows - 1 > self.num_regressors:
            scores = 1 - (1 - scores) * (rows - 1) / (rows - 1 - self.num_regressors)
        if self.class_aggregation is None:
            return scores
        by_variance = self.class_aggregation == "variance_weighted_average" and varies.any()
        return float(np.average(scores, weights=spread * varies if by_variance else None))
