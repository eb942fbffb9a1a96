"""Sums, means and extremes over any axes."""

from __future__ import annotations

from pynet import ops
from pynet._typing import Shape, TensorLike, override
from pynet.graph import dtypes
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Primitive, Tensor
from pynet.ops.elementwise import as_float
from pynet.ops.shaping import Axes, as_axes


class Reduce(Primitive):
    """The "sum" or "max" over some axes, or the "argmax" over one. The axes are dropped."""

    kind: str
    axes: tuple[int, ...]

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x = inputs[0]
        if self.kind != "sum" and any(x.shape[axis] == 0 for axis in self.axes):
            raise ValueError(f"{self.kind}: there are no elements to choose from in {x.shape}")
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes)
        return shape, "int32" if self.kind == "argmax" else x.dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        x = node.inputs[0]
        spread = ops.expand_dims(upstream, self.axes) if upstream.shape else upstream
        if self.kind == "sum":
            return ops.broadcast_to(spread, ops.shape(x))
        ties = ops.cast(x == ops.expand_dims(node, self.axes), x.dtype)
        return ties * (spread / sum(ties, self.axes, keepdims=True))

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return self.kind == "sum" or node.has_rows

    @property
    @override
    def label(self) -> str:
        return self.kind


def _reduce(kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = tuple(sorted(as_axes(kind, axis, x.ndim)))
    if not axes:
        return x
    result = Reduce(kind, axes)(x)
    return ops.expand_dims(result, axes) if keepdims else result


def summable(x: TensorLike) -> Tensor:
    """Return floats as they are, and integers and booleans as int64."""
    tensor = as_tensor(x)
    return tensor if tensor.dtype in dtypes.FLOATS else ops.cast(tensor, "int64")


@eager(by_rows=True)
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Add up the elements. Integers and booleans are summed as int64."""
    return _reduce("sum", summable(x), axis, keepdims)


@eager(by_rows=True)
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the average."""
    values = as_float(x)
    return ops.divide(sum(values, axis, keepdims), ops.size(values, axis))


@eager(by_rows=True)
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the mean squared deviation from the mean."""
    return mean(ops.square(x - mean(x, axis, keepdims=True)), axis, keepdims)


@eager(by_rows=True)
def std(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the square root of the variance."""
    return _root(var(x, axis, keepdims))


def _root(squares: Tensor) -> Tensor:
    """Return the square root, with a gradient of 0 at zero in place of infinity times 0."""
    is_zero = ops.equal(squares, 0)
    return ops.where(is_zero, 0, ops.sqrt(ops.where(is_zero, 1, squares)))


@eager(by_rows=True)
def moments(x: TensorLike, axes: Axes, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance."""
    return mean(x, axes, keepdims), var(x, axes, keepdims)


@eager(by_rows=True)
def norm(
    x: TensorLike, ord: int | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """Return the Euclidean norm of the elements, or with `ord=1` the sum of their sizes."""
    if ord is not None and (ord not in (1, 2) or len(as_axes("norm", axis, ops.ndim(x))) != 1):
        raise ValueError(f"norm: ord can be 1 or 2 along one axis, but got {ord} along {axis}")
    values = as_float(x)
    if ord == 1:
        return sum(ops.abs(values), axis, keepdims)
    return _root(sum(ops.square(values), axis, keepdims))


@eager(by_rows=True)
def normalize(
    x: TensorLike, axis: int = -1, order: int = 2, epsilon: float | None = None
) -> Tensor:
    """Divide by the norm of order 1 or 2 along an axis, or by `epsilon` (1e-7) if that is more."""
    least = 1e-7 if epsilon is None else epsilon
    if order == 2:  # with the floor under the root, zeros have a finite gradient
        squares = sum(ops.square(as_float(x)), axis, keepdims=True)
        return ops.divide(x, ops.sqrt(ops.maximum(squares, least**2)))
    return ops.divide(x, ops.maximum(norm(x, order, axis, keepdims=True), least))


@eager(by_rows=True)
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the largest element, or NaN if there is one. Ties share the gradient evenly."""
    return _reduce("max", as_tensor(x), axis, keepdims)


def _reversed_order(x: Tensor) -> Tensor:
    return -x if x.dtype in dtypes.FLOATS else -1 - ops.cast(x, "int64")


@eager(by_rows=True)
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the smallest element, or NaN if there is one. Ties share the gradient evenly."""
    tensor = as_tensor(x)
    return ops.cast(_reversed_order(max(_reversed_order(tensor), axis, keepdims)), tensor.dtype)


@eager(by_rows=True)
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first largest element, along an axis or in the flattened tensor."""
    tensor = as_tensor(x)
    if axis is not None:
        return _reduce("argmax", tensor, [axis], keepdims)
    flat = _reduce("argmax", ops.ravel(tensor), 0, False)
    return ops.reshape(flat, [1] * tensor.ndim) if keepdims else flat


@eager(by_rows=True)
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first smallest element, along an axis or in the flattened tensor."""
    return argmax(_reversed_order(as_tensor(x)), axis, keepdims)


@eager(by_rows=True)
def any_(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Say whether any element is non-zero."""
    return sum(ops.cast(ops.not_equal(x, 0), "float32"), axis, keepdims) > 0


@eager(by_rows=True)
def all_(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Say whether every element is non-zero."""
    return ~any_(ops.equal(x, 0), axis, keepdims)


@eager(by_rows=True)
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return log(sum(exp(x))) without overflow."""
    values = as_float(x)
    peak = ops.stop_gradient(max(values, axis, keepdims=True))
    peak = ops.where(ops.isfinite(peak), peak, 0)
    result = peak + ops.log(sum(ops.exp(values - peak), axis, keepdims=True))
    return result if keepdims else ops.squeeze(result, as_axes("logsumexp", axis, values.ndim))
