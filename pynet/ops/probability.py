"""Softmax, and its cross-entropy computed from the logits."""

from collections.abc import Sequence
from typing import Any

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Along, Gradients, Primitive, Result, Tensor, unaliased
from pynet.ops import elementwise, lookup, reduction, shaping
from pynet.ops.elementwise import Map, apply, as_float, of_float

__all__ = ["log_softmax", "softmax", "softmax_cross_entropy"]


def through_softmax(probabilities: Tensor, upstream: Tensor) -> Tensor:
    """Return the gradient of the logits, given that of their softmax."""
    return probabilities * (upstream - reduction.sum(upstream * probabilities, -1, keepdims=True))


class Softmax(Primitive):
    """Softmax along the last axis, or its logarithm."""

    log: bool = False

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        if self.log:
            return [upstream - of_float("exp", node) * reduction.sum(upstream, -1, keepdims=True)]
        return [through_softmax(node, upstream)]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == node.ndim - 1 else "maps"

    @property
    def label(self) -> str:
        return "log_softmax" if self.log else "softmax"

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        shifted = inputs[0] - shaping.stop_gradient(reduction.max(inputs[0], -1, keepdims=True))
        powers = of_float("exp", shifted)
        total = reduction.sum(powers, -1, keepdims=True)
        return [shifted - of_float("log", total) if self.log else apply("divide", powers, total)]


class SoftmaxCrossEntropy(Primitive):
    """(logits, labels) → -log softmax(logits)[label], and its gradient by the logits.

    Labels have the type of the logits.
    """

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        logits, labels = inputs
        shape = merge_shapes(logits.shape[:-1], labels.shape)
        if shape is None or not logits.shape or logits.shape[-1] == 0:
            raise ValueError(
                f"cross-entropy: labels of shape {labels.shape} don't suit predictions of shape "
                f"{logits.shape}, which need one class number for each prediction"
            )
        return shape, logits.dtype

    def further_results(self, node: Tensor) -> Sequence[tuple[Shape, str]]:
        return [(node.inputs[0].shape, node.dtype)]

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        logits, labels = inputs
        hits = lookup.one_hot(labels, shaping.shape(logits)[-1], dtype=logits.dtype)
        loss = -reduction.sum(elementwise.where(hits, log_softmax(logits), 0), -1)
        return loss, softmax(logits) - hits

    def vjp(self, node: Tensor, upstream: Any, wanted: Sequence[bool]) -> Gradients:
        of_loss, of_gradient = upstream
        terms = [] if of_loss is None else [shaping.expand_dims(of_loss, -1) * Result(1)(node)]
        if of_gradient is not None:
            terms.append(through_softmax(softmax(node.inputs[0]), of_gradient))
        return [sum(terms[1:], terms[0])]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == node.ndim else "maps"

    def complaint(self, node: Tensor, value: float) -> str:
        last = (node.inputs[0].shape[-1] or 0) - 1
        return f"cross-entropy: label {value:g} is not a whole number in 0..{last}"


def activation_of(x: Tensor) -> str | None:
    """Return the name of the softmax or the elementwise function that computes x, if one does."""
    op = unaliased(x).op
    return op.label if isinstance(op, Softmax | Map) else None


def _along(op: Softmax, x: TensorLike, axis: int) -> Tensor:
    logits = as_float(x)
    return shaping.moveaxis(op(shaping.moveaxis(logits, axis, -1)), -1, axis)


@eager(by_rows=True, keras="nn")
def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """Return exp(x) scaled to sum to 1 along an axis."""
    return _along(Softmax(), x, axis)


@eager(by_rows=True, keras="nn")
def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """Return log(softmax(x)) without underflow."""
    return _along(Softmax(log=True), x, axis)


@eager(2, keras=None)
def softmax_cross_entropy(labels: TensorLike, logits: TensorLike) -> Tensor:
    """Return -log softmax(logits)[label] along the last axis. A bad label is an error."""
    scores = as_float(logits)
    return SoftmaxCrossEntropy()(scores, elementwise.cast(as_tensor(labels), scores.dtype))
