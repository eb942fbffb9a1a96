"""Works out what "accuracy" means, and where the boundary between two classes lies."""

import numpy as np

from pynet import losses, metrics
from pynet._typing import Array
from pynet.data.arrays import first_failure
from pynet.graph.tensor import Tensor
from pynet.losses.classification import last_operation
from pynet.losses.targets import Targets


def scores_are_logits(loss: losses.Loss | None) -> bool:
    """Say whether a loss separates two classes at a score of zero."""
    if loss is None:
        return False
    from_logits = loss.targets is Targets.PROBABILITIES and getattr(loss, "from_logits", False)
    return from_logits or loss.targets is Targets.SIGNS


def is_one_hot(labels: Array) -> bool:
    """Say whether each vector along the last axis has a single 1 among zeros."""
    return (
        labels.ndim > 1
        and labels.shape[-1] > 1
        and _only(labels, 0, 1)
        and (first_failure(labels, lambda block: block.sum(-1) == 1) is None)
    )


def _only(labels: Array, *values: int) -> bool:
    return first_failure(labels, lambda block: np.isin(block, values)) is None


def choose_accuracy(loss: losses.Loss | None, y_pred: Tensor, labels: Array) -> metrics.Metric:
    """Return the accuracy that the loss implies or, failing that, the activation and the labels."""
    kind = Targets.UNKNOWN if loss is None else loss.targets
    if kind is Targets.CLASS_NUMBERS:
        return metrics.SparseCategoricalAccuracy()
    activation = last_operation(y_pred).op.label
    one_of_many = activation == "softmax" or (
        kind is not Targets.PROBABILITIES and is_one_hot(labels)
    )
    if kind is Targets.DISTRIBUTIONS or (one_of_many and labels.shape[1:] == y_pred.shape[1:]):
        return metrics.CategoricalAccuracy()
    if kind in (Targets.PROBABILITIES, Targets.SIGNS):
        return metrics.BinaryAccuracy()

    if first_failure(labels, lambda block: block == np.floor(block.astype(float))) is None:
        if y_pred.shape[-1] != 1 and y_pred.ndim > 1 and labels.shape[1:] != y_pred.shape[1:]:
            return metrics.SparseCategoricalAccuracy()
        if activation != "sigmoid" and labels.min() < 0 and _only(labels, -1, 1):
            return metrics.BinaryAccuracy(threshold=0.0)
        if _only(labels, 0, 1):
            if activation == "sigmoid" or kind is Targets.VALUES:
                return metrics.BinaryAccuracy()
            raise ValueError(
                '"accuracy" is ambiguous here: your own loss doesn\'t say whether the outputs are '
                "logits or probabilities. Use metrics.BinaryAccuracy(threshold=0.0) or threshold=0.5."
            )
    raise ValueError(
        '"accuracy" needs class labels, but the targets are continuous. For regression, try "mae".'
    )
