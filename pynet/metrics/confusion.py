"""Metrics made of the counts of true and false positives and negatives."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pynet import config, ops
from pynet._typing import Array, Shape, TensorLike
from pynet.ir.leaves import is_symbolic
from pynet.ir.tensor import Tensor
from pynet.losses.base import as_floats, fit_weights
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets, align
from pynet.metrics.base import Metric, compares_batches, ratio
from pynet.ops.lookup import ScatterAdd
from pynet.ops.ranges import range_of

__all__ = [
    "AUC", "F1Score", "FBetaScore", "FalseNegatives", "FalsePositives", "Precision", "Recall",
    "TrueNegatives", "TruePositives",
]  # fmt: skip


class _Counts(NamedTuple):
    """The four outcomes. Each has shape (thresholds, classes), or one column for all classes."""

    true_positives: Array
    false_positives: Array
    true_negatives: Array
    false_negatives: Array

    @property
    def predicted(self) -> Array:
        return self.true_positives + self.false_positives

    @property
    def actual(self) -> Array:
        return self.true_positives + self.false_negatives


class _Histogram(Metric):
    """Counts the negative and the positive labels in each bin of the predictions.

    Bin i holds the predictions that exceed exactly i of the thresholds. The labels may be class
    numbers. Of the two units of a softmax, the second is the positive one.
    """

    _fixed = "thresholds", "num_thresholds", "multi_label"
    targets = Targets.YES_OR_NO
    class_id: int | None = None
    top_k: int | None = None
    _threshold_count = 1
    _per_class = False

    def _bins(self, y_pred: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def _pools_classes(self) -> bool:
        return self.class_id is None and self.top_k is None and not self._per_class

    def _targets_for(self, y_true: Shape, y_pred: Shape, axis: int = -1) -> Targets:
        if len(y_pred) < 2 or y_pred[axis] == 1:
            return self.targets
        lacks_classes = len(y_true) < len(y_pred) or y_true[axis] == 1
        return Targets.CLASS_NUMBERS if lacks_classes else self.targets

    def _check_arrays(self, y_true: Array, y_pred: TensorLike, weights: TensorLike) -> None:
        super()._check_arrays(y_true, y_pred, weights)
        if not self._pools_classes or y_true.shape[1:][-1:] != (2,) or is_symbolic([y_pred]):
            return
        scores = np.asarray(y_pred, float)
        are_soft = scores.shape == y_true.shape and (scores % 1).any()
        if are_soft and np.allclose([y_true.sum(-1), scores.sum(-1)], 1):
            raise ValueError(
                f"{self.name}: the two columns are the classes of a softmax, of which one must be "
                "the positive one. Pass y_true[:, 1] and y_pred[:, 1], or give a class_id."
            )

    @compares_batches
    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        true, predicted = as_floats(y_true, y_pred)
        kind = self._targets_for(true.shape, predicted.shape)
        is_exclusive = kind is Targets.CLASS_NUMBERS or range_of(predicted) == "softmax"
        true, predicted = align(true, predicted, kind)
        if kind is Targets.CLASS_NUMBERS:
            true = ops.one_hot(true, ops.shape(predicted)[-1], dtype=true.dtype)
        weights = ops.ones_like(true) if sample_weight is None else fit_weights(sample_weight, true)
        outcomes = (true > 0.5)[..., None] == np.array([False, True])
        # float32 would stop counting at 2²⁴.
        counts = ops.where(outcomes, ops.cast(weights, "float64")[..., None], 0)
        bins, chosen = self._bins(predicted), self.class_id
        if is_exclusive and predicted.shape[-1] == 2 and self._pools_classes:
            chosen = 1  # every sample would be a positive of one unit, and a negative of the other
        classes = (true.shape[-1] or 1) if self._per_class and true.ndim > 1 else 1
        if classes > 1:
            bins = bins * classes + np.arange(classes)
        if chosen is not None:
            counts, bins = counts[..., chosen, :], bins[..., chosen]
        shape = (self._threshold_count + 1) * classes, 2
        histogram = ScatterAdd(shape, f"metric {self.name!r}")(counts, ops.cast(bins, "float64"))
        self._sized_total("counts", shape).assign_add(histogram)

    def _confusion(self) -> _Counts:
        total, bins = self._find_total("counts"), self._threshold_count + 1
        counts = np.zeros((bins, 1, 2)) if total is None else total.array.reshape(bins, -1, 2)
        below = np.cumsum(counts, axis=0)[:-1]
        above = np.cumsum(counts[::-1], axis=0)[-2::-1]
        return _Counts(above[..., 1], above[..., 0], below[..., 0], below[..., 1])


def _thresholds_passed(y_pred: Tensor, levels: Array) -> Tensor:
    first, *rest = (ops.cast(y_pred > level, y_pred.dtype) for level in levels.tolist())
    return sum(rest, first)


def _among_largest(y_pred: Tensor, k: int) -> Tensor:
    """Mark the k largest predictions along the last axis. Of equal ones, the first count."""
    classes = np.arange(y_pred.shape[-1] or 0)
    if k > len(classes):
        raise ValueError(f"top_k={k} needs at least as many classes, but there are {len(classes)}")
    chosen = ops.zeros_like(y_pred) > 0
    for _ in range(k):
        chosen |= ops.argmax(ops.where(chosen, -np.inf, y_pred), -1)[..., None] == classes
    return chosen


class _AtThresholds(_Histogram):
    def __init__(
        self,
        thresholds: float | Sequence[float] | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        self.thresholds = thresholds
        self._levels = np.atleast_1d(0.5 if thresholds is None else thresholds)
        self._threshold_count = len(self._levels)

    @property
    def meaning(self) -> Meaning:
        # Keras users give a threshold of 0 for logits. One within (0, 1] is a probability.
        return Meaning(self.targets, not ((self._levels > 0) & (self._levels <= 1)).all())

    def _bins(self, y_pred: Tensor) -> Tensor:
        return _thresholds_passed(y_pred, self._levels)

    def _figure(self, counts: _Counts) -> Any:
        raise NotImplementedError

    def result(self) -> Any:
        ranks = np.argsort(np.argsort(self._levels))  # the bins follow the sorted thresholds
        figures = self._figure(self._confusion())[ranks, 0]
        return float(figures[0]) if len(figures) == 1 else figures


class _Rate(_AtThresholds):
    def __init__(
        self,
        thresholds: float | Sequence[float] | None = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(thresholds, name, dtype)
        self.top_k = None if top_k is None else config.check_count("top_k", top_k)
        self.class_id = class_id

    def _bins(self, y_pred: Tensor) -> Tensor:
        if self.top_k is None:
            return super()._bins(y_pred)
        bins = ops.ones_like(y_pred) if self.thresholds is None else super()._bins(y_pred)
        return ops.where(_among_largest(y_pred, self.top_k), bins, 0)


class Precision(_Rate):
    """The fraction of positive predictions that are right, over all classes or for `class_id`.

    With `top_k`, only each sample's k largest predictions can be positive.

    >>> precision = pynet.metrics.Precision()
    >>> precision.update_state([1, 0, 1], [0.9, 0.8, 0.1])
    >>> float(precision.result())
    0.5
    """

    def _figure(self, counts: _Counts) -> Any:
        return ratio(counts.true_positives, counts.predicted)


class Recall(_Rate):
    """The fraction of positive labels that are found, over all classes or for `class_id`.

    With `top_k`, only each sample's k largest predictions can be positive.
    """

    def _figure(self, counts: _Counts) -> Any:
        return ratio(counts.true_positives, counts.actual)


class TruePositives(_AtThresholds):
    """The number of positive labels that are predicted positive."""

    def _figure(self, counts: _Counts) -> Any:
        return counts.true_positives


class FalsePositives(_AtThresholds):
    """The number of negative labels that are predicted positive."""

    def _figure(self, counts: _Counts) -> Any:
        return counts.false_positives


class TrueNegatives(_AtThresholds):
    """The number of negative labels that are predicted negative."""

    def _figure(self, counts: _Counts) -> Any:
        return counts.true_negatives


class FalseNegatives(_AtThresholds):
    """The number of positive labels that are predicted negative."""

    def _figure(self, counts: _Counts) -> Any:
        return counts.false_negatives


class FBetaScore(_Histogram):
    """The harmonic mean of precision and recall, in which recall counts beta² times as much.

    There is one score for each class, or their "micro", "macro" or "weighted" `average`. Without a
    threshold the first largest prediction is the positive one; a single unit is positive above ½.
    """

    _per_class = True

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name or "fbeta_score")
        self.average = config.check_choice("average", average, None, "micro", "macro", "weighted")
        self.beta = config.check_range("beta", beta, 0)
        self.threshold = threshold and config.check_range("threshold", threshold, 0, 1)

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.targets)

    def _bins(self, y_pred: Tensor) -> Tensor:
        if self.threshold is None and y_pred.ndim > 1 and y_pred.shape[-1] != 1:
            return ops.cast(_among_largest(y_pred, 1), y_pred.dtype)
        return ops.cast(y_pred > (0.5 if self.threshold is None else self.threshold), y_pred.dtype)

    def result(self) -> Any:
        counts = self._confusion()
        hits, predicted, actual = counts.true_positives[0], counts.predicted[0], counts.actual[0]
        if self.average == "micro":
            hits, predicted, actual = hits.sum(), predicted.sum(), actual.sum()
        scores = ratio((1 + self.beta**2) * hits, self.beta**2 * actual + predicted)
        if self.average == "weighted":
            return ratio(scores @ actual, actual.sum())
        return scores if self.average is None else float(np.mean(scores))


class F1Score(FBetaScore):
    """The harmonic mean of precision and recall. See `FBetaScore`."""

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name or "f1_score", dtype)


class AUC(_Histogram):
    """The area under the "ROC" or precision-recall ("PR") curve, at evenly spaced thresholds.

    Several labels share one curve; with `multi_label`, it is the mean area of their own curves.
    """

    _unsupported: ClassVar[Mapping[str, Any]] = {
        "summation_method": "interpolation",
        "thresholds": None,
        "label_weights": None,
    }

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        *,
        multi_label: bool = False,
        num_labels: int | None = None,
        from_logits: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_thresholds = config.check_count("num_thresholds", num_thresholds, 2)
        self.curve = config.check_choice("curve", curve.upper(), "ROC", "PR")
        self.multi_label, self.num_labels, self.from_logits = multi_label, num_labels, from_logits
        self._threshold_count, self._per_class = self.num_thresholds, multi_label

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.targets, self.from_logits)

    def _bins(self, y_pred: Tensor) -> Tensor:
        if self.num_labels not in (None, y_pred.shape[-1]):
            raise ValueError(f"num_labels={self.num_labels}, but the shape is {y_pred.shape}")
        # The first threshold lies just below 0, and the last just above 1.
        last = self.num_thresholds - 1
        bins = ops.ceil((ops.sigmoid(y_pred) if self.from_logits else y_pred) * last)
        return ops.where(bins > 1, ops.minimum(bins, last), 1)

    def result(self) -> Any:
        area = _roc_area if self.curve == "ROC" else _precision_recall_area
        return float(np.mean(area(self._confusion())))


def _roc_area(counts: _Counts) -> Any:
    hits, alarms = counts.true_positives, counts.false_positives
    trapezoids = (alarms[:-1] - alarms[1:]) * (hits[:-1] + hits[1:]) / 2
    return ratio(trapezoids.sum(0), hits[0] * alarms[0])


def _precision_recall_area(counts: _Counts) -> Any:
    # Between thresholds, true positives grow in step with predicted ones (Davis and Goadrich,
    # 2006). Integrating precision along that line gives a logarithm.
    hits, predicted = counts.true_positives, counts.predicted
    gained = hits[:-1] - hits[1:]
    slope = ratio(gained, predicted[:-1] - predicted[1:])
    growth = np.where(predicted[1:] > 0, ratio(predicted[:-1], predicted[1:]), 1)
    areas = slope * (gained + (hits[1:] - slope * predicted[1:]) * np.log(growth))
    return ratio(areas.sum(0), hits[0])
