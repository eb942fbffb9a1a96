"""Standardization by a tensor's own statistics, with the short form of its gradient."""

from collections.abc import Sequence

from pynet._typing import TensorLike
from pynet.ir.dispatch import recorded
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops import elementwise, functions, reduction, shaping
from pynet.ops.shaping import as_axes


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
