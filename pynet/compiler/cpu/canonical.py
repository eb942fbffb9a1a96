"""Rewrites a simplified graph into the forms that the CPU kernels take."""

import functools
from collections.abc import Sequence

from pynet.compiler.boundary import Assign
from pynet.compiler.cpu.convolutions import choose_algorithm, decisive_operations, is_convolution
from pynet.compiler.cpu.cropping import skip_unpooled
from pynet.compiler.cpu.epilogues import fuse_epilogue
from pynet.compiler.cpu.tasks import Target, dimensions
from pynet.compiler.cpu.views import to_views
from pynet.compiler.rewriting import Uses, like, rewrite
from pynet.compiler.simplify import reshaped
from pynet.graph.tensor import Tensor, in_order, known_size
from pynet.ops.elementwise import Cast, Map
from pynet.ops.linear import OuterSum
from pynet.ops.pooling import MaxUnpool
from pynet.ops.reduction import Reduce
from pynet.ops.shaping import Transpose

_SMALL_KERNEL = 1 << 16  # a larger gradient should go straight into the optimizer, block by block


def canonicalize(roots: Sequence[Tensor], target: Target) -> list[Tensor]:
    """Return the roots of an equal graph that `lowering` can turn into kernel calls."""
    roots = rewrite(roots, _split_reduction, _compute_before_assigning, fuse_epilogue)
    if any(map(is_convolution, in_order(roots))):
        roots = rewrite(rewrite(roots, skip_unpooled))  # the second pass merges the copies it made
        choose = functools.partial(choose_algorithm, target, decisive_operations(in_order(roots)))
        roots = rewrite(rewrite(roots, choose), fuse_epilogue)
    roots = rewrite(roots, functools.partial(_widen_outer_sum, target))
    return rewrite(rewrite(roots, to_views))


def _widen_outer_sum(target: Target, node: Tensor, uses: Uses) -> Tensor | None:
    """Compute a kernel's gradient transposed if its rows are too short to fill vectors."""
    if not isinstance(node.op, OuterSum) or known_size(node.shape) > _SMALL_KERNEL:
        return None
    rows, columns = dimensions(node)
    a, b = node.inputs
    depth = target.size(a) // max(rows, 1)
    plain = rows * target.vectors(columns, node.dtype)
    swapped = columns * target.vectors(rows, node.dtype)
    swapping_back = 8 * plain + 512  # in multiply-adds
    if (plain - swapped) * depth < swapping_back or 4 * swapped > 3 * plain:
        return None
    return Transpose((1, 0))(OuterSum()(b, a))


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
