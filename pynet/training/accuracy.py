"""Works out what "accuracy" means, and where the boundary between two classes lies."""

import numpy as np

from pynet import losses, metrics
from pynet._typing import Array
from pynet.data.arrays import first_failure, is_whole
from pynet.graph.tensor import Tensor
from pynet.losses.classification import last_operation
from pynet.losses.targets import Targets


def scores_are_logits(loss: losses.Loss | None) -> bool:
    """Say whether a loss separates two classes at a score of zero."""
    if loss is None:
        return False
    from_logits = loss.targets is Targets.PROBABILITIES and getattr(loss, "from_logits", False)
    return from_logits or loss.targets is Targets.SIGNS


def activation_of(y_pred: Tensor) -> str:
    """Return the name of the operation that made the predictions, such as "softmax"."""
    return last_operation(y_pred).op.label


def choose_accuracy(loss: losses.Loss | None, y_pred: Tensor, labels: Array) -> metrics.Metric:
    """Return the accuracy that the loss implies or, failing that, the activation and the labels."""
    kind = Targets.UNKNOWN if loss is None else loss.targets
    if kind is Targets.CLASS_NUMBERS:
        return metrics.SparseCategoricalAccuracy()
    if kind is Targets.DISTRIBUTIONS:
        return metrics.CategoricalAccuracy()
    activation, alike = activation_of(y_pred), labels.shape[1:] == y_pred.shape[1:]
    if alike and activation == "softmax":
        return metrics.CategoricalAccuracy()
    if alike and kind is not Targets.PROBABILITIES and _is_one_hot(labels):
        return metrics.CategoricalAccuracy()
    if kind in (Targets.PROBABILITIES, Targets.SIGNS):
        return metrics.BinaryAccuracy()
    if not alike and y_pred.ndim > 1 and y_pred.shape[-1] != 1 and is_whole(labels):
        return metrics.SparseCategoricalAccuracy()
    return _binary_accuracy(kind, activation, labels)


def _binary_accuracy(kind: Targets, activation: str, labels: Array) -> metrics.Metric:
    signed = activation == "tanh" or (activation != "sigmoid" and labels.min() < 0)
    if signed and _only(labels, -1, 1):
        return metrics.BinaryAccuracy(threshold=0.0)
    if not _only(labels, 0, 1):
        raise ValueError(
            '"accuracy" needs class labels, but the targets are continuous. For regression, try '
            '"mae".'
        )
    if activation != "sigmoid" and kind is not Targets.VALUES:
        raise ValueError(
            '"accuracy" is ambiguous here: your own loss doesn\'t say whether the outputs are '
            "logits or probabilities. Use metrics.BinaryAccuracy(threshold=0.0) or threshold=0.5."
        )
    return metrics.BinaryAccuracy()


def _is_one_hot(labels: Array) -> bool:
    if labels.ndim == 1 or labels.shape[-1] == 1 or not _only(labels, 0, 1):
        return False
    return first_failure(labels, lambda block: block.sum(-1) == 1) is None


def _only(labels: Array, *values: int) -> bool:
    return first_failure(labels, lambda block: np.isin(block, values)) is None
