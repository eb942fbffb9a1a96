"""Standardization by a tensor's own statistics, with the short form of its gradient."""

from pynet import ops
from pynet._typing import TensorLike, override
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Alias, Tensor


class Standardized(Alias):
    """Marks `unit * scale`, where unit = (x - mean) * precision along some axes.

    Its inputs are (that value, x, scale, unit, precision, 1 / count). Differentiating through the
    mean and variance would give the same gradient, but in twice as many passes over x.
    """

    axes: tuple[int, ...]

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor | None:
        _, _, scale, unit, precision, share = node.inputs
        along_unit = ops.sum(upstream * unit, self.axes)
        if index == 2:
            return along_unit if scale.shape else None
        if index != 1:
            return None
        mean, slope = (
            spread(total * share, self.axes) for total in (ops.sum(upstream, self.axes), along_unit)
        )
        return (upstream - mean - unit * slope) * spread(precision * scale, self.axes)


def spread(statistic: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return a reduction over `axes` in a shape that broadcasts against what was reduced."""
    return statistic if axes == tuple(range(len(axes))) else ops.expand_dims(statistic, axes)


def moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance, in two passes so that a large mean loses no precision."""
    mean = ops.mean(x, axes)
    return mean, ops.mean(ops.square(x - spread(mean, axes)), axes)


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
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"there are no values to standardize along axes {axes}")
    mean, variance = statistics
    precision = ops.rsqrt(variance + epsilon)
    unit = (x - spread(mean, axes)) * spread(precision, axes)
    factor, share = (
        ops.cast(as_tensor(value), x.dtype) for value in (scale, are_own / ops.size(x, axes))
    )
    value = unit * (spread(factor, axes) if factor.shape else factor)
    return Standardized(axes)(value, x, factor, unit, precision, share)
