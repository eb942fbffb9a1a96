"""Diagonals and triangles of matrices."""

from pynet._typing import TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.ops import creation, elementwise, lookup, reduction, shaping, slicing
from pynet.ops.creation import diagonal_numbers
from pynet.ops.shaping import as_axes

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


def _diagonals_of(caller: str, x: TensorLike) -> TensorLike:
    as_axes(caller, (-2, -1), shaping.ndim(x))
    return diagonal_numbers(*shaping.shape(x)[-2:])


@eager()
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the elements [i, i + offset] of two axes, along a new last axis."""
    matrices = shaping.moveaxis(x, as_axes("diagonal", (axis1, axis2), shaping.ndim(x)), (-2, -1))
    *stack, rows, columns = shaping.shape(matrices)
    top, left = max(-offset, 0), max(offset, 0)
    flat, start = shaping.reshape(matrices, (*stack, rows * columns)), top * columns + left
    if None in matrices.shape[-2:]:
        cells = creation.arange(elementwise.minimum(rows - top, columns - left))
        return lookup.take(flat, start + cells * (columns + 1), -1)
    count = max(0, min(rows - top, columns - left))
    return flat[..., start : start + count * (columns + 1) : columns + 1]


@eager()
def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return the sum along a diagonal."""
    return reduction.sum(diagonal(x, offset, axis1, axis2), -1)


@eager()
def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Return diagonal `k` of a matrix, or the matrix that has a vector as that diagonal."""
    tensor = as_tensor(x)
    if tensor.ndim == 2:
        return diagonal(tensor, k)
    if tensor.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, but got shape {tensor.shape}")
    line = slicing.pad(tensor, (max(k, 0), max(-k, 0)))
    return elementwise.where(creation.eye(shaping.shape(line)[0], k=k, dtype="bool"), line, False)


@eager()
def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Zero the elements above diagonal `k` of the last two axes."""
    return elementwise.where(_diagonals_of("tril", x) <= k, x, False)


@eager()
def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Zero the elements below diagonal `k` of the last two axes."""
    return elementwise.where(_diagonals_of("triu", x) >= k, x, False)
