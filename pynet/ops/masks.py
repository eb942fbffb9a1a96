"""Masks, which say which steps of a padded sequence are real.

A mask has the leading axes of its tensor. An operation that takes those one by one passes it on.
"""

import functools

from pynet._typing import TensorLike
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Alias, Tensor, in_order
from pynet.ops import elementwise, shaping
from pynet.ops.shaping import Reshape, Size, Transpose


def mask_of(x: TensorLike) -> Tensor | None:
    """Return a tensor's mask, which is true at its real steps, or None if all are."""
    if not isinstance(x, Tensor):
        return None
    if not hasattr(x, "mask"):
        for node in in_order([x], lambda node: () if hasattr(node, "mask") else node.inputs):
            if not hasattr(node, "mask"):
                node.mask = _inherited(node)
    return x.mask


def _inherited(node: Tensor) -> Tensor | None:
    kept = [
        x.mask for i, x in enumerate(node.inputs) if x.mask is not None and keeps_steps(node, i)
    ]
    if not kept:
        return None
    with unrecorded():
        return functools.reduce(_both, dict.fromkeys(kept))


def _both(first: Tensor, second: Tensor) -> Tensor:
    return spread(first, second) & spread(second, first)


def keeps_steps(node: Tensor, index: int) -> bool:
    """Say whether each step of a masked input gives the same step of the node, and no other."""
    x, op = node.inputs[index], node.op
    axes = tuple(range(x.mask.ndim if x.mask is not None else 0))
    if isinstance(op, Size) or node.shape[: len(axes)] != x.shape[: len(axes)]:
        return False
    if isinstance(op, Transpose):
        return op.axes[: len(axes)] == axes
    is_broadcast = type(op) is elementwise.Map and x.ndim < node.ndim
    return isinstance(op, Reshape) or (
        not is_broadcast and all(op.along(node, index, axis) == "maps" for axis in axes)
    )


def with_mask(x: Tensor, mask: TensorLike) -> Tensor:
    """Return the same values with another mask, or with none."""
    result = Alias()(x)
    result.mask = None if mask is None else elementwise.cast(as_tensor(mask), "bool")
    return result


def spread(mask: Tensor, x: Tensor) -> Tensor:
    """Return a mask with further axes of size 1, so that it meets x step by step."""
    return shaping.expand_dims(mask, range(mask.ndim, x.ndim)) if mask.ndim < x.ndim else mask


def filled(x: Tensor, mask: Tensor | None, value: TensorLike = 0) -> Tensor:
    """Return x with a value in place of its padding."""
    return x if mask is None else elementwise.where(spread(mask, x), x, value)
