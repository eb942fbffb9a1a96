"""Softmax, and its cross-entropy computed from the logits."""

from __future__ import annotations

from pynet import ops
from pynet._typing import Shape, TensorLike, override
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Primitive, Tensor
from pynet.ops.elementwise import as_float
from pynet.ops.shaping import merge_shapes


def _through_softmax(probabilities: Tensor, upstream: Tensor) -> Tensor:
    return probabilities * (upstream - ops.sum(upstream * probabilities, -1, keepdims=True))


class Softmax(Primitive):
    """Softmax along the last axis, or its logarithm."""

    log: bool = False

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        if self.log:
            return upstream - ops.exp(node) * ops.sum(upstream, -1, keepdims=True)
        return _through_softmax(node, upstream)

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return node.ndim > 1

    @property
    @override
    def label(self) -> str:
        return "log_softmax" if self.log else "softmax"


class SoftmaxCrossEntropy(Primitive):
    """(logits, labels) → -log softmax(logits)[label]. Labels have the type of the logits."""

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        logits, labels = inputs
        shape = merge_shapes(logits.shape[:-1], labels.shape)
        if shape is None or not logits.shape or logits.shape[-1] == 0:
            raise ValueError(
                f"cross-entropy: labels of shape {labels.shape} don't suit predictions of shape "
                f"{logits.shape}, which need one class number for each prediction"
            )
        return shape, logits.dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor | None:
        if index == 1:
            return None
        return ops.expand_dims(upstream, -1) * Residual()(node, node.inputs[0])

    @override
    def complaint(self, node: Tensor, value: float) -> str:
        last = (node.inputs[0].shape[-1] or 0) - 1
        return f"cross-entropy: label {value:g} is not a whole number in 0..{last}"


class Residual(Primitive):
    """(cross-entropy, logits) → softmax(logits) - one_hot(labels), which the same kernel finds."""

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return inputs[1].shape, inputs[1].dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor | None:
        return _through_softmax(softmax(node.inputs[1]), upstream) if index == 1 else None


def _along(op: Softmax, x: TensorLike, axis: int) -> Tensor:
    logits = as_float(x)
    return ops.moveaxis(op(ops.moveaxis(logits, axis, -1)), -1, axis)


@eager(by_rows=True)
def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """Return exp(x) scaled to sum to 1 along an axis."""
    return _along(Softmax(), x, axis)


@eager(by_rows=True)
def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """Return log(softmax(x)) without underflow."""
    return _along(Softmax(log=True), x, axis)


@eager(2)
def softmax_cross_entropy(labels: TensorLike, logits: TensorLike) -> Tensor:
    """Return -log softmax(logits)[label] along the last axis. A bad label is an error."""
    scores = as_float(logits)
    return SoftmaxCrossEntropy()(scores, ops.cast(as_tensor(labels), scores.dtype))
