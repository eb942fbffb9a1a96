"""New tensors. With a shape that is fully known these are NumPy arrays, usable as constants."""

from typing import Any

import numpy as np

from pynet import ops
from pynet._typing import Array, TensorLike
from pynet.graph import dtypes
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor, constant, is_symbolic
from pynet.graph.tensor import Tensor
from pynet.ops.shaping import Sizes


def full(shape: int | Sizes, fill_value: TensorLike, dtype: Any = None) -> Any:
    """Return that shape filled with a value."""
    if not is_symbolic([shape, fill_value]):
        return np.full(shape, fill_value, dtypes.standardize(dtype))
    return ops.broadcast_to(ops.cast(as_tensor(fill_value), dtype), shape)


def zeros(shape: int | Sizes, dtype: Any = None) -> Any:
    """Return that shape filled with zeros."""
    return full(shape, 0, dtype)


def ones(shape: int | Sizes, dtype: Any = None) -> Any:
    """Return that shape filled with ones."""
    return full(shape, 1, dtype)


@eager()
def full_like(x: TensorLike, fill_value: float, dtype: Any = None) -> Tensor:
    """Return the shape and type of x, filled with a value."""
    tensor = as_tensor(x)
    return ops.broadcast_to(constant(fill_value, dtype or tensor.dtype), ops.shape(tensor))


def zeros_like(x: TensorLike, dtype: Any = None) -> Tensor:
    """Return the shape and type of x, filled with zeros."""
    return full_like(x, 0, dtype)


def ones_like(x: TensorLike, dtype: Any = None) -> Tensor:
    """Return the shape and type of x, filled with ones."""
    return full_like(x, 1, dtype)


def arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Array:
    """Return evenly spaced numbers, as NumPy does. The bounds must be Python numbers."""
    if is_symbolic([start, stop, step]):
        raise TypeError("arange: the bounds must be Python numbers, not tensors")
    first, last = (0, start) if stop is None else (start, stop)
    return np.asarray(np.arange(first, last, step), dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    """Return a matrix with ones on diagonal `k`."""
    return np.eye(N, M, k, dtypes.standardize(dtype))


def convert_to_tensor(x: TensorLike, dtype: Any = None) -> Any:
    """Return a tensor as a tensor and anything else as an array, of the given type."""
    if is_symbolic([x]):
        return as_tensor(x) if dtype is None else ops.cast(x, dtype)
    return np.asarray(x, dtype)


def convert_to_numpy(x: TensorLike) -> Array:
    """Return the value of an array, a variable, or a tensor that needs no placeholder."""
    return np.asarray(x)
