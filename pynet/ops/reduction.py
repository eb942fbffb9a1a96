"""Sums, means and extremes over any axes."""

from collections.abc import Sequence

from pynet._typing import Shape, TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops import elementwise, shaping
from pynet.ops.elementwise import as_float, of_float
from pynet.ops.shaping import Axes, as_axes

__all__ = [
    "argmax", "argmin", "logsumexp", "max", "mean", "min", "moments", "norm", "normalize", "std",
    "sum", "var",
]  # fmt: skip


class Reduce(Primitive):
    """The "sum" or "max" over some axes, or the "argmax" over one. The axes are dropped."""

    kind: str
    axes: tuple[int, ...]

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x = inputs[0]
        if self.kind != "sum" and any(x.shape[axis] == 0 for axis in self.axes):
            raise ValueError(f"{self.kind}: there are no elements to choose from in {x.shape}")
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes)
        return shape, "int32" if self.kind == "argmax" else x.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        x = node.inputs[0]
        spread = shaping.expand_dims(upstream, self.axes) if upstream.shape else upstream
        if self.kind == "sum":
            return [shaping.broadcast_to(spread, shaping.shape(x))]
        ties = elementwise.cast(x == shaping.expand_dims(node, self.axes), x.dtype)
        return [ties * (spread / sum(ties, self.axes, keepdims=True))]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        if axis not in self.axes:
            return "maps"
        return "sum" if self.kind == "sum" else "max" if self.kind == "max" else "mixes"

    @property
    def label(self) -> str:
        return self.kind


def _reduce(kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = tuple(sorted(as_axes(kind, axis, x.ndim)))
    if not axes:
        return x
    result = Reduce(kind, axes)(x)
    return shaping.expand_dims(result, axes) if keepdims else result


def summable(x: TensorLike) -> Tensor:
    """Return floats as they are, and integers and booleans as int64."""
    tensor = as_tensor(x)
    return tensor if tensor.dtype in dtypes.FLOATS else elementwise.cast(tensor, "int64")


@eager(by_rows=True)
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Add up the elements. Integers and booleans are summed as int64."""
    return _reduce("sum", summable(x), axis, keepdims)


@eager(by_rows=True)
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the average."""
    values = as_float(x)
    count: int | Tensor = shaping.size(values, axis)
    return sum(values, axis, keepdims) / count


@eager(by_rows=True)
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the mean squared deviation from the mean."""
    return mean(elementwise.square(x - mean(x, axis, keepdims=True)), axis, keepdims)


@eager(by_rows=True)
def std(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the square root of the variance."""
    return of_float("sqrt", var(x, axis, keepdims))


@eager(by_rows=True, keras="nn")
def moments(x: TensorLike, axes: Axes, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance."""
    return mean(x, axes, keepdims), var(x, axes, keepdims)


@eager(by_rows=True, keras="linalg")
def norm(
    x: TensorLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """Return the Euclidean norm of the elements, or with `ord=1` the sum of their sizes."""
    if ord not in (None, "fro") and (
        ord not in (1, 2) or len(as_axes("norm", axis, shaping.ndim(x))) != 1
    ):
        raise ValueError(
            f"norm: ord can be 'fro', or 1 or 2 along one axis, but got {ord} along {axis}"
        )
    values = as_float(x)
    if ord == 1:
        return sum(elementwise.abs(values), axis, keepdims)
    return of_float("sqrt", sum(elementwise.square(values), axis, keepdims))


@eager(by_rows=True, keras="nn")
def normalize(
    x: TensorLike, axis: Axes = -1, order: float = 2, epsilon: float | None = None
) -> Tensor:
    """Divide by the norm of order 1 or 2 along an axis, or by `epsilon` (1e-7) if that is more."""
    least = 1e-7 if epsilon is None else epsilon
    if order == 2:  # with the floor under the root, zeros have a finite gradient
        squares = sum(elementwise.square(as_float(x)), axis, keepdims=True)
        return as_tensor(x) / of_float("sqrt", elementwise.maximum(squares, least**2))
    return as_tensor(x) / elementwise.maximum(norm(x, order, axis, keepdims=True), least)


@eager(by_rows=True)
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the largest element, or NaN if there is one. Ties share the gradient evenly."""
    return _reduce("max", as_tensor(x), axis, keepdims)


def reversed_order(x: Tensor) -> Tensor:
    """Return numbers that compare the other way round. Doing it twice gives x's values."""
    return -x if x.dtype in dtypes.FLOATS else -1 - elementwise.cast(x, "int64")


@eager(by_rows=True)
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the smallest element, or NaN if there is one. Ties share the gradient evenly."""
    tensor = as_tensor(x)
    return elementwise.cast(
        reversed_order(max(reversed_order(tensor), axis, keepdims)), tensor.dtype
    )


@eager(by_rows=True)
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first largest element, along an axis or in the flattened tensor."""
    tensor = as_tensor(x)
    if axis is not None:
        return _reduce("argmax", tensor, [axis], keepdims)
    flat = _reduce("argmax", shaping.ravel(tensor), 0, False)
    return shaping.reshape(flat, [1] * tensor.ndim) if keepdims else flat


@eager(by_rows=True)
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first smallest element, along an axis or in the flattened tensor."""
    return argmax(reversed_order(as_tensor(x)), axis, keepdims)


@eager(by_rows=True)
def any_(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Say whether any element is non-zero."""
    return sum(elementwise.cast(elementwise.cast(x, "bool"), "float32"), axis, keepdims) > 0


@eager(by_rows=True)
def all_(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Say whether every element is non-zero."""
    return ~any_(elementwise.logical_not(x), axis, keepdims)


@eager(by_rows=True, keras="math")
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return log(sum(exp(x))) without overflow."""
    values = as_float(x)
    peak = shaping.stop_gradient(max(values, axis, keepdims=True))
    peak = elementwise.where(elementwise.isfinite(peak), peak, 0)
    result = peak + of_float("log", sum(of_float("exp", values - peak), axis, keepdims=True))
    return result if keepdims else shaping.squeeze(result, as_axes("logsumexp", axis, values.ndim))
