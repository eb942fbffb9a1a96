"""Broadcasts, transposes and slices as offsets and strides, for elementwise kernels to read."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from pynet._typing import Shape
from pynet.compiler.planning.tasks import dimensions
from pynet.ir.rewriting import Uses, like
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Primitive, Tensor
from pynet.ops.elementwise import Cast, Map
from pynet.ops.shaping import Broadcast, Reshape, Transpose
from pynet.ops.slicing import Cut, Slice, positions


class View(Primitive):
    """Element i, j, ... is the input's `offset + i × strides[0] + j × strides[1] + ...`."""

    offset: int
    strides: tuple[int, ...]

    def sliced(self, cuts: Sequence[Cut], lengths: Sequence[int]) -> View:
        """Return the view of a slice of this one."""
        ranges = list(map(positions, cuts, lengths))
        pairs = list(zip(ranges, self.strides, strict=True))
        offset = sum(taken.start * stride for taken, stride in pairs) if all(ranges) else 0
        return View(self.offset + offset, tuple(taken.step * stride for taken, stride in pairs))

    def stretched(self, shape: Shape, to: Shape) -> View:
        """Return this view, of the given shape, broadcast to another."""
        kept = (0 if size == 1 else n for size, n in zip(shape, self.strides, strict=True))
        return View(self.offset, (*[0] * (len(to) - len(shape)), *kept))

    def merged(self, shape: Shape) -> tuple[list[int], list[int]]:
        """Return the sizes and strides of the fewest axes that visit the same elements."""
        sizes: list[int] = []
        strides: list[int] = []
        for size, stride in zip(shape, self.strides, strict=True):
            if size == 1:
                continue
            if strides and strides[-1] == (size or 0) * stride:
                sizes[-1], strides[-1] = sizes[-1] * (size or 0), stride
            else:
                sizes.append(int(size or 0))
                strides.append(stride)
        return sizes or [1], strides or [0]

    def table(self, shape: Shape) -> list[int]:
        """Return the view as kernels read it: see csrc/kernels/strided.h."""
        sizes, strides = self.merged(shape)
        return [self.offset, len(sizes), *sizes, *strides]


class SwapBlocks(Primitive):
    """The input as a stack of matrices of this size, each transposed."""

    rows: int
    columns: int


def contiguous(x: Tensor) -> View:
    """Return the view that reads a tensor as it lies."""
    strides = itertools.accumulate(dimensions(x)[:0:-1], operator.mul, initial=1)
    return View(0, tuple(strides)[::-1][: x.ndim])


def as_view(x: Tensor) -> tuple[Tensor, View]:
    """Return the tensor that x reads from, and how."""
    return (x.inputs[0], x.op) if isinstance(x.op, View) else (x, contiguous(x))


def to_views(node: Tensor, uses: Uses) -> Tensor | None:
    """Compose rearrangements into views, and copy a view out for all but elementwise readers."""
    if not node.inputs or isinstance(node.op, Map | Cast):
        return None
    x = node.inputs[0]
    if isinstance(node.op, Broadcast | Transpose | Slice) or _adds_only_ones(node):
        base, view = as_view(x)
        match node.op:
            case Broadcast():
                view = view.stretched(x.shape, node.shape)
            case Transpose(axes):
                swap = _as_swap(x, axes)
                if swap is not None and view.merged(x.shape)[1][-1] == 1:
                    return like(node, swap, _in_memory(x))
                view = View(view.offset, tuple(view.strides[axis] for axis in axes))
            case Slice(cuts):
                view = view.sliced(cuts, dimensions(x))
            case _:
                kept = (n for size, n in zip(x.shape, view.strides, strict=True) if size != 1)
                view = View(view.offset, tuple(0 if n == 1 else next(kept) for n in node.shape))
        if view.offset == 0 and _same_size(base, node) and view.merged(node.shape)[1] == [1]:
            return like(node, Reshape(node.shape), base)
        return like(node, view, base)
    if not any(isinstance(source.op, View) for source in node.inputs):
        return None
    return like(node, node.op, *map(_in_memory, node.inputs))


def _in_memory(x: Tensor) -> Tensor:
    return like(x, Map("copy"), x) if isinstance(x.op, View) else x


def _same_size(a: Tensor, b: Tensor) -> bool:
    return a.has_rows == b.has_rows and known_size(a.shape) == known_size(b.shape)


def _adds_only_ones(node: Tensor) -> bool:
    x = node.inputs[0]
    if not isinstance(node.op, Reshape) or not isinstance(x.op, View):
        return False
    return [size for size in x.shape if size != 1] == [size for size in node.shape if size != 1]


def _as_swap(x: Tensor, axes: tuple[int, ...]) -> SwapBlocks | None:
    """Recognize a permutation that exchanges two trailing blocks of axes."""
    start = next((i for i, axis in enumerate(axes) if axis != i), None)
    if start is None:
        return None
    middle = axes[start]
    if axes[start:] != (*range(middle, x.ndim), *range(start, middle)):
        return None
    rows, columns = known_size(x.shape[start:middle]), known_size(x.shape[middle:])
    return SwapBlocks(rows, columns) if min(rows, columns) > 1 else None
