"""Winograd's convolution, which trades most multiplications for additions: when, and how."""

import itertools
import math
from typing import Any, NamedTuple

from pynet.compiler.cpu.geometry import Axis, Geometry
from pynet.compiler.planning.tasks import Target
from pynet.ir.tensor import Primitive, Tensor

# Costs in vector multiply-adds, for each vector at each pair of points.
_TRANSFORM_WORK = 9
_KERNEL_WORK = 24  # it goes through a far cache, twice
_LEAST_CHANNELS = 8  # with fewer, the transforms' vectors are mostly empty
_BLOCK_BYTES = 320 << 10  # of transformed tiles, which must stay in the level-2 cache


def _choices(axis: Axis) -> list[int]:
    """Eight points lose more to rounding than six, so only long kernels get them."""
    return [1] if axis.taps == 1 else [6] if axis.taps < 5 else [6, 8] if axis.taps == 5 else [8]


class Tiling(NamedTuple):
    """A convolution, with the number of points along each axis."""

    geometry: Geometry
    points: tuple[int, ...]

    @property
    def planes(self) -> int:
        """The pairs of points."""
        return math.prod(self.points)

    @property
    def tiles(self) -> int:
        """The tiles of one image."""
        pairs = zip(self.geometry.axes, self.points, strict=True)
        return math.prod(-(-axis.out_length // (points - axis.taps + 1)) for axis, points in pairs)

    @property
    def kernel_plane(self) -> int:
        """The floats between the planes of a transformed kernel: an odd number of cache lines."""
        return (self.geometry.channels * -(-self.geometry.filters // 16) | 1) * 16

    def work(self, target: Target, images: int) -> float:
        """Return the cost for each of that many images, in vector multiply-adds."""
        channels, filters = self.geometry.channels, self.geometry.filters
        inward, outward = (target.vectors(count, "float32") for count in (channels, filters))
        per_tile = channels * outward + _TRANSFORM_WORK * (inward + outward)
        return self.planes * (self.tiles * per_tile + _KERNEL_WORK * channels * outward / images)

    def parameters(self) -> dict[str, Any]:
        """Return the parameters of the kernels in csrc/kernels/winograd.cpp."""
        geometry = self.geometry
        down, across = (
            (points, axis.taps, axis.length, axis.out_length, axis.padding)
            for axis, points in zip(geometry.axes, self.points, strict=True)
        )
        tile_bytes = 4 * self.planes * (geometry.channels + geometry.filters)
        return {
            "down": down,
            "across": across,
            "channels": geometry.channels,
            "filters": geometry.filters,
            "block": min(max(_BLOCK_BYTES // tile_bytes // 12 * 12, 24), 48),
            "kernel_plane": self.kernel_plane,
        }


def best_tiling(geometry: Geometry, dtype: str, target: Target, images: int) -> Tiling | None:
    """Return the cheapest tiling, or None if the method doesn't apply."""
    wide = min(geometry.channels, geometry.filters) >= _LEAST_CHANNELS
    taps = max(axis.taps for axis in geometry.axes)
    if dtype != "float32" or not geometry.can_reverse or not wide or not 1 < taps < 8:
        return None
    options = (
        Tiling(geometry, points) for points in itertools.product(*map(_choices, geometry.axes))
    )
    return min(options, key=lambda tiling: tiling.work(target, images))


class Winograd(Primitive):
    """(images, transformed kernel) → images.

    If `exact_where_flat`, areas of equal pixels are convolved directly, to keep zeros and ties.
    """

    tiling: Tiling
    exact_where_flat: bool
    has_gaps: bool


class WinogradKernel(Primitive):
    """A kernel's values at each pair of points."""

    tiling: Tiling


class WinogradKernelGradient(Primitive):
    """(images, gradient) → kernel."""

    tiling: Tiling


def transformed(kernel: Tensor, tiling: Tiling) -> Tensor:
    """Return the node for a transformed kernel."""
    shape = tiling.planes, tiling.kernel_plane
    return Tensor(WinogradKernel(tiling), (kernel,), shape, kernel.dtype)
