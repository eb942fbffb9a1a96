"""Rewrites a simplified graph into the forms that the CPU kernels take."""

from collections.abc import Sequence

from pynet.compiler.boundary import Assign
from pynet.compiler.cpu.epilogues import fuse_epilogue
from pynet.compiler.cpu.tasks import Target
from pynet.compiler.cpu.views import to_views
from pynet.compiler.rewriting import Uses, like, rewrite
from pynet.compiler.simplify import reshaped
from pynet.graph.tensor import Tensor
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient
from pynet.ops.elementwise import Cast, Map
from pynet.ops.pooling import MaxUnpool
from pynet.ops.reduction import Reduce
from pynet.ops.slicing import WHOLE, Slice, Unslice
from pynet.ops.window import Window


def canonicalize(roots: Sequence[Tensor], target: Target) -> list[Tensor]:
    """Return the roots of an equal graph that `lowering` can turn into kernel calls."""
    roots = rewrite(roots, _pad_explicitly, _split_reduction, _compute_before_assigning)
    roots = rewrite(roots, fuse_epilogue)
    return rewrite(rewrite(roots, to_views))


def _pad_explicitly(node: Tensor, uses: Uses) -> Tensor | None:
    """Leave only valid convolutions. The forward pass and the kernel's gradient share one copy."""
    op = node.op
    if not isinstance(op, Conv | ConvKernelGradient | ConvInputGradient):
        return None
    if not any(span.same for span in op.window):
        return None
    images = node if isinstance(op, ConvInputGradient) else node.inputs[0]
    rows, *lengths, channels = images.shape
    margins = [span.padding(length or 0) for span, length in zip(op.window, lengths, strict=True)]
    grown = ((length or 0) + sum(pair) for length, pair in zip(lengths, margins, strict=True))
    shape = rows, *grown, channels
    cuts = WHOLE, *((before, -after or None, None) for before, after in margins), WHOLE
    window = Window(*(span._replace(same=False) for span in op.window))
    if isinstance(op, ConvInputGradient):
        padded = ConvInputGradient(shape, window, op.groups)(*node.inputs)
        return padded if shape == node.shape else Slice(cuts)(padded)
    padded = images if shape == images.shape else Unslice(shape, cuts)(images)
    return like(node, type(op)(window, op.groups), padded, node.inputs[1])


def _split_reduction(node: Tensor, uses: Uses) -> Tensor | None:
    """Leave only reductions over adjacent axes, doing the last ones first."""
    if not isinstance(node.op, Reduce):
        return None
    (x,) = node.inputs
    kind, axes = node.op.kind, node.op.axes
    if kind == "sum" and isinstance(x.op, MaxUnpool) and {1, 2} <= set(axes):
        x = x.inputs[0]  # spreading values out doesn't change their sum
    if kind != "argmax" and all(x.shape[axis] == 1 for axis in axes):
        return reshaped(x, node.shape)
    while axes:
        start = len(axes) - 1
        while start > 0 and axes[start - 1] == axes[start] - 1:
            start -= 1
        x, axes = Reduce(kind, axes[start:])(x), axes[:start]
    return x


def _compute_before_assigning(node: Tensor, uses: Uses) -> Tensor | None:
    """Give every assignment a computed value, so that two variables can trade theirs."""
    if not isinstance(node.op, Assign) or isinstance(node.inputs[0].op, Map | Cast):
        return None
    return like(node, node.op, like(node, Map("copy"), *node.inputs))
