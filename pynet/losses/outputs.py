"""What the graph behind some predictions says about their range."""

from pynet.graph.connections import source
from pynet.graph.leaves import Variable, scalar_value
from pynet.graph.tensor import Placeholder, Tensor, in_order
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.elementwise import Cast
from pynet.ops.linear import Dense
from pynet.ops.normalization import Standardized
from pynet.ops.pooling import Pool
from pynet.ops.reduction import Reduce
from pynet.ops.sampling import Random
from pynet.ops.shaping import Broadcast, Reshape, Size, Transpose
from pynet.ops.slicing import Concatenate, Slice, Unslice

SQUASHES = "softmax", "sigmoid"


def last_operation(y_pred: Tensor) -> Tensor:
    """Return the node that made the predictions' values, looking through rearrangements."""
    node = source(y_pred)
    while isinstance(node.op, Reshape | Transpose):
        node = source(node.inputs[0])
    return node


def before_activation(y_pred: Tensor) -> tuple[Tensor, int | None]:
    """Return the input of the last operation, rearranged as the predictions are.

    Also return where its last axis ends up, or None if that is merged or split.
    """
    steps, squashed = [source(y_pred)], last_operation(y_pred)
    while steps[-1] is not squashed:
        steps.append(source(steps[-1].inputs[0]))
    logits, axis = squashed.inputs[0], squashed.ndim - 1  # -1 once it is merged or split
    for step in reversed(steps[:-1]):
        if isinstance(step.op, Transpose):
            axis = step.op.axes.index(axis) if axis >= 0 else -1
        else:
            stays_last = axis == logits.ndim - 1 and step.shape[-1:] == logits.shape[-1:]
            axis = step.ndim - 1 if stays_last else -1
        logits = step.op(logits, *step.inputs[1:])
    return logits, axis if axis >= 0 else None


def range_of(y_pred: Tensor) -> str | None:
    """Return "softmax", "sigmoid" or "unbounded", or None if the graph doesn't tell.

    Pooling and noise keep the answer, so it is the same in training and in inference.
    """
    if (activation := last_operation(y_pred).op.label) in SQUASHES:
        return activation
    return _Ranges(y_pred).ranges.get(y_pred)


class _Ranges:
    """The range of each node of a graph that depends on the data."""

    def __init__(self, root: Tensor) -> None:
        self.ranges: dict[Tensor, str | None] = {}
        self._noise: set[Tensor] = set()
        for node in in_order([root], lambda x: () if isinstance(x.op, Size) else x.inputs):
            if isinstance(node.op, Size):
                continue
            if isinstance(node.op, Placeholder):
                self.ranges[node] = None
            elif data := [x for x in node.inputs if x in self.ranges]:
                self.ranges[node] = self._find(node, data)
            elif isinstance(node.op, Random) or not self._noise.isdisjoint(node.inputs):
                self._noise.add(node)

    def _find(self, node: Tensor, data: list[Tensor]) -> str | None:
        op, found = node.op, {self.ranges[x] for x in data}
        common = found.pop() if len(found) == 1 else None
        if op.label in SQUASHES:
            return op.label
        if isinstance(op, Standardized) or _shifts_by_weight(node):
            return "unbounded"
        if isinstance(op, Dense | Conv | ConvInputGradient):
            weighs = isinstance(last_operation(node.inputs[1]), Variable)
            return "unbounded" if weighs and common != "softmax" else None  # else a mixture
        if isinstance(op, Reshape | Transpose | Slice | Unslice | Concatenate | Broadcast | Cast):
            return common
        if isinstance(op, Pool) or op.label in ("max", "LayerOutput", "StandIn"):
            return common
        if (clean := self._before_noise_or_mean(node, data)) is not None:
            return self.ranges.get(clean)
        scales = op.label in ("multiply", "divide", "subtract") and len(data) == 1
        is_linear = op.label in ("add", "sum") or (scales and _is_numerator(data[0], node))
        return common if is_linear and common == "unbounded" else None

    def _before_noise_or_mean(self, node: Tensor, data: list[Tensor]) -> Tensor | None:
        """Return what a node only averages or perturbs, or None if it does something else."""
        label, x = node.op.label, data[0]
        if len(data) > 1:
            return None
        if label in ("add", "multiply") and not self._noise.isdisjoint(node.inputs):
            return x
        if label == "where" and node.inputs[0] in self._noise:  # dropout, of x times a number
            rescaled = x.op.label == "multiply" and scalar_value(x.inputs[1]) is not None
            return x.inputs[0] if rescaled else x
        total = last_operation(x)
        if label == "divide" and isinstance(total.op, Reduce) and _is_numerator(x, node):
            return total.inputs[0] if total.op.kind == "sum" else None
        return None


def _is_numerator(x: Tensor, node: Tensor) -> bool:
    return node.op.label != "divide" or x is node.inputs[0]


def _shifts_by_weight(node: Tensor) -> bool:
    """Say whether a node adds a learned bias, or takes away a stored mean."""
    if node.op.label not in ("add", "subtract"):
        return False
    shift = last_operation(node.inputs[1])
    if not isinstance(shift, Variable) or not shift.shape:
        return False
    return node.op.label == "subtract" or not shift.never_trains
