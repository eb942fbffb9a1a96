"""Diagonals and triangles of matrices whose sizes are known."""

from __future__ import annotations

import numpy as np

from pynet import ops
from pynet._typing import TensorLike
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Tensor
from pynet.ops.shaping import as_axes, known_length


def _sides(caller: str, x: Tensor) -> tuple[int, int]:
    return known_length(caller, x, -2), known_length(caller, x, -1)


@eager()
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the elements [i, i + offset] of two axes, along a new last axis."""
    matrices = ops.moveaxis(x, as_axes("diagonal", (axis1, axis2), ops.ndim(x)), (-2, -1))
    rows, columns = _sides("diagonal", matrices)
    top, left = max(-offset, 0), max(offset, 0)
    start, count = top * columns + left, max(0, min(rows - top, columns - left))
    flat = ops.reshape(matrices, (*ops.shape(matrices)[:-2], rows * columns))
    return flat[..., start : start + count * (columns + 1) : columns + 1]


@eager()
def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the sum along a diagonal."""
    return ops.sum(diagonal(x, offset, axis1, axis2), -1)


@eager()
def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Return diagonal `k` of a matrix, or the matrix that has a vector as that diagonal."""
    tensor = as_tensor(x)
    if tensor.ndim == 2:
        return diagonal(tensor, k)
    if tensor.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, but got shape {tensor.shape}")
    line = ops.pad(tensor, (max(k, 0), max(-k, 0)))
    return ops.where(np.eye(known_length("diag", line, 0), k=k, dtype=bool), line, False)


@eager()
def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Zero the elements above diagonal `k` of the last two axes."""
    return ops.where(np.tri(*_sides("tril", as_tensor(x)), k, bool), x, False)


@eager()
def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Zero the elements below diagonal `k` of the last two axes."""
    return ops.where(np.tri(*_sides("triu", as_tensor(x)), k - 1, bool), False, x)
