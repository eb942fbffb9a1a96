"""Rewrites a simplified graph into the forms that kernels take."""

from collections.abc import Sequence

from pynet.compiler.boundary import Assign
from pynet.compiler.planning.epilogues import fuse_epilogue
from pynet.compiler.simplify import reshaped
from pynet.ir.leaves import constant, scalar_value
from pynet.ir.rewriting import Rule, Uses, like, rewrite
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import Cast, Map, opcode_of
from pynet.ops.linear import MatMul
from pynet.ops.pooling import MaxUnpool
from pynet.ops.reduction import Reduce
from pynet.ops.shaping import Broadcast


def canonicalize(roots: Sequence[Tensor], *own_rules: Rule) -> list[Tensor]:
    """Return the roots of an equal graph, with any rules of the back end applied too."""
    rules = _split_reduction, _compute_before_assigning, fuse_epilogue, _copy_odd_broadcasts
    return rewrite(roots, *rules, _mask_by_condition, *own_rules)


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


def _mask_by_condition(node: Tensor, uses: Uses) -> Tensor | None:
    """Read a condition as it is. If it is broadcast, converting or negating it takes a call."""
    if opcode_of(node) != "mask" or node.dtype != "float32":
        return None
    (x, number), zero = node.inputs, constant(0, "float32")
    if not isinstance(number.op, Cast) or (condition := number.inputs[0]).dtype != "bool":
        return None
    if opcode_of(condition) == "equal" and scalar_value(condition.inputs[1]) is False:
        return like(node, Map("where"), condition.inputs[0], zero, x)
    return like(node, node.op, x, condition)


def batch_broadcast(x: Tensor, product: Tensor) -> tuple[int, int] | None:
    """Return which matrix of x each product reads: see csrc/kernels/batch_broadcast.h.

    Return None if x is broadcast along an axis between two along which it is not.
    """
    batch = product.shape[:-2]
    sizes = (1,) * (product.ndim - x.ndim) + x.shape[:-2]
    if not (own := [axis for axis, size in enumerate(sizes) if size != 1]):
        return 1, 1
    first, end = own[0], own[-1] + 1
    if sizes[first:end] != batch[first:end]:
        return None
    return max(known_size(batch[end:]), 1), known_size(sizes) if first else 0


def _copy_odd_broadcasts(node: Tensor, uses: Uses) -> Tensor | None:
    if not isinstance(node.op, MatMul) or all(batch_broadcast(x, node) for x in node.inputs):
        return None
    operands = (
        x if batch_broadcast(x, node) else Broadcast((*node.shape[:-2], *x.shape[-2:]))(x)
        for x in node.inputs
    )
    return like(node, node.op, *operands)
