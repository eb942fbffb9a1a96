"""Whether some predictions are probabilities or unbounded scores, as their layers have declared."""

from pynet.ir.tensor import Rearrangement, Tensor, unaliased
from pynet.ops.probability import activation_of
from pynet.ops.shaping import Reshape, Transpose
from pynet.ops.slicing import Concatenate

SQUASHES = "softmax", "sigmoid"


def in_range(x: Tensor, value_range: str | None) -> Tensor:
    """Return x, declared as from a "softmax" or "sigmoid", or "unbounded". None says nothing."""
    x.value_range = value_range
    return x


def range_of(x: Tensor) -> str | None:
    """Return what has been declared of x or of what it rearranges, or the squash that made it."""
    while x.value_range is None and isinstance(x.op, Rearrangement):
        if isinstance(x.op, Concatenate):
            first, *others = set(map(range_of, x.inputs))
            return None if others else first
        x = x.inputs[0]
    return x.value_range or next((name for name in SQUASHES if name == activation_of(x)), None)


def last_operation(y_pred: Tensor) -> Tensor:
    """Return the node that made the predictions' values, looking through rearrangements."""
    node = unaliased(y_pred)
    while isinstance(node.op, Reshape | Transpose):
        node = unaliased(node.inputs[0])
    return node


def before_activation(y_pred: Tensor) -> tuple[Tensor, int | None]:
    """Return the input of the last operation, rearranged as the predictions are.

    Also return where its last axis ends up, or None if that is merged or split.
    """
    steps, squashed = [unaliased(y_pred)], last_operation(y_pred)
    while steps[-1] is not squashed:
        steps.append(unaliased(steps[-1].inputs[0]))
    logits, axis = squashed.inputs[0], squashed.ndim - 1  # -1 once it is merged or split
    for step in reversed(steps[:-1]):
        if isinstance(step.op, Transpose):
            axis = step.op.axes.index(axis) if axis >= 0 else -1
        else:
            stays_last = axis == logits.ndim - 1 and step.shape[-1:] == logits.shape[-1:]
            axis = step.ndim - 1 if stays_last else -1
        logits = step.op(logits, *step.inputs[1:])
    return logits, axis if axis >= 0 else None
