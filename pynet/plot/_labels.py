"""Reads class labels in the many forms that data sets and classifiers give them."""

from typing import Any

import numpy as np

from pynet._typing import Array, TensorLike
from pynet.data.arrays import is_whole
from pynet.ir.numeric import refuse_stream
from pynet.ir.tables import to_numpy


def labels_of(y: TensorLike, rows: int, what: str, known: Array | None = None) -> Array:
    """Return a label for each row, given labels, one-hot rows or rows of scores.

    If there is a column for each of the sorted `known` labels, the columns stand for those.
    """
    refuse_stream(y, what)
    labels = to_numpy(y)
    if labels.ndim not in (1, 2) or len(labels) != rows or 0 in labels.shape[1:]:
        raise ValueError(f"{what} has shape {labels.shape}, but there are {rows} rows")
    if labels.dtype == object:
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "c":
        raise TypeError(f"{what} holds complex numbers, which are no labels")
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise ValueError(f"{what} has NaN in row {np.argwhere(np.isnan(labels))[0, 0]}")
    if labels.size == rows:
        return labels.ravel()
    best: Array = labels.argmax(1)
    return known[best] if known is not None and len(known) == labels.shape[1] else best


def are_scores(answers: Array, known: Array) -> bool:
    """Say whether a classifier's answers measure something, and don't name classes."""
    return answers.dtype.kind == "f" and not is_whole(answers) and not np.isin(answers, known).all()


def respelt(predicted: Array, known: Array) -> Array:
    """Turn class numbers into the known labels, where those are text or signs."""
    if predicted.dtype.kind not in "biu" or not len(known):
        return predicted
    is_text = known.dtype.kind not in "biuf"
    if is_text or (np.array_equal(known, (-1, 1)) and predicted.min() >= 0):
        numbers = predicted.astype(int)
        return known[numbers] if 0 <= numbers.min() <= numbers.max() < len(known) else predicted
    return predicted


def all_classes(true: Array, predicted: Array) -> Array:
    """Return the sorted labels that occur on either side."""
    if (true.dtype.kind in "biuf") != (predicted.dtype.kind in "biuf"):
        raise ValueError(
            f"the labels are {np.unique(true).tolist()}, but the predictions are "
            f"{np.unique(predicted).tolist()}: one is text and the other is not"
        )
    return np.union1d(true, predicted)


def name_of(label: Any) -> str:
    """Return a label as text, with 1.0 as "1"."""
    return str(int(label) if isinstance(label, np.floating) and label.is_integer() else label)
