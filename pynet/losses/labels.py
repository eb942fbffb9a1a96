"""Which targets are valid, and which are void: left out of the loss and the metrics.

A target is void if it is the loss's `ignore_class`. So is one that is not valid, if its weight is 0
or if the user's own loss masks it. Any other that is not valid is an error.
The functions that take `xp` serve arrays with NumPy, and tensors with `ops`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pynet import ops
from pynet._typing import Array
from pynet.data.arrays import blocks_of_rows, first_failure
from pynet.ir.tensor import Tensor
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets

_MOST_MARKS = 8  # kinds of invalid label that a loss is asked about


def are_valid(xp: Any, y: Any, kind: Targets, classes: Any) -> Any:
    """Say for each element whether targets of this kind may have that value."""
    if kind is Targets.CLASS_NUMBERS:
        return (y >= 0) & (y < (math.inf if classes is None else classes)) & (y == xp.floor(y))
    if kind is Targets.SIGNS:
        return (abs(y) == 1) | (y == 0)
    if kind in (Targets.PROBABILITIES, Targets.YES_OR_NO):
        return (y > -1 if kind is Targets.PROBABILITIES else y >= -1) & (y < 2)
    return abs(y) < math.inf


def are_weightless(y: Any, weights: Any, axis: int = -1) -> Any:
    """Say which targets have a weight of 0, in a shape that broadcasts to theirs; or give None."""
    if weights is None:
        return None
    if weights.ndim == y.ndim + 1 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    if 1 < weights.ndim == y.ndim - 1 and -y.ndim <= axis < y.ndim:
        weights = weights[(*[slice(None)] * (axis % y.ndim), None)]
    pairs = zip(weights.shape, y.shape, strict=False)
    if weights.ndim > y.ndim or any(a not in (1, None, b) and b is not None for a, b in pairs):
        return None
    return weights[(..., *[None] * (y.ndim - weights.ndim))] == 0


def without_weightless(y: Tensor, weights: Tensor | None, meaning: Meaning) -> Tensor:
    """Return the targets with 0 for those that have no weight, and might not be valid."""
    weightless = are_weightless(y, weights, meaning.axis)
    if weightless is not None and meaning.demands is Targets.UNKNOWN:  # it may compare rows
        is_number = meaning.targets is Targets.CLASS_NUMBERS
        weightless &= ~(y >= 0) if is_number else ~ops.isfinite(y)
    return y if weightless is None else ops.where(weightless, 0, y)


def check_targets(
    y: Array,
    kinds: list[Targets],
    classes: int | None,
    meaning: Meaning,
    weights: Array | None = None,
    owner: str = "the predictions",
) -> None:
    """Raise for the first label that is neither void nor of all these kinds."""
    y, start = np.atleast_1d(y), 0
    weightless = are_weightless(y, weights, meaning.axis)
    if weightless is None and meaning.ignored is None and not meaning.masks:
        for kind in kinds:
            _check_labels(y, kind, classes, owner)
        return
    void = np.broadcast_to(False if weightless is None else weightless, y.shape)
    for block in blocks_of_rows(y):
        excused = void[start : start + len(block)] | (block == meaning.ignored)
        for kind in kinds:
            if meaning.masks:
                odd = np.unique(block[~are_valid(np, block, kind, classes) & (block == block)])
                marks = list(filter(meaning.masks, odd[:_MOST_MARKS].tolist()))
                excused = excused | (block != block) | np.isin(block, marks)
            filler = block.dtype.type(kind is Targets.SIGNS)
            _check_labels(np.where(excused, filler, block), kind, classes, owner, start)
        start += len(block)


def _check_labels(
    labels: Array, kind: Targets, classes: int | None, owner: str, first_row: int = 0
) -> None:
    if labels.size == 0 or kind in (Targets.UNKNOWN, Targets.VALUES, Targets.VECTORS):
        return
    low, high = float(labels.min()), float(labels.max())
    is_fine: Callable[[Array], Array] = lambda y: are_valid(np, y, kind, classes)  # noqa: E731
    if kind is Targets.SIGNS:
        negative = -1 if low < 0 else 0
        problem = f"is neither {negative} nor 1. Labels must be all 0 or 1, or all -1 or 1."
        is_fine = lambda y: (y == 1) | (y == negative)  # noqa: E731
    elif kind is Targets.CLASS_NUMBERS:
        last = math.inf if classes is None else classes - 1
        if labels.dtype.kind != "f" and 0 <= low <= high <= last:
            return
        problem = f"is not a whole number in 0..{last}, the range of {owner}."
        if last == 0:
            problem += " For two classes and one unit, use a binary loss."
        elif (low, high) == (1, last + 1):
            problem += " If the labels start at 1, subtract 1."
        elif low < 0 or high == 255:
            problem += " If it marks what to leave out, give it to the loss as ignore_class."
    elif are_valid(np, low, kind, classes) and are_valid(np, high, kind, classes):
        return
    elif kind is Targets.DISTRIBUTIONS:
        problem = "is not finite."
    else:
        problem = f"is outside [{-(kind is Targets.YES_OR_NO)}, 1], the range of these labels."
    if (found := first_failure(labels, is_fine)) is not None:
        raise ValueError(
            f"label {labels[found].item():.7g} at row {first_row + found[0]} {problem}"
        )
