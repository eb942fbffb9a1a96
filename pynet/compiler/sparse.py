"""Sparse matrices as feeds. The graph is that for a dense one; only its compiled form differs."""

from __future__ import annotations

from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.ir.rewriting import Uses, like
from pynet.ir.shapes import Rows, known_size
from pynet.ir.tensor import Leaf, Primitive, Tensor
from pynet.ops.elementwise import opcode_of
from pynet.ops.linear import MatMul, is_weight_gradient
from pynet.ops.lookup import ScatterAdd
from pynet.ops.shaping import Reshape
from pynet.ops.slicing import Concatenate


class SparseRows:
    """A matrix in compressed sparse rows, with as much of an array's interface as a feed needs."""

    ndim = 2

    def __init__(self, values: Array, columns: Array, starts: Array, width: int) -> None:
        self.values, self.columns, self.starts, self.width = values, columns, starts, width
        self.shape, self.dtype = (len(starts) - 1, width), values.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        """Return a view of a slice of rows, or a dense copy of the listed ones."""
        if isinstance(rows, slice):
            span = range(len(self))[rows]
            starts = self.starts[span.start : span.start + len(span) + 1]
            return SparseRows(self.values, self.columns, starts, self.width)
        dense = np.zeros((len(rows), self.width), self.dtype)
        for target, row in zip(dense, rows, strict=True):
            stored = slice(*self.starts[row : row + 2])
            np.add.at(target, self.columns[stored], self.values[stored])
        return dense

    def take(self, rows: Array) -> SparseRows:
        """Return a sparse copy of the listed rows."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        stored = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return SparseRows(self.values[stored], self.columns[stored], starts, self.width)

    def copy(self) -> SparseRows:
        """Return these rows without any tie to the memory of the others."""
        values, columns = self.stored(self.values).copy(), self.stored(self.columns).copy()
        return SparseRows(values, columns, self.starts - self.starts[0], self.width)

    def stored(self, entries: Array) -> Array:
        """Return the part of `values` or `columns` that belongs to these rows."""
        return entries[self.starts[0] : self.starts[-1]]


class SparseFeed(Leaf):
    """Stands for the batch's rows of a sparse feed, and has no elements: kernels read the feed."""

    number: int

    def complaint(self, node: Tensor, value: float) -> str:
        return "a sparse matrix holds NaN, infinity or an index that is out of range"


class Densify(Primitive):
    """The rows of a SparseFeed, written out. Only what isn't a product needs this."""


class SparseProduct(Primitive):
    """(SparseFeed, weights) → their matrix product."""


def keep_sparse(node: Tensor, uses: Uses) -> Tensor | None:
    """Let products read a sparse feed directly, and join the gradients of a shared table."""
    first = node.inputs[0] if node.inputs else node
    if isinstance(first.op, Densify):
        if node.op.key() == MatMul().key() and node.ndim == 2:
            return like(node, SparseProduct(), first.inputs[0], node.inputs[1])
        if is_weight_gradient(node):
            return like(
                node, ScatterAdd(node.shape, "a sparse matrix"), node.inputs[1], first.inputs[0]
            )
    if opcode_of(node) == "add" and all(map(_is_lookup_gradient, node.inputs)):
        width = known_size(node.shape[1:])
        if width and all(x.shape == node.shape and uses[x] == 1 for x in node.inputs):
            values, indices = zip(*(x.inputs for x in node.inputs), strict=True)
            return like(node, first.op, _side_by_side(values), _side_by_side(indices))
    return None


def _is_lookup_gradient(x: Tensor) -> bool:
    indices = x.inputs[1] if isinstance(x.op, ScatterAdd) else None
    return indices is not None and indices.has_rows and not isinstance(indices.op, SparseFeed)


def _side_by_side(tensors: tuple[Tensor, ...]) -> Tensor:
    return Concatenate(1)(*(Reshape((Rows(1), known_size(x.shape)))(x) for x in tensors))
