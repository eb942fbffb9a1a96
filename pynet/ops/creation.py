"""New tensors. With a shape that is fully known these are NumPy arrays, usable as constants."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pynet import _restoring
from pynet._numbers import plain, takes_numbers
from pynet._typing import Array, Shape, TensorLike
from pynet.ir import dtypes, recording, tracing
from pynet.ir.dispatch import eager, joined, recorded
from pynet.ir.leaves import Variable, as_tensor, constant, is_symbolic
from pynet.ir.readings import Reading, as_readings
from pynet.ir.shapes import Rows, broadcast_shapes
from pynet.ir.tensor import Alias, Tensor, library
from pynet.ops import elementwise, shaping
from pynet.ops.shaping import Sized, Sizes, split_sizes

__all__ = [
    "arange", "convert_to_numpy", "convert_to_tensor", "eye", "full", "full_like", "linspace",
    "ones", "ones_like", "tri", "zeros", "zeros_like",
]  # fmt: skip


@takes_numbers
def full(shape: int | Sizes, fill_value: TensorLike, dtype: Any = None) -> Any:
    """Return that shape filled with a value."""
    split_sizes("a new tensor", shape)
    if not is_symbolic([shape, fill_value]):
        result = np.empty(cast(Any, shape), dtypes.standardize(dtype))
        value = dtypes.as_array(fill_value)
        if broadcast_shapes("full", result.shape, value.shape) != result.shape:
            raise ValueError(
                f"full: values of shape {value.shape} cannot fill shape {result.shape}"
            )
        result[...] = dtypes.converted(value, result.dtype.name, "full")
        return result
    return shaping.broadcast_to(elementwise.cast(as_tensor(fill_value), dtype), shape)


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
    return shaping.broadcast_to(constant(fill_value, dtype or tensor.dtype), shaping.shape(tensor))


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

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return self.sizes, "int64"

    def resolve(self, sizes: Shape, inputs: Sequence[Tensor]) -> Tensor:
        (count,) = sizes
        if count is None or type(count) is Rows:
            return super().resolve(sizes, inputs)
        return constant(range(count), "int64")


@recorded()
def count_to(stop: Tensor) -> Tensor:
    """Return 0, 1, 2 and so on, as many as a scalar says."""
    sizes, unknown = split_sizes("arange", elementwise.maximum(stop, 0))
    return Range(sizes)(*unknown)


def arange(
    start: TensorLike, stop: TensorLike = None, step: TensorLike = 1, dtype: Any = None
) -> Any:
    """Return evenly spaced numbers, as NumPy does. A bound may be a size from `ops.shape`."""
    start, stop, step = map(plain, (start, stop, step))
    first, last = (0, start) if stop is None else (start, stop)
    if last is None:
        split_sizes("arange", [cast(Any, last)])
    if not is_symbolic([first, last, step]):
        _restoring.claim(int(abs((last - first) / (step or 1))), "a range")
        return np.asarray(np.arange(first, last, step), dtype)
    return convert_to_tensor(first + step * count_to(0 - (first - last) // step), dtype)


@takes_numbers
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int | TensorLike = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
) -> Any:
    """Return `num` evenly spaced numbers from `start` to `stop`."""
    if not is_symbolic([start, stop, num]):
        first, last = (
            dtypes.converted(dtypes.as_array(x), "float64", "linspace") for x in (start, stop)
        )
        broadcast_shapes("linspace", first.shape, last.shape)
        return np.linspace(first, last, num, endpoint, dtype=dtypes.standardize(dtype))
    gaps = num - 1 if endpoint else num
    fractions = as_tensor(arange(num) / elementwise.maximum(as_tensor(gaps), 1))
    span = as_tensor(stop - start)
    dtype = dtype or (span.dtype if span.dtype in dtypes.FLOATS else None)
    return elementwise.cast(
        start + span * shaping.expand_dims(fractions, range(1, span.ndim + 1)), dtype
    )


@takes_numbers
def eye(N: int | Tensor, M: int | Tensor | None = None, k: int = 0, dtype: Any = None) -> Any:
    """Return a matrix with ones on diagonal `k`."""
    ones = diagonal_numbers(N, N if M is None else M) == k
    return convert_to_tensor(ones, dtypes.standardize(dtype))


def tri(N: int | Tensor, M: int | Tensor | None = None, k: int = 0, dtype: Any = None) -> Any:
    """Return a matrix with ones on diagonal `k` and below it."""
    ones = diagonal_numbers(N, N if M is None else M) <= k
    return convert_to_tensor(ones, dtypes.standardize(dtype))


def diagonal_numbers(rows: int | Tensor, columns: int | Tensor) -> Any:
    """Return a matrix that holds the number of each cell's diagonal: its column less its row."""
    split_sizes("a matrix", [rows, columns])
    if not is_symbolic([rows, columns]):
        _restoring.claim(cast(int, rows * columns), "a table of diagonals")
    return arange(columns)[None, :] - arange(rows)[:, None]


def convert_to_tensor(x: TensorLike, dtype: Any = None) -> Any:
    """Return a tensor as a tensor, and anything else as an array that a gradient tape can follow.

    In compiled code, an array of floats becomes a tensor.
    """
    if recording.current():
        x = joined(library.settled(x))
    if is_symbolic([x]):
        return _convert_to_tensor(x) if dtype is None else elementwise.cast(x, dtype)
    array = x if type(x) is Reading else dtypes.as_array(x)
    array = array if dtype is None or array.dtype == dtype else array.astype(dtype)
    if array.dtype.kind != "f":
        return array
    if tracing.current() is None:
        return as_readings(array)
    return _convert_to_tensor(array if dtype is None else constant(array, dtype))


@recorded(keras="core")
def _convert_to_tensor(x: TensorLike) -> Tensor:
    return Alias()(as_tensor(x)) if isinstance(x, Variable) else as_tensor(x)


def convert_to_numpy(x: TensorLike) -> Array:
    """Return the value of an array, a variable, or a tensor that needs no placeholder."""
    return dtypes.as_array(x)
