"""Standardization by a tensor's own statistics, with the short form of its gradient."""

from collections.abc import Sequence
from typing import Any

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager, recorded
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Along, Gradients, Primitive, Result, Tensor
from pynet.ops import elementwise, functions, reduction, shaping
from pynet.ops.elementwise import as_float
from pynet.ops.shaping import as_axes

__all__ = ["layer_normalization", "rms_normalization"]

_EPSILON = 1e-7


class Standardize(Primitive):
    """(x, mean, variance, scale, 1 / count) → (x - mean) / sqrt(variance) * scale.

    Differentiating through the mean and variance would give the same gradient, but in twice as many
    passes over x. Where they are not x's own, the last input is 0.
    """

    axes: tuple[int, ...]

    def _unit(self, x: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        precision = functions.rsqrt(variance)
        return (x - spread(mean, self.axes)) * spread(precision, self.axes), precision

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        scale = inputs[3]
        return [self._unit(*inputs[:3])[0] * (spread(scale, self.axes) if scale.shape else scale)]

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        (unit, precision), (scale, fraction) = self._unit(*node.inputs[:3]), node.inputs[3:]
        along_unit = reduction.sum(upstream * unit, self.axes)
        mean, slope = (
            spread(total * fraction, self.axes)
            for total in (reduction.sum(upstream, self.axes), along_unit)
        )
        of_x = (upstream - mean - unit * slope) * spread(precision * scale, self.axes)
        return of_x, None, None, along_unit if scale.shape else None

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps"


class Rescale(Primitive):
    """(x, epsilon) → x along its last axis with a mean square of 1, and the factor that gave that.

    If it `centers`, the mean is taken off first. Unlike `Standardize`, it has kernels.
    """

    centers: bool

    def further_results(self, node: Tensor) -> Sequence[tuple[Shape, str]]:
        return [((*node.shape[:-1], 1), node.dtype)]

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        if inputs[0].shape[-1] == 0:
            raise ValueError("there are no values to standardize along the last axis")
        return super().infer(*inputs)

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        x = inputs[0] - _mean(inputs[0]) if self.centers else inputs[0]
        precision = functions.rsqrt(_mean(elementwise.square(x)) + inputs[1])
        return x * precision, precision

    def vjp(self, node: Tensor, upstream: Any, wanted: Sequence[bool]) -> Gradients:
        (of_unit, of_precision), precision, terms = upstream, Result(1)(node), []
        if of_unit is not None:
            terms.append(RescaleGradient(self.centers)(node, precision, of_unit))
        if of_precision is not None:
            terms.append(node * (of_precision * precision * precision / -shaping.size(node, -1)))
        return [sum(terms[1:], terms[0])]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == node.ndim - 1 else "maps"


class RescaleGradient(Primitive):
    """(the results of `Rescale`, upstream) → the gradient of x."""

    centers: bool
    along = Rescale.along

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        unit, precision, upstream = inputs
        centred = upstream - _mean(upstream) if self.centers else upstream
        return [(centred - unit * _mean(upstream * unit)) * precision]


def _mean(x: Tensor) -> Tensor:
    return reduction.mean(x, -1, keepdims=True)


def rescale(x: Tensor, axes: tuple[int, ...], epsilon: float, centers: bool = True) -> Tensor:
    """Return x / sqrt(mean(x²) + epsilon) along ascending axes, less its mean if it `centers`."""
    kept = x.ndim - len(axes)
    if axes != tuple(range(kept, x.ndim)):
        if centers:
            return standardize(x, axes, moments(x, axes), epsilon)
        return x * functions.rsqrt(reduction.mean(elementwise.square(x), axes, True) + epsilon)
    op, sizes, small = (
        Rescale(centers),
        shaping.shape(x),
        elementwise.cast(as_tensor(epsilon), x.dtype),
    )
    if len(axes) == 1:
        return op(x, small)
    return shaping.reshape(
        op(shaping.reshape(x, (*sizes[:kept], shaping.size(x, axes))), small), sizes
    )


def _affine(y: Tensor, axes: tuple[int, ...], scale: TensorLike, shift: TensorLike) -> Tensor:
    """Return y × scale + shift. Each is None, has the sizes of y along `axes`, or broadcasts."""

    def placed(values: TensorLike) -> Tensor:
        own = elementwise.cast(as_tensor(values), y.dtype)
        between = [i - axes[0] for i in range(min(axes, default=y.ndim), y.ndim) if i not in axes]
        return shaping.expand_dims(own, between) if between and own.ndim == len(axes) else own

    y = y if scale is None else y * placed(scale)
    return y if shift is None else y + placed(shift)


@eager(2, keras="nn.RMSNorm")
def rms_normalization(
    x: TensorLike,
    scale: TensorLike = None,
    axis: int | Sequence[int] = -1,
    epsilon: float | None = None,
) -> Tensor:
    """Return x / sqrt(mean(x²) + epsilon) × scale along `axis`. `epsilon` is 1e-7 by default."""
    z = as_float(x)
    axes = tuple(sorted(as_axes("rms_normalization", axis, z.ndim)))
    unit = rescale(z, axes, _EPSILON if epsilon is None else epsilon, centers=False)
    return _affine(unit, axes, scale, None)


@eager(3, keras="nn.LayerNorm")
def layer_normalization(
    x: TensorLike,
    gamma: TensorLike = None,
    beta: TensorLike = None,
    axis: int | Sequence[int] = -1,
    epsilon: float | None = None,
    *,
    rms_scaling: bool = False,
) -> Tensor:
    """Return (x - mean) / sqrt(variance + epsilon) × gamma + beta along `axis`.

    `epsilon` is 1e-7 by default. `rms_scaling` leaves out the mean and beta, but as in Keras still
    divides by the deviation.
    """
    z, small = as_float(x), _EPSILON if epsilon is None else epsilon
    axes = tuple(sorted(as_axes("layer_normalization", axis, z.ndim)))
    if rms_scaling:
        return _affine(z * functions.rsqrt(reduction.var(z, axes, True) + small), axes, gamma, None)
    return _affine(rescale(z, axes, small), axes, gamma, beta)


def spread(statistic: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return a reduction over `axes` in a shape that broadcasts against what was reduced."""
    return statistic if axes == tuple(range(len(axes))) else shaping.expand_dims(statistic, axes)


def moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance, in two passes so that a large mean loses no precision."""
    mean = reduction.mean(x, axes)
    return mean, reduction.mean(elementwise.square(x - spread(mean, axes)), axes)


@recorded()
def standardize(
    x: Tensor,
    axes: tuple[int, ...],
    statistics: tuple[Tensor, Tensor],
    epsilon: float,
    scale: TensorLike = 1.0,
    are_own: TensorLike = True,
) -> Tensor:
    """Return (x - mean) / sqrt(variance + epsilon) * scale.

    The statistics must be `moments(x, axes)` if `are_own` holds, and independent of x if not. The
    scale is a number or has their shape.
    """
    if any(x.shape[axis] == 0 for axis in as_axes("standardize", axes, x.ndim)):
        raise ValueError(f"there are no values to standardize along axes {axes}")
    mean, variance = statistics
    factor, fraction = (
        elementwise.cast(as_tensor(value), x.dtype)
        for value in (scale, are_own / shaping.size(x, axes))
    )
    return Standardize(tuple(axes))(x, mean, variance + epsilon, factor, fraction)
