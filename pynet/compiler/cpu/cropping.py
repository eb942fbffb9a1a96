"""Leaves out the last rows and columns of a convolution if the pool after it drops them."""

from pynet._typing import Shape
from pynet.compiler.planning.epilogues import Fused
from pynet.ir.rewriting import Uses, like
from pynet.ir.tensor import Tensor
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient
from pynet.ops.pooling import Pool, Unpool
from pynet.ops.window import Window


def _pooled_region(x: Tensor, window: Window) -> Shape:
    rows, *lengths, channels = x.shape
    used = (
        length if span.same else (span.count(length or 0) - 1) * span.stride + span.size
        for span, length in zip(window, lengths, strict=True)
    )
    return rows, *used, channels


def skip_unpooled(node: Tensor, uses: Uses) -> Tensor | None:
    """Shrink a convolution before a pool, or the gradient that comes back to it."""
    if isinstance(node.op, Pool) and len(node.inputs) == 1:
        (x,) = node.inputs
        convolves = (
            isinstance(x.op, Fused) and isinstance(x.op.product, Conv) and not x.op.relu_gradient
        )
        if convolves and uses[x] == 1:
            smaller = Tensor(x.op, x.inputs, _pooled_region(x, node.op.window), x.dtype)
            smaller.scope = x.scope
            return like(node, node.op, smaller)
    if isinstance(node.op, ConvInputGradient | ConvKernelGradient):
        inputs, index = list(node.inputs), isinstance(node.op, ConvKernelGradient)
        gradient = inputs[index]
        if isinstance(op := gradient.op, Unpool):
            inputs[index] = op.resolve(_pooled_region(gradient, op.window), gradient.inputs)
            return like(node, node.op, *inputs)
    return None
