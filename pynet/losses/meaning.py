"""The one description of a loss, from which metrics, label checks and `predict_classes` follow."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from pynet import ops
from pynet._typing import Shape
from pynet.graph import dtypes, tracing
from pynet.graph.leaves import placeholder
from pynet.graph.tensor import Tensor, in_order
from pynet.losses.outputs import SQUASHES, range_of
from pynet.losses.targets import Targets
from pynet.ops.elementwise import Cast
from pynet.ops.shaping import Reshape, Size
from pynet.ops.slicing import Slice
from pynet.random import SeedGenerator


class Meaning(NamedTuple):
    """What a loss or metric takes its targets and predictions to be."""

    targets: Targets = Targets.UNKNOWN
    takes_scores: bool = False
    """Whether the predictions are logits or margins, and not probabilities."""
    axis: int = -1
    """The axis of the classes."""
    may_mask: bool = False
    """Whether the user's own code reads the targets too, so that any value could be legal."""

    @property
    def demands(self) -> Targets:
        """The kind that every target must be of."""
        return Targets.UNKNOWN if self.may_mask else self.targets

    @property
    def takes_probabilities(self) -> bool:
        """Whether the predictions must be the probabilities of classes."""
        return self.targets.are_labels and not self.takes_scores

    def probabilities(self, y_pred: Tensor) -> Tensor:
        """Return the probabilities that the predictions stand for."""
        if not self.takes_scores:
            return y_pred
        if self.targets not in (Targets.CLASS_NUMBERS, Targets.DISTRIBUTIONS):
            return ops.sigmoid(y_pred)
        return y_pred if range_of(y_pred) in SQUASHES else ops.softmax(y_pred, self.axis)


class _Comparison(NamedTuple):
    meaning: Meaning
    y_true: Tensor
    y_pred: Tensor
    result: Tensor


_comparisons: ContextVar[list[_Comparison] | None] = ContextVar("comparisons", default=None)


def note_comparison(meaning: Meaning, y_true: Tensor, y_pred: Tensor, result: Tensor) -> None:
    """Tell any `discover` that is under way of a call to a built-in function."""
    if (comparisons := _comparisons.get()) is not None:
        comparisons.append(_Comparison(meaning, y_true, y_pred, result))


def discover(function: Callable[[Tensor, Tensor], Any], true: Shape, predicted: Tensor) -> Meaning:
    """Return the meaning of the built-in loss to which a user's function hands both arguments."""
    dtype = dtypes.float_for(predicted.dtype)
    y_true, y_pred = placeholder(true, dtype), placeholder(predicted.shape, dtype)
    calls: list[_Comparison] = []
    token, nodes = _comparisons.set(calls), []
    try:
        with (
            tracing.Trace(generator=SeedGenerator(0)),
            contextlib.suppress(ValueError, TypeError, IndexError),
        ):
            nodes = [function(y_true, y_pred)]  # the step will report its errors
    finally:
        _comparisons.reset(token)
    direct = {
        c.result: c for c in calls if _is_same(c.y_true, y_true) and _is_same(c.y_pred, y_pred)
    }
    nodes = in_order(nodes, lambda x: () if x in direct or isinstance(x.op, Size) else x.inputs)
    found = {direct[node].meaning for node in nodes if node in direct}
    found = {meaning for meaning in found if meaning.targets.are_labels} or found
    if len(found) != 1:
        return Meaning()
    return found.pop()._replace(may_mask=any(node is y_true for node in nodes))


def _is_same(x: Tensor, original: Tensor) -> bool:
    """Say whether x differs from the original only in its type and in axes of size 1."""
    while x is not original:
        if not isinstance(x.op, Cast | Reshape | Slice) or _extent(x) != _extent(original):
            return False
        if isinstance(x.op, Slice) and any(step not in (None, 1) for *_, step in x.op.cuts):
            return False
        x = x.inputs[0]
    return True


def _extent(x: Tensor) -> list[int | None]:
    return [size for size in x.shape if size != 1]
