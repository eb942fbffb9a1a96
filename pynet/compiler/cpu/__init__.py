"""The CPU back end, of which there is one for each instruction set."""

import functools
from collections.abc import Sequence

from pynet.compiler.backend import Backend
from pynet.compiler.cpu import lower_attention, lower_normalization  # noqa: F401  (their rules)
from pynet.compiler.cpu.convolutions import choose_algorithm, decisive_operations, is_convolution
from pynet.compiler.cpu.cropping import skip_unpooled
from pynet.compiler.cpu.lower_convolutions import RULES
from pynet.compiler.cpu.sorting import skip_indices
from pynet.compiler.planning.canonical import canonicalize
from pynet.compiler.planning.epilogues import fuse_epilogue
from pynet.compiler.planning.tasks import Target, dimensions
from pynet.ir.rewriting import Uses, rewrite
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor, in_order
from pynet.ops.linear import MatMul, is_weight_gradient
from pynet.ops.shaping import Transpose

_SMALL_KERNEL = 1 << 16  # a larger gradient should go straight into the optimizer, block by block


class Cpu(Backend):
    """Takes slices of rows through many kernels, and picks an algorithm for each convolution."""

    rules = RULES

    def optimize(self, roots: Sequence[Tensor], target: Target) -> list[Tensor]:
        widen = functools.partial(_widen_weight_gradient, target)
        sort = functools.partial(skip_indices, target)
        if not any(map(is_convolution, in_order(roots))):
            return canonicalize(roots, widen, sort)
        roots = rewrite(rewrite(canonicalize(roots), skip_unpooled))  # the last pass merges copies
        choose = functools.partial(choose_algorithm, target, decisive_operations(in_order(roots)))
        return rewrite(rewrite(rewrite(roots, choose), fuse_epilogue), widen, sort)


def _widen_weight_gradient(target: Target, node: Tensor, uses: Uses) -> Tensor | None:
    """Compute a kernel's gradient transposed if its rows are too short to fill vectors."""
    if not is_weight_gradient(node) or known_size(node.shape) > _SMALL_KERNEL:
        return None
    rows, columns = dimensions(node)
    a, b = node.inputs
    depth = target.size(a) // max(rows, 1)
    plain = rows * target.vectors(columns, node.dtype)
    swapped = columns * target.vectors(rows, node.dtype)
    swapping_back = 8 * plain + 512  # in multiply-adds
    if (plain - swapped) * depth < swapping_back or 4 * swapped > 3 * plain:
        return None
    return Transpose((1, 0))(MatMul(transpose_a=True)(b, a))
