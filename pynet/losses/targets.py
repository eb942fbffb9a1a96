"""What the targets of a loss or metric mean, how they meet predictions, and their checks."""

from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

import numpy as np

from pynet._typing import Array, Shape
from pynet.data.arrays import first_failure
from pynet.ir import tracing
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Tensor, in_order
from pynet.ops.elementwise import Map
from pynet.ops.shaping import Size, reshape

_Result = TypeVar("_Result")
_ROUNDING = 1e-6  # soft labels that were mixed or resized can end up just above 1


class Targets(Enum):
    """The kinds of target."""

    UNKNOWN = auto()
    """Whatever a user's own function takes."""
    VALUES = auto()
    CLASS_NUMBERS = auto()
    DISTRIBUTIONS = auto()
    """One-hot vectors, or soft ones."""
    PROBABILITIES = auto()
    """0 or 1, or soft labels between them."""
    SIGNS = auto()
    """-1 or 1, where 0 also means -1."""
    YES_OR_NO = auto()
    """Labels of either of the last two kinds, for a metric: those above ½ mean yes."""

    @property
    def are_labels(self) -> bool:
        """Whether such targets name classes."""
        return self not in (Targets.UNKNOWN, Targets.VALUES)


def align(y_true: Tensor, y_pred: Tensor, kind: Targets) -> tuple[Tensor, Tensor]:
    """Add or drop a last axis of size 1 so that the shapes agree. Rows are never broadcast."""
    if not y_pred.shape and kind in (Targets.CLASS_NUMBERS, Targets.DISTRIBUTIONS):
        raise ValueError("the predictions need an axis of classes, but are a single number")
    if y_pred.ndim == 1 and y_pred.has_rows and kind is not Targets.CLASS_NUMBERS:
        y_pred = y_pred[:, None]  # so that a mean over the last axis is not one over the rows
    wanted = y_pred.shape[:-1] if kind is Targets.CLASS_NUMBERS else y_pred.shape
    given = y_true.shape
    if y_true.ndim == len(wanted) + 1 and given[-1] == 1:
        y_true = y_true[..., 0]
    elif y_true.ndim == len(wanted) - 1 and wanted[-1] == 1:
        y_true = y_true[..., None]
    if kind is not Targets.UNKNOWN and merge_shapes(y_true.shape, wanted) is None:
        raise ValueError(
            f"targets of shape {given} don't suit predictions of shape {y_pred.shape}."
            + _advice(given, y_pred.shape, kind)
        )
    return y_true, y_pred


def call_aligned(
    function: Callable[[Tensor, Tensor], _Result], y_true: Tensor, y_pred: Tensor
) -> _Result:
    """Call a user's function with aligned shapes or, if it cannot take those, with the given ones.

    The function must raise where it would broadcast rows; see `check_rows_stay_apart`.
    """
    if y_true.ndim != y_pred.ndim and y_true.shape[:1] == y_pred.shape[:1] != (None,):
        y_true, y_pred = (tracing.effect(_with_rows, y) for y in (y_true, y_pred))
    true, predicted = align(y_true, y_pred, Targets.UNKNOWN)
    if true is y_true and predicted is y_pred:
        return function(y_true, y_pred)
    trace = tracing.current() or tracing.Trace()
    effects = dict(trace.updates), dict(trace.increments), list(trace.losses)
    try:
        return function(true, predicted)
    except (ValueError, TypeError, IndexError) as first:
        trace.updates, trace.increments, trace.losses = effects
        try:
            return function(y_true, y_pred)
        except (ValueError, TypeError, IndexError):
            raise first from None


def _with_rows(x: Tensor) -> Tensor:
    """Hide the length of the first axis, which marks it as the rows, as in a model."""
    sizes = [Size(axis)(x) if not axis or not size else size for axis, size in enumerate(x.shape)]
    return reshape(x, sizes)


def _advice(given: Shape, predicted: Shape, kind: Targets) -> str:
    if kind is Targets.CLASS_NUMBERS and merge_shapes(given, predicted):
        return ' For one-hot targets, use "categorical_crossentropy".'
    if kind in (Targets.DISTRIBUTIONS, Targets.PROBABILITIES) and len(given) < len(predicted):
        return ' For class numbers, use "sparse_categorical_crossentropy".'
    return ""


def check_rows_stay_apart(result: Tensor, y_true: Tensor, y_pred: Tensor) -> None:
    """Refuse a user's function that broadcasts the rows of one argument across the other's."""
    origins = {y_true: frozenset({"true"}), y_pred: frozenset({"pred"})}
    for node in in_order([result], lambda x: () if x is y_true or x is y_pred else x.inputs):
        if node in origins:
            continue
        sources = () if isinstance(node.op, Size) else node.inputs
        origins[node] = frozenset().union(*(origins[x] for x in sources))
        batched = [x for x in node.inputs if x.has_rows] if isinstance(node.op, Map) else []
        batched = [x for x in batched if origins[x]]
        if len({x.ndim for x in batched}) > 1 and len({origins[x] for x in batched}) > 1:
            shapes = " and ".join(str(x.shape) for x in batched)
            raise ValueError(
                f"shapes {shapes} meet in {node.op.label!r}, which would pair every row with "
                "every other. Give both the same number of axes, as with x[:, None] or x[:, 0]."
            )


def check_labels(
    labels: Array, kind: Targets, classes: int | None, owner: str = "the predictions"
) -> None:
    """Raise for the first label that this kind of target doesn't allow."""
    if not kind.are_labels or labels.size == 0:
        return
    labels = np.atleast_1d(labels)
    low, high = float(labels.min()), float(labels.max())
    if kind is Targets.CLASS_NUMBERS:
        last = np.inf if classes is None else classes - 1
        if labels.dtype.kind == "f" or low < 0 or high > last:
            problem = f"is not a whole number in 0..{last}, the range of {owner}."
            if last == 0:
                problem += " For two classes and one unit, use a binary loss."
            elif (low, high) == (1, last + 1):
                problem += " If the labels start at 1, subtract 1."
            _require(labels, lambda y: (y >= 0) & (y <= last) & (y == np.floor(y)), problem)
    elif kind is Targets.SIGNS:
        negative = -1 if low < 0 else 0
        problem = f"is neither {negative} nor 1. Labels must be all 0 or 1, or all -1 or 1."
        _require(labels, lambda y: (y == 1) | (y == negative), problem)
    else:
        least = -1 if kind is Targets.YES_OR_NO else 0
        most = 1 + _ROUNDING
        if not least <= low <= high <= most:
            problem = f"is outside [{least}, 1], the range of these labels."
            _require(labels, lambda y: (y >= least) & (y <= most), problem)


def _require(labels: Array, is_fine: Callable[[Array], Array], problem: str) -> None:
    if (found := first_failure(labels, is_fine)) is not None:
        raise ValueError(f"label {labels[found].item():.7g} at row {found[0]} {problem}")
