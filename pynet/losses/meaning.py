"""The one description of a loss, from which metrics, label checks and `predict_classes` follow."""

from collections.abc import Callable
from typing import NamedTuple

from pynet import ops
from pynet.ir.tensor import Tensor, in_order
from pynet.losses.targets import Targets
from pynet.ops.elementwise import Cast
from pynet.ops.ranges import SQUASHES, range_of
from pynet.ops.shaping import Reshape, Size
from pynet.ops.slicing import Slice


class Meaning(NamedTuple):
    """What a loss or metric takes its targets and predictions to be."""

    targets: Targets = Targets.UNKNOWN
    takes_scores: bool = False
    """Whether the predictions are logits or margins, and not probabilities."""
    axis: int = -1
    """The axis of the classes."""
    may_mask: bool = False
    """Whether the user's own code reads the targets too, so that any value could be legal."""
    masks: Callable[[float], bool] | None = None
    """If that code tests them, a function that says whether it leaves out some label."""
    ignored: int | None = None
    """The class whose samples are left out."""
    is_bounded: bool = False
    """Whether distributions must be of probabilities, without a factor."""

    @property
    def demands(self) -> Targets:
        """The kind that every target must be of."""
        return Targets.UNKNOWN if self.may_mask else self.targets

    @property
    def kinds(self) -> list[Targets]:
        """All the kinds that they must be of."""
        if self.masks and self.targets is Targets.CLASS_NUMBERS:  # its kernel won't check them
            return [self.targets]
        if self.demands is Targets.UNKNOWN:
            return []
        return [self.targets, Targets.PROBABILITIES] if self.is_bounded else [self.targets]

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


class Comparison(NamedTuple):
    """What a built-in function notes in a trace: its meaning, its arguments and its result."""

    meaning: Meaning
    y_true: Tensor
    y_pred: Tensor
    result: Tensor


def meaning_of(
    values: Tensor,
    y_true: Tensor,
    y_pred: Tensor,
    noted: list[Comparison],
    probe: Callable[[float], bool],
) -> Meaning:
    """Return the meaning of the built-in loss to which a user's has handed both arguments."""
    direct = {
        c.result: c
        for c in noted
        if is_same_but_for_shape(c.y_true, y_true) and is_same_but_for_shape(c.y_pred, y_pred)
    }
    ends = {y_true, y_pred, *direct}
    nodes = in_order([values], lambda x: () if x in ends or isinstance(x.op, Size) else x.inputs)
    found = {direct[node].meaning for node in nodes if node in direct}
    found = {meaning for meaning in found if meaning.targets.are_labels} or found
    masks = probe if _tests_targets(nodes, y_true, ends) else None
    if len(found) != 1:
        return Meaning(masks=masks)
    return found.pop()._replace(may_mask=any(node is y_true for node in nodes), masks=masks)


def _tests_targets(nodes: list[Tensor], y_true: Tensor, ends: set[Tensor]) -> bool:
    """Say whether there is a comparison that depends on the targets, and not on the predictions."""
    of_targets, others = {y_true}, ends - {y_true}
    for node in nodes:
        if node in ends or isinstance(node.op, Size):
            continue
        if not others.isdisjoint(node.inputs):
            others.add(node)
        elif not of_targets.isdisjoint(node.inputs):
            of_targets.add(node)
    return any(x.dtype == "bool" for x in of_targets)


def is_same_but_for_shape(x: Tensor, original: Tensor) -> bool:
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
