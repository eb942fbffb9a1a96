"""Turns an ordinary function into compiled programs for its value and derivatives."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from pynet import graph, ops
from pynet._tracebacks import hides_frames
from pynet._typing import Array, Shape, TensorLike
from pynet.graph import Tensor
from pynet.ir import dtypes, tracing
from pynet.ir.leaves import as_tensor

Formula = Callable[..., Any]
"""A function of a tensor, and perhaps of data, that returns a scalar."""


class Point(NamedTuple):
    """A position, with the function's value and gradient there."""

    x: Array
    value: float
    gradient: Array

    @property
    def steepness(self) -> float:
        """The size of the gradient's largest element."""
        return float(np.abs(self.gradient).max())

    @property
    def is_finite(self) -> bool:
        """Whether the position, the value and the gradient all are."""
        return math.isfinite(self.value) and bool(np.isfinite((self.x, self.gradient)).all())


class Evaluator(Protocol):
    """A compiled function of a position, and of a value for each of its feeds."""

    def __call__(self, x: Array, *feeds: Array) -> Point:
        """Return the value and the gradient at `x`."""

    def hessian(self, x: Array, *feeds: Array) -> Array:
        """Return the second derivatives at `x`, as a square matrix."""


def widened(values: TensorLike) -> Array:
    """Return data in a type that keeps the arithmetic in float64. Integers can still index."""
    array = dtypes.as_array(values)
    is_float = dtypes.of_data(array.dtype) in dtypes.FLOATS
    if is_float or (array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max):
        return np.asarray(array, "float64")
    return array if array.dtype == bool else np.asarray(array, "int64")


def differentiate(f: Formula, x: Tensor, data: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the value of `f(x, *data)`, and its gradient by `x`."""
    value = scalar_from(f, x, *data)
    return value, graph.grad(value, [x])[0]


def scalar_from(f: Formula, *arguments: Tensor) -> Tensor:
    """Return the result of `f`, which must be a tensor with one element."""
    try:
        result = tracing.call(f, *arguments)
    except (TypeError, ValueError) as error:
        error.add_note("f gets symbolic tensors: write it with pynet.ops, not with NumPy or math.")
        raise
    if not isinstance(result, Tensor):
        raise TypeError(f"f must compute a tensor from its argument, but returned {result!r}")
    value = as_tensor(result)
    if any(size != 1 for size in value.shape):
        raise ValueError(
            f"f must return a scalar, but returned shape {value.shape}. Use ops.sum or ops.mean."
        )
    return ops.reshape(value, ())


class Objective:
    """`f` for arguments of one shape. Each call also takes a value for each of `feeds`."""

    def __init__(
        self, f: Formula, shape: Shape, data: Sequence[Tensor], feeds: Sequence[Tensor] = ()
    ) -> None:
        self._x = graph.placeholder(shape, "float64", "x")
        self._inputs = [self._x, *feeds]
        value, self._gradient = differentiate(f, self._x, data)
        self._first_order = graph.function(self._inputs, [value, self._gradient])

    def __call__(self, x: Array, *feeds: Array) -> Point:
        """Return the value and the gradient at `x`."""
        value, gradient = self._first_order(x, *feeds)
        return Point(x, float(value), gradient)

    def hessian(self, x: Array, *feeds: Array) -> Array:
        """Return the second derivatives at `x`, as a square matrix."""
        result: Array = self._second_order(x, *feeds)
        return result.reshape(2 * [math.prod(x.shape)])

    @functools.cached_property
    def _second_order(self) -> graph.Function:
        return graph.function(self._inputs, graph.jacobian(self._gradient, self._x))


def value_and_grad(f: Formula) -> Callable[..., tuple[float, Array]]:
    """Return a function of arrays `(x, *args)` that gives `f`'s value and its gradient by `x`.

    It suits `scipy.optimize.minimize(..., jac=True)`, and compiles once for each set of shapes.
    """

    @functools.lru_cache(maxsize=16)
    def compiled(shape: Shape, *forms: tuple[Shape, np.dtype[Any]]) -> Objective:
        feeds = [graph.placeholder(*form) for form in forms]
        return Objective(f, shape, feeds, feeds)

    @hides_frames
    def evaluate(x: TensorLike, *args: TensorLike) -> tuple[float, Array]:
        position, arrays = widened(x), [widened(arg) for arg in args]
        objective = compiled(position.shape, *((array.shape, array.dtype) for array in arrays))
        _, value, gradient = objective(position, *arrays)
        return value, gradient

    return evaluate
