"""Works out what "accuracy" means, and where the boundary between two classes lies."""

import numpy as np

from pynet import losses
from pynet._typing import Array, Shape
from pynet.data.arrays import first_failure, is_whole
from pynet.ir.tensor import Tensor
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets
from pynet.metrics.accuracy import BinaryAccuracy, CategoricalAccuracy, SparseCategoricalAccuracy
from pynet.metrics.base import Metric
from pynet.ops.probability import activation_of
from pynet.ops.ranges import before_activation, last_operation


def for_output(meaning: Meaning, y_pred: Tensor) -> Meaning:
    """Return a loss's meaning. If that says nothing of classes, a softmax tells their axis."""
    if meaning.targets.are_labels or _activation(y_pred) != "softmax":
        return meaning
    return meaning._replace(axis=before_activation(y_pred)[1] or -1)


def meaning_of_output(loss: losses.Loss | None, target_shape: Shape, y_pred: Tensor) -> Meaning:
    """Return the meaning of an output outside a step."""
    return for_output(Meaning() if loss is None else loss.meaning_for(target_shape, y_pred), y_pred)


def _activation(y_pred: Tensor) -> str | None:
    return activation_of(last_operation(y_pred))


def classes_of(scores: Array, meaning: Meaning, y_pred: Tensor) -> Array:
    """Return the likeliest classes, given the values of an output."""
    if scores.ndim > 1 and scores.shape[meaning.axis] > 1:
        return np.asarray(scores.argmax(meaning.axis))
    boundary = 0 if meaning.takes_scores or _activation(y_pred) == "tanh" else 0.5
    single = scores.squeeze(meaning.axis) if scores.ndim > 1 else scores
    return np.asarray(single > boundary, np.int64)


def choose_accuracy(meaning: Meaning, y_pred: Tensor, labels: Array) -> Metric:
    """Return the accuracy that the loss implies or, failing that, the activation and the labels."""
    kind = meaning.targets
    if kind is Targets.CLASS_NUMBERS:
        return SparseCategoricalAccuracy()
    if kind is Targets.DISTRIBUTIONS:
        return CategoricalAccuracy()
    activation, alike = _activation(y_pred), labels.shape[1:] == y_pred.shape[1:]
    if alike and activation == "softmax":
        return CategoricalAccuracy()
    if alike and kind is not Targets.PROBABILITIES and is_one_hot(labels, meaning.axis):
        return CategoricalAccuracy()
    if kind in (Targets.PROBABILITIES, Targets.SIGNS):
        return BinaryAccuracy()
    if not alike and y_pred.ndim > 1 and y_pred.shape[meaning.axis] != 1 and is_whole(labels):
        return SparseCategoricalAccuracy()
    if meaning.masks and meaning.masks(-1):
        labels = np.where(labels == -1, 0, labels)
    return _binary_accuracy(kind, activation, labels)


def _binary_accuracy(kind: Targets, activation: str | None, labels: Array) -> Metric:
    signed = activation == "tanh" or (activation != "sigmoid" and labels.min() < 0)
    if signed and _only(labels, -1, 1):
        return BinaryAccuracy(threshold=0.0)
    if not _only(labels, 0, 1):
        raise ValueError(
            '"accuracy" needs class labels, but the targets are continuous. For regression, try '
            '"mae".'
        )
    if activation != "sigmoid" and kind is Targets.UNKNOWN:
        raise ValueError(
            '"accuracy" is ambiguous here: your own loss doesn\'t say whether the outputs are '
            "logits or probabilities. Use metrics.BinaryAccuracy(threshold=0.0) or threshold=0.5."
        )
    return BinaryAccuracy()


def is_one_hot(labels: Array, axis: int) -> bool:
    """Say whether each vector along an axis is all zeros but for a single one."""
    if labels.ndim == 1 or labels.shape[axis] == 1 or not _only(labels, 0, 1):
        return False
    return first_failure(labels, lambda block: block.sum(axis) == 1) is None


def _only(labels: Array, *values: int) -> bool:
    return first_failure(labels, lambda block: np.isin(block, values)) is None
