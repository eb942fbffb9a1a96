"""New tensors. With a shape that is fully known these are NumPy arrays, usable as constants."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pynet import ops
from pynet._typing import Array, Shape, TensorLike, override
from pynet.graph import connections, dtypes
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor, constant, is_symbolic
from pynet.graph.tensor import Tensor
from pynet.ops.shaping import Sized, Sizes, broadcast_shapes, split_sizes


def full(shape: int | Sizes, fill_value: TensorLike, dtype: Any = None) -> Any:
    """Return that shape filled with a value."""
    if not is_symbolic([shape, fill_value]):
        result = np.empty(cast(Any, shape), dtypes.standardize(dtype))
        value = np.asarray(fill_value)
        if broadcast_shapes("full", result.shape, value.shape) != result.shape:
            raise ValueError(
                f"full: values of shape {value.shape} cannot fill shape {result.shape}"
            )
        result[...] = dtypes.converted(value, result.dtype.name, "full")
        return result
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


class Range(Sized):
    """0, 1, 2 and so on. It becomes a constant once its size is known, so it needs no kernel."""

    addresses_rows: bool = False
    """Whether it only lets each row look up its own values, so a part of a batch may start at 0."""

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return self.sizes, "int64"

    @override
    def resolve(self, sizes: Shape, inputs: Sequence[Tensor]) -> Tensor:
        (count,) = sizes
        return super().resolve(sizes, inputs) if count is None else constant(range(count), "int64")

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return False


def arange(
    start: TensorLike, stop: TensorLike = None, step: TensorLike = 1, dtype: Any = None
) -> Any:
    """Return evenly spaced numbers, as NumPy does. A bound may be a size from `ops.shape`."""
    first, last = (0, start) if stop is None else (start, stop)
    if not is_symbolic([first, last, step]):
        return np.asarray(np.arange(first, last, step), dtype)
    sizes, unknown = split_sizes("arange", ops.maximum(0 - (first - last) // step, 0))
    return convert_to_tensor(first + step * Range(sizes)(*unknown), dtype)


def linspace(
    start: TensorLike, stop: TensorLike, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    """Return `num` evenly spaced numbers from `start` to `stop`."""
    if not is_symbolic([start, stop, num]):
        first, last = (
            dtypes.converted(np.asarray(x), "float64", "linspace") for x in (start, stop)
        )
        broadcast_shapes("linspace", first.shape, last.shape)
        return np.linspace(first, last, num, endpoint, dtype=dtypes.standardize(dtype))
    gaps = num - 1 if endpoint else num
    shares = as_tensor(arange(num) / ops.maximum(as_tensor(gaps), 1))
    span = as_tensor(stop - start)
    dtype = dtype or (span.dtype if span.dtype in dtypes.FLOATS else None)
    return ops.cast(start + span * ops.expand_dims(shares, range(1, span.ndim + 1)), dtype)


def eye(N: int | Tensor, M: int | Tensor | None = None, k: int = 0, dtype: Any = None) -> Any:
    """Return a matrix with ones on diagonal `k`."""
    ones = diagonal_numbers(N, N if M is None else M) == k
    return convert_to_tensor(ones, dtypes.standardize(dtype))


def diagonal_numbers(rows: int | Tensor, columns: int | Tensor) -> Any:
    """Return a matrix that holds the number of each cell's diagonal: its column less its row."""
    return arange(columns)[None, :] - arange(rows)[:, None]


def convert_to_tensor(x: TensorLike, dtype: Any = None) -> Any:
    """Return a tensor as a tensor and anything else as an array, of the given type."""
    if is_symbolic([x]):
        return connections.take(as_tensor, (x,), {}) if dtype is None else ops.cast(x, dtype)
    return np.asarray(dtypes.as_array(x), dtype)


def convert_to_numpy(x: TensorLike) -> Array:
    """Return the value of an array, a variable, or a tensor that needs no placeholder."""
    return np.asarray(x)
