"""Metrics made of the counts of true and false positives and negatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet import config, ops
from pynet._typing import Array, TensorLike, override
from pynet.graph.tensor import Tensor
from pynet.losses.base import as_floats, check_arrays, fit_weights
from pynet.losses.targets import Targets, align
from pynet.metrics.base import Metric, ratio
from pynet.ops.lookup import ScatterAdd


class _Histogram(Metric):
    """Counts the negative and the positive labels in each bin of the predictions.

    Bin i holds the predictions that exceed exactly i of the thresholds.
    """

    targets = Targets.YES_OR_NO
    class_id: int | None = None

    def __init__(self, threshold_count: int, name: str | None) -> None:
        super().__init__(name)
        self._counts = self.add_variable((threshold_count + 1, 2), name="counts")

    def _bins(self, y_pred: Tensor) -> Tensor:
        raise NotImplementedError

    @override
    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        check_arrays(y_true, y_pred, self.targets)
        true, predicted = align(*as_floats(y_true, y_pred), self.targets)
        weights = ops.ones_like(true) if sample_weight is None else fit_weights(sample_weight, true)
        counts = ops.where(
            (true > 0.5)[..., None] == np.array([False, True]), weights[..., None], 0
        )
        bins = self._bins(predicted)
        if self.class_id is not None:
            counts, bins = counts[..., self.class_id, :], bins[..., self.class_id]
        histogram = ScatterAdd(self._counts.shape, f"metric {self.name!r}")
        self._counts.assign_add(histogram(counts, ops.cast(bins, "float64")))

    def _confusion(self) -> dict[str, Array]:
        """Return the four counts at each threshold."""
        below = np.cumsum(self._counts.array, axis=0)[:-1]
        above = np.cumsum(self._counts.array[::-1], axis=0)[-2::-1]
        return {"tn": below[:, 0], "fn": below[:, 1], "fp": above[:, 0], "tp": above[:, 1]}


class _AtThresholds(_Histogram):
    def __init__(
        self,
        thresholds: float | Sequence[float] | None = None,
        *,
        class_id: int | None = None,
        name: str | None = None,
    ) -> None:
        self._levels = np.atleast_1d(0.5 if thresholds is None else thresholds)
        super().__init__(len(self._levels), name)
        self.thresholds, self.class_id = thresholds, class_id
        # Keras users give a threshold of 0 for logits. Any other is a probability.
        self.expects_probabilities = bool((self._levels > 0).all())

    def _bins(self, y_pred: Tensor) -> Tensor:
        first, *rest = (ops.cast(y_pred > level, y_pred.dtype) for level in self._levels.tolist())
        return sum(rest, first)

    def _figure(self, tp: Array, fp: Array, tn: Array, fn: Array) -> Any:
        raise NotImplementedError

    @override
    def result(self) -> Any:
        figures = self._figure(**self._confusion())[np.argsort(np.argsort(self._levels))]
        return float(figures[0]) if len(figures) == 1 else figures


class Precision(_AtThresholds):
    """The share of positive predictions that are right, over all classes or for `class_id`."""

    def _figure(self, tp: Array, fp: Array, tn: Array, fn: Array) -> Any:
        return ratio(tp, tp + fp)


class Recall(_AtThresholds):
    """The share of positive labels that are found, over all classes or for `class_id`."""

    def _figure(self, tp: Array, fp: Array, tn: Array, fn: Array) -> Any:
        return ratio(tp, tp + fn)


class TruePositives(_AtThresholds):
    """The number of positive labels that are predicted positive."""

    def _figure(self, tp: Array, fp: Array, tn: Array, fn: Array) -> Any:
        return tp


class FalsePositives(_AtThresholds):
    """The number of negative labels that are predicted positive."""

    def _figure(self, tp: Array, fp: Array, tn: Array, fn: Array) -> Any:
        return fp


class TrueNegatives(_AtThresholds):
    """The number of negative labels that are predicted negative."""

    def _figure(self, tp: Array, fp: Array, tn: Array, fn: Array) -> Any:
        return tn


class FalseNegatives(_AtThresholds):
    """The number of positive labels that are predicted negative."""

    def _figure(self, tp: Array, fp: Array, tn: Array, fn: Array) -> Any:
        return fn


class AUC(_Histogram):
    """The area under the "ROC" or the precision-recall ("PR") curve, at evenly spaced thresholds."""

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        *,
        from_logits: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(config.check_count("num_thresholds", num_thresholds, 2), name)
        self.num_thresholds, self.from_logits = num_thresholds, from_logits
        self.curve = config.check_choice("curve", curve.upper(), "ROC", "PR")
        self.expects_probabilities = not from_logits

    def _bins(self, y_pred: Tensor) -> Tensor:
        # The first threshold lies just below 0, and the last just above 1.
        last = self.num_thresholds - 1
        bins = ops.ceil((ops.sigmoid(y_pred) if self.from_logits else y_pred) * last)
        return ops.where(bins > 1, ops.minimum(bins, last), 1)

    @override
    def result(self) -> Any:
        counts = self._confusion()
        tp, fp = counts["tp"], counts["fp"]
        if self.curve == "ROC":
            return ratio(np.sum(-np.diff(fp) * (tp[:-1] + tp[1:]) / 2), tp[0] * fp[0])
        # Between thresholds, true positives grow in step with predicted ones (Davis and Goadrich,
        # 2006). Integrating precision along that line gives a logarithm.
        predicted = tp + fp
        slope = ratio(np.diff(tp), np.diff(predicted))
        growth = np.where(predicted[1:] > 0, ratio(predicted[:-1], predicted[1:]), 1)
        areas = slope * (-np.diff(tp) + (tp[1:] - slope * predicted[1:]) * np.log(growth))
        return ratio(np.sum(areas), tp[0])
