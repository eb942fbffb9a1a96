"""How often predictions name the right class."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pynet import config, ops
from pynet._typing import TensorLike
from pynet.ir.tensor import Tensor
from pynet.losses.base import compares, declared_meaning
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets
from pynet.metrics.base import MeanOfSamples

__all__ = [
    "Accuracy", "BinaryAccuracy", "CategoricalAccuracy", "SparseCategoricalAccuracy",
    "SparseTopKCategoricalAccuracy", "TopKCategoricalAccuracy", "binary_accuracy",
    "categorical_accuracy", "sparse_categorical_accuracy", "sparse_top_k_categorical_accuracy",
    "top_k_categorical_accuracy",
]  # fmt: skip


@compares(Targets.YES_OR_NO)
def binary_accuracy(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Tensor:
    """Return the fraction of predictions that exceed the threshold just when the label is yes."""
    return ops.mean(ops.cast((y_pred > threshold) == (y_true > 0.5), y_pred.dtype), -1)


@compares(Targets.CLASS_NUMBERS, takes_scores=True)
def sparse_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return 1 where the largest prediction is at the class number, and 0 elsewhere."""
    if y_pred.shape[-1] == 1:
        raise ValueError('the largest of one unit is always the same. Use "binary_accuracy".')
    return ops.cast(ops.argmax(y_pred, -1) == y_true, y_pred.dtype)


@compares(Targets.DISTRIBUTIONS, takes_scores=True)
def categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return 1 where the largest prediction is at the largest target, and 0 elsewhere."""
    return sparse_categorical_accuracy(ops.argmax(y_true, -1), y_pred)


@compares(Targets.CLASS_NUMBERS, takes_scores=True)
def sparse_top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Tensor:
    """Return 1 where the true class is among the k best, and 0 elsewhere.

    In a tie for the last places, it is the chance of getting one.
    """
    if y_pred.shape[-1] == 1:
        raise ValueError('one unit is always among the best. Use "binary_accuracy".')
    is_true = y_true[..., None] == np.arange(y_pred.shape[-1])
    own = ops.sum(ops.where(is_true, y_pred, 0), -1, keepdims=True)
    above, tied = (ops.sum(ops.cast(x, y_pred.dtype), -1) for x in (y_pred > own, y_pred == own))
    return ops.clip(ops.divide_no_nan(k - above, tied), 0, 1)


@compares(Targets.DISTRIBUTIONS, takes_scores=True)
def top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Tensor:
    """Return `sparse_top_k_categorical_accuracy` for one-hot targets."""
    return sparse_top_k_categorical_accuracy(ops.argmax(y_true, -1), y_pred, k)


@compares(Targets.VALUES)
def _equality(y_true: Tensor, y_pred: Tensor) -> Tensor:
    return y_true == y_pred


class Accuracy(MeanOfSamples):
    """How often predicted labels equal the true ones. In `compile`, the same as "accuracy"."""

    targets = Targets.VALUES
    _measure = staticmethod(_equality)


class BinaryAccuracy(MeanOfSamples):
    """How often a yes-or-no prediction is right. A threshold between 0 and 1 is a probability."""

    targets = Targets.YES_OR_NO

    def __init__(self, name: str | None = None, dtype: Any = None, threshold: float = 0.5) -> None:
        super().__init__(name, dtype)
        self.threshold = threshold

    @property
    def meaning(self) -> Meaning:
        return declared_meaning(binary_accuracy, threshold=self.threshold)

    def _measure(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return binary_accuracy(y_true, y_pred, self.threshold)


class CategoricalAccuracy(MeanOfSamples):
    """How often the largest prediction is at the one-hot target."""

    targets = Targets.DISTRIBUTIONS
    _measure = staticmethod(categorical_accuracy)


class SparseCategoricalAccuracy(MeanOfSamples):
    """How often the largest prediction is at the class number."""

    targets = Targets.CLASS_NUMBERS
    _measure = staticmethod(sparse_categorical_accuracy)


class TopKCategoricalAccuracy(MeanOfSamples):
    """How often the one-hot target is among the k largest predictions."""

    targets = Targets.DISTRIBUTIONS

    def __init__(self, k: int = 5, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.k = config.check_count("k", k)

    def _measure(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return top_k_categorical_accuracy(y_true, y_pred, self.k)


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """How often the class number is among the k largest predictions."""

    targets = Targets.CLASS_NUMBERS
    _unsupported: ClassVar[Mapping[str, Any]] = {"from_sorted_ids": False}

    def _measure(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return sparse_top_k_categorical_accuracy(y_true, y_pred, self.k)
