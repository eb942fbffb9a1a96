"""What the targets of a loss or metric mean, and how they meet predictions."""

from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

from pynet._typing import Shape
from pynet.ir import tracing
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Tensor, in_order
from pynet.ops.elementwise import Map
from pynet.ops.shaping import Size, reshape

_Result = TypeVar("_Result")


class Targets(Enum):
    """The kinds of target."""

    UNKNOWN = auto()
    """Whatever a user's own function takes."""
    VALUES = auto()
    VECTORS = auto()
    """Values whose elements mean nothing on their own."""
    CLASS_NUMBERS = auto()
    DISTRIBUTIONS = auto()
    """One-hot vectors or soft ones, times any factor. Zeros say nothing of their sample."""
    PROBABILITIES = auto()
    """0 or 1, or soft labels, which noise or scaling may have taken a little further."""
    SIGNS = auto()
    """-1 or 1, where 0 also means -1."""
    YES_OR_NO = auto()
    """Labels of either of the last two kinds, for a metric: those above ½ mean yes."""

    @property
    def are_labels(self) -> bool:
        """Whether such targets name classes."""
        return self not in (Targets.UNKNOWN, Targets.VALUES, Targets.VECTORS)


def align(y_true: Tensor, y_pred: Tensor, kind: Targets) -> tuple[Tensor, Tensor]:
    """Add or drop a last axis of size 1 so that the shapes agree. Rows are never broadcast."""
    if not y_pred.shape and kind in (Targets.CLASS_NUMBERS, Targets.DISTRIBUTIONS):
        raise ValueError("the predictions need an axis of classes, but are a single number")
    is_flat = y_pred.ndim == 1 and y_pred.has_rows and kind is not Targets.CLASS_NUMBERS
    if is_flat and not (y_true.ndim == 1 and kind in (Targets.VECTORS, Targets.DISTRIBUTIONS)):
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

    Two vectors are the other way round, since a function may well work along the batch.
    The function must raise where it would broadcast rows; see `check_rows_stay_apart`.
    """
    if y_true.ndim != y_pred.ndim and y_true.shape[:1] == y_pred.shape[:1] != (None,):
        y_true, y_pred = (tracing.effect(_with_rows, y) for y in (y_true, y_pred))
    true, predicted = align(y_true, y_pred, Targets.UNKNOWN)
    if true is y_true and predicted is y_pred:
        return function(y_true, y_pred)
    pairs = [(true, predicted), (y_true, y_pred)]
    preferred, other = pairs[::-1] if y_true.ndim == y_pred.ndim else pairs
    trace = tracing.current() or tracing.Trace()
    effects = (
        dict(trace.updates),
        dict(trace.increments),
        list(trace.losses),
        list(trace.latest_losses),
    )
    try:
        return function(*preferred)
    except (ValueError, TypeError, IndexError) as first:
        trace.updates, trace.increments, trace.losses, trace.latest_losses = effects
        try:
            return function(*other)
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
        # A matrix of rows against rows, such as one of risk sets, is meant to meet a vector.
        widest = max(batched, key=lambda x: x.ndim, default=node)
        pairs_rows = any(widest.shape[-x.ndim] is not None for x in batched)
        if pairs_rows and len({origins[x] for x in batched}) > 1:
            shapes = " and ".join(str(x.shape) for x in batched)
            raise ValueError(
                f"shapes {shapes} meet in {node.op.label!r}, which would pair every row with "
                "every other. Give both the same number of axes, as with x[:, None] or x[:, 0]."
            )
