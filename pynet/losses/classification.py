"""Losses for class labels.

After a softmax or a sigmoid, a cross-entropy is computed from the logits. So it needs no clipping,
and a confidently wrong prediction still has a gradient.
"""

import operator
from collections.abc import Sequence
from typing import Any

from pynet import config, ops
from pynet._typing import TensorLike
from pynet.ir.tensor import Tensor
from pynet.losses.base import EPSILON, MEAN, BuiltInLoss, compares
from pynet.losses.targets import Targets
from pynet.ops.probability import activation_of
from pynet.ops.ranges import SQUASHES, before_activation, last_operation, range_of

__all__ = [
    "BinaryCrossentropy", "BinaryFocalCrossentropy", "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy", "CategoricalHinge", "Hinge", "KLDivergence",
    "SparseCategoricalCrossentropy", "SquaredHinge", "binary_crossentropy",
    "binary_focal_crossentropy", "categorical_crossentropy", "categorical_focal_crossentropy",
    "categorical_hinge", "hinge", "kl_divergence", "sparse_categorical_crossentropy",
    "squared_hinge",
]  # fmt: skip


def _logits(y_pred: Tensor, from_logits: bool, squash: str) -> Tensor | None:
    """Return the logits behind the predictions, or None if only probabilities are at hand."""
    span = range_of(y_pred)
    if from_logits and span in SQUASHES:
        raise ValueError(
            f"from_logits=True, but the predictions come from a {span}. Remove one of the two."
        )
    if from_logits:
        return y_pred
    if span == "unbounded":
        raise ValueError(
            "cross-entropy needs probabilities, but the output has no activation to bound it. "
            f'End with activation="{squash}", or give the loss from_logits=True.'
        )
    made_by = last_operation(y_pred)
    if activation_of(made_by) == "softmax" and made_by.shape[-1] == 1:
        raise ValueError('softmax over a single unit is always 1. Use "sigmoid".')
    if activation_of(made_by) != squash:
        return None
    logits, axis = before_activation(y_pred)
    return logits if squash == "sigmoid" or axis == logits.ndim - 1 else None


def _clip(probabilities: Tensor) -> Tensor:
    return ops.clip(probabilities, EPSILON, 1 - EPSILON)


def _check_classes(y_pred: Tensor) -> None:
    if y_pred.shape[-1] == 1:
        raise ValueError('a categorical loss over one unit is constant. Use "binary_crossentropy".')


def _smoothed(y_true: Tensor, fraction: float, classes: int | Tensor) -> Tensor:
    return y_true * (1 - fraction) + fraction / classes if fraction else y_true


def _classes_last(
    y_true: Tensor, y_pred: Tensor, axis: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return smoothed targets and the predictions, with the classes along the last axis."""
    y_true, y_pred = ops.moveaxis(y_true, axis, -1), ops.moveaxis(y_pred, axis, -1)
    return _smoothed(y_true, smoothing, ops.shape(y_true)[-1]), y_pred


def _binary_surprise(y_true: Tensor, y_pred: Tensor, from_logits: bool) -> Tensor:
    logits = _logits(y_pred, from_logits, "sigmoid")
    if logits is not None:
        return ops.softplus(logits) - y_true * logits
    p = _clip(y_pred)
    return -(y_true * ops.log(p) + (1 - y_true) * ops.log(1 - p))


def _log_probabilities(y_pred: Tensor, from_logits: bool) -> Tensor:
    _check_classes(y_pred)
    logits = _logits(y_pred, from_logits, "softmax")
    if logits is not None:
        return ops.log_softmax(logits)
    return ops.log(_clip(ops.divide_no_nan(y_pred, ops.sum(y_pred, -1, keepdims=True))))


def _focus(miss: Tensor, gamma: float) -> Tensor:
    return ops.maximum(miss, EPSILON) ** gamma  # a gamma below 1 has no finite slope at 0


@compares(Targets.PROBABILITIES)
def binary_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Return the mean cross-entropy of independent yes-or-no predictions."""
    y_true = _smoothed(y_true, label_smoothing, 2)
    return ops.mean(_binary_surprise(y_true, y_pred, from_logits), axis)


@compares(Targets.PROBABILITIES)
def binary_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Return the mean binary cross-entropy, each term times the chance of a miss to the `gamma`.

    With `apply_class_balancing`, a yes counts for `alpha` and a no for `1 - alpha`.
    """
    y_true = _smoothed(y_true, label_smoothing, 2)
    p = ops.sigmoid(y_pred) if from_logits else y_pred
    miss = y_true * (1 - p) + (1 - y_true) * p
    terms = _focus(miss, gamma) * _binary_surprise(y_true, y_pred, from_logits)
    if apply_class_balancing:
        terms *= y_true * alpha + (1 - y_true) * (1 - alpha)
    return ops.mean(terms, axis)


@compares(Targets.DISTRIBUTIONS)
def categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Return the cross-entropy against one-hot or soft targets."""
    y_true, y_pred = _classes_last(y_true, y_pred, axis, label_smoothing)
    return -ops.sum(y_true * _log_probabilities(y_pred, from_logits), -1)


@compares(Targets.DISTRIBUTIONS)
def categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Return the cross-entropy with each class's term times `alpha * (1 - p) ** gamma`.

    `alpha` is one number, or one for each class.
    """
    y_true, y_pred = _classes_last(y_true, y_pred, axis, label_smoothing)
    log_p = _log_probabilities(y_pred, from_logits)
    return -ops.sum(_focus(-ops.expm1(log_p), gamma) * y_true * log_p * alpha, -1)


@compares(Targets.CLASS_NUMBERS)
def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross-entropy against class numbers, or 0 where one is `ignore_class`.

    The classes lie along the last axis.
    """
    advice = "Move the classes last with a Permute layer."
    last = -1 if axis == y_pred.ndim - 1 else axis
    config.check_off("sparse categorical cross-entropy", "axis", last, -1, advice)
    _check_classes(y_pred)
    logits = _logits(y_pred, from_logits, "softmax")
    logits = ops.log(_clip(y_pred)) if logits is None else logits
    is_void = None if ignore_class is None else y_true == ignore_class
    loss = ops.softmax_cross_entropy(
        y_true if is_void is None else ops.where(is_void, 0, y_true), logits
    )
    if label_smoothing:
        loss = (1 - label_smoothing) * loss - label_smoothing * ops.mean(
            ops.log_softmax(logits), -1
        )
    return loss if is_void is None else ops.where(is_void, 0, loss)


@compares(Targets.DISTRIBUTIONS, is_bounded=True)
def kl_divergence(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the sum of y_true * log(y_true / y_pred)."""
    true, predicted = ops.clip(y_true, EPSILON, 1), ops.clip(y_pred, EPSILON, 1)
    return ops.sum(true * ops.log(true / predicted), -1)


def _margin_shortfall(y_true: Tensor, y_pred: Tensor) -> Tensor:
    return ops.maximum(1 - ops.where(y_true > 0, y_pred, -y_pred), 0)


@compares(Targets.SIGNS, takes_scores=True)
def hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of max(1 - y_true * y_pred, 0), for labels ±1 or for 0 and 1."""
    return ops.mean(_margin_shortfall(y_true, y_pred), -1)


@compares(Targets.SIGNS, takes_scores=True)
def squared_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of max(1 - y_true * y_pred, 0)², for labels ±1 or for 0 and 1."""
    return ops.mean(_margin_shortfall(y_true, y_pred) ** 2, -1)


@compares(Targets.DISTRIBUTIONS, takes_scores=True, is_bounded=True)
def categorical_hinge(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return how far the one-hot target's class falls short of leading the others by 1."""
    return ops.maximum(ops.max((1 - y_true) * y_pred, -1) - ops.sum(y_true * y_pred, -1) + 1, 0)


class _Crossentropy(BuiltInLoss):
    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = MEAN,
        **kwargs: Any,
    ) -> None:
        super().__init__(reduction, **kwargs)
        self.from_logits, self.axis = from_logits, operator.index(axis)
        self.label_smoothing = config.check_range("label_smoothing", label_smoothing, 0, 1)


class BinaryCrossentropy(_Crossentropy, function=binary_crossentropy):
    """The mean cross-entropy of independent yes-or-no predictions."""


class CategoricalCrossentropy(_Crossentropy, function=categorical_crossentropy):
    """The cross-entropy against one-hot or soft targets."""


class BinaryFocalCrossentropy(_Crossentropy, function=binary_focal_crossentropy):
    """A binary cross-entropy in which easy samples count for less, for rare classes."""

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.apply_class_balancing = apply_class_balancing
        self.alpha = config.check_range("alpha", alpha, 0, 1)
        self.gamma = config.check_range("gamma", gamma, 0)


class CategoricalFocalCrossentropy(_Crossentropy, function=categorical_focal_crossentropy):
    """A categorical cross-entropy in which easy samples count for less, for rare classes."""

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.alpha, self.gamma = alpha, config.check_range("gamma", gamma, 0)


class SparseCategoricalCrossentropy(_Crossentropy, function=sparse_categorical_crossentropy):
    """The cross-entropy against class numbers. The loss and metrics leave out `ignore_class`."""

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = MEAN,
        **kwargs: Any,
    ) -> None:
        super().__init__(from_logits, reduction=reduction, **kwargs)
        self.ignore_class = None if ignore_class is None else operator.index(ignore_class)


class KLDivergence(BuiltInLoss, function=kl_divergence):
    """The sum of y_true * log(y_true / y_pred)."""


class Hinge(BuiltInLoss, function=hinge):
    """The mean of max(1 - y_true * y_pred, 0), for labels ±1 or for 0 and 1."""


class SquaredHinge(BuiltInLoss, function=squared_hinge):
    """The mean of max(1 - y_true * y_pred, 0)², for labels ±1 or for 0 and 1."""


class CategoricalHinge(BuiltInLoss, function=categorical_hinge):
    """How far the true class falls short of leading the others by 1, for one-hot targets."""
