"""Layers that change each image at random in training."""

import math
from collections.abc import Sequence
from typing import Any

from pynet import _restoring, config, ops, random
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.layers.pooling import Spatial
from pynet.layers.reshaping import INTERPOLATIONS
from pynet.layers.stochastic import Stochastic
from pynet.ops.creation import Range
from pynet.ops.lookup import Take
from pynet.ops.shaping import split_sizes

__all__ = [
    "RandomBrightness", "RandomContrast", "RandomFlip", "RandomRotation", "RandomTranslation",
    "RandomZoom",
]  # fmt: skip

_FILL_MODES = "reflect", "wrap", "nearest", "constant"
_FLIPS = "horizontal", "vertical", "horizontal_and_vertical"
_Factor = float | Sequence[float]


def _bounds(name: str, factor: _Factor, least: float = -1) -> tuple[float, float]:
    """Return the range that a pair stands for. A number f stands for -f, or `least`, to f."""
    ends = factor if isinstance(factor, Sequence) else (max(-abs(factor), least), abs(factor))
    if len(ends) != 2:
        raise ValueError(f"{name} must be a number or a pair, not {factor!r}")
    low, high = sorted(config.check_range(name, end, least, 1) for end in ends)
    return low, high


class _Augmentation(Stochastic, Spatial):
    """A random change to each image of a batch, or to a single image.

    Called on arrays with no `training` argument, it augments them, so it can serve in a generator.
    """

    rank = 2

    def _change(self, images: Tensor) -> Tensor:
        """Return the changed images. Both have their channels last."""
        raise NotImplementedError

    def _draw(self, images: Tensor, low: float, high: float, rank: int = 4) -> Tensor:
        """Return a number for each image, along the first of `rank` axes."""
        shape = ops.shape(images)[0], *[1] * (rank - 1)
        return random.uniform(shape, low, high, images.dtype, self._generator)

    def _perturb(self, x: Tensor) -> Tensor:
        if x.ndim == 3:
            return self._perturb(x[None])[0]
        channels = 3 if self._spatial_axes(x).start == 1 else 1
        return ops.moveaxis(self._change(ops.moveaxis(x, channels, -1)), -1, channels)

    def call(self, inputs: Tensor, training: bool = True) -> Tensor:
        return super().call(inputs, training)


class RandomFlip(_Augmentation):
    """Mirrors half of the images: "horizontal", "vertical" or "horizontal_and_vertical".

    As in Keras, the last mirrors an image both ways or not at all. Two layers flip independently.
    """

    def __init__(
        self, mode: str = "horizontal_and_vertical", seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.mode = config.check_choice("mode", mode, *_FLIPS)

    def _change(self, images: Tensor) -> Tensor:
        axes = {"vertical": (1,), "horizontal": (2,)}.get(self.mode, (1, 2))
        return ops.where(self._draw(images, 0, 1) < 0.5, ops.flip(images, axes), images)


class _Lighting(_Augmentation):
    """A change to the values of the pixels, which are then clipped to `value_range`."""

    _least_factor = -1

    def __init__(
        self,
        factor: _Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.factor = _bounds("factor", factor, self._least_factor)
        if not isinstance(value_range, Sequence) or len(value_range) != 2:
            raise ValueError(f"value_range must be a pair (low, high), not {value_range!r}")
        self.value_range = min(value_range), max(value_range)


class RandomBrightness(_Lighting):
    """Adds a random fraction of `value_range` to each image, and clips it to that range.

    `factor` is a range (low, high), or f for (-f, f).
    """

    def _change(self, images: Tensor) -> Tensor:
        low, high = self.value_range
        return ops.clip(images + self._draw(images, *self.factor) * (high - low), low, high)


class RandomContrast(_Lighting):
    """Stretches each channel about its mean, and clips it to `value_range`.

    A `factor` of (a, b) stretches each image by between 1 - a and 1 + b. As in Keras, f is (0, f).
    """

    _least_factor = 0

    def _change(self, images: Tensor) -> Tensor:
        less, more = self.factor
        mean = ops.mean(images, (1, 2), keepdims=True)
        stretched = (images - mean) * self._draw(images, 1 - less, 1 + more) + mean
        return ops.clip(stretched, *self.value_range)


class _Warp(_Augmentation):
    """Reads each pixel from another place in its image, which may lie between cells or outside."""

    def __init__(
        self, fill_mode: str, interpolation: str, seed: int | None, fill_value: float, **kwargs: Any
    ) -> None:
        super().__init__(seed, **kwargs)
        self.fill_mode = config.check_choice("fill_mode", fill_mode, *_FILL_MODES)
        self.interpolation = config.check_choice("interpolation", interpolation, *INTERPOLATIONS)
        self.fill_value = fill_value

    def _warp(self, images: Tensor) -> Tensor:
        """Return the moved images, with zeros where a constant is to fill them."""
        raise NotImplementedError

    def _change(self, images: Tensor) -> Tensor:
        level = self.fill_value if self.fill_mode == "constant" else 0.0
        return self._warp(images - level) + level if level else self._warp(images)

    def _taps(self, place: Tensor, length: Any) -> list[tuple[Tensor, Tensor]]:
        """Return the cells of an axis from which a place is interpolated, each with its weight."""
        if self.interpolation == "nearest":
            return [self._inside(ops.floor(place + 0.5), ops.ones_like(place), length)]
        below = ops.floor(place)
        past = place - below
        return [self._inside(below, 1 - past, length), self._inside(below + 1, past, length)]

    def _inside(self, cell: Tensor, weight: Tensor, length: Any) -> tuple[Tensor, Tensor]:
        """Return the cell and the weight that stand in for a cell that may lie outside."""
        if self.fill_mode in ("nearest", "constant"):
            edge = ops.clip(cell, 0, length - 1)
            return edge, weight * (edge == cell) if self.fill_mode == "constant" else weight
        period = length if self.fill_mode == "wrap" else 2 * length
        cell -= period * ops.floor((cell + 0.5) / period)
        return cell if self.fill_mode == "wrap" else ops.minimum(cell, period - 1 - cell), weight

    def _resample(self, images: Tensor, axis: int, scale: Any = 1, shift: Any = 0) -> Tensor:
        """Scale one axis about its centre and shift it, as a product with each image's matrix."""
        turned = ops.moveaxis(images, axis, 1)
        rows, length, *rest = ops.shape(turned)
        cells, centre = _cells(length, images.dtype)
        places = (cells[:, None] - centre) * scale + centre - shift * length
        first, *others = (ops.where(at == cells, w, 0) for at, w in self._taps(places, length))
        moved = sum(others, first) @ ops.reshape(turned, (rows, length, rest[0] * rest[1]))
        return ops.moveaxis(ops.reshape(moved, (rows, length, *rest)), 1, axis)


def _cells(length: Any, dtype: str) -> tuple[Tensor, Any]:
    """Return the positions along an axis, and its centre."""
    if not isinstance(length, Tensor):
        _restoring.claim(length, "the interpolation")
    cells = ops.cast(as_tensor(ops.arange(length)), dtype)
    return cells, (ops.cast(as_tensor(length), dtype) - 1) / 2


class RandomTranslation(_Warp):
    """Shifts each image down and right by random fractions of its size.

    A factor is a range (low, high), or f for (-f, f). `fill_mode` is "reflect", "wrap", "nearest"
    or "constant"; `interpolation` is "bilinear" or "nearest".
    """

    def __init__(
        self,
        height_factor: _Factor,
        width_factor: _Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **kwargs)
        self.height_factor = _bounds("height_factor", height_factor)
        self.width_factor = _bounds("width_factor", width_factor)

    def _warp(self, images: Tensor) -> Tensor:
        for axis, bounds in [(1, self.height_factor), (2, self.width_factor)]:
            if bounds != (0, 0):
                images = self._resample(images, axis, shift=self._draw(images, *bounds, rank=3))
        return images


class RandomZoom(_Warp):
    """Zooms each image out by a random fraction of its size, or in if that is negative.

    With no `width_factor` the aspect stays. The arguments are otherwise `RandomTranslation`'s.
    """

    def __init__(
        self,
        height_factor: _Factor,
        width_factor: _Factor | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **kwargs)
        self.height_factor = _bounds("height_factor", height_factor)
        self.width_factor = None if width_factor is None else _bounds("width_factor", width_factor)

    def _warp(self, images: Tensor) -> Tensor:
        down = across = 1 + self._draw(images, *self.height_factor, rank=3)
        if self.width_factor is not None:
            across = 1 + self._draw(images, *self.width_factor, rank=3)
        return self._resample(self._resample(images, 1, scale=down), 2, scale=across)


class RandomRotation(_Warp):
    """Turns each image anticlockwise about its centre, by a random fraction of a full turn.

    The arguments are like `RandomTranslation`'s.
    """

    def __init__(
        self,
        factor: _Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **kwargs)
        self.factor = _bounds("factor", factor)

    def _warp(self, images: Tensor) -> Tensor:
        rows, height, width, channels = ops.shape(images)
        (ys, middle), (xs, centre) = _cells(height, images.dtype), _cells(width, images.dtype)
        y, x = ys[:, None] - middle, xs - centre
        angle = 2 * math.pi * self._draw(images, *self.factor, rank=3)
        cos, sin = ops.cos(angle), ops.sin(angle)
        image_rows = self._taps(middle + sin * x + cos * y, height)
        columns = self._taps(centre + cos * x - sin * y, width)

        # A batch may have more pixels than float32 can count.
        pixels = ops.reshape(images, (-1, channels))
        sizes, unknown = split_sizes(self.name, rows)
        addresses = Range(sizes, addresses_rows=True)(*unknown) if unknown else ops.arange(rows)
        first_rows = ops.cast(as_tensor(addresses), "float64")[:, None, None] * height
        take = Take(self.name, within_rows=True)
        first, *others = (
            take(pixels, (first_rows + row) * width + column) * (a * b)[..., None]
            for row, a in image_rows
            for column, b in columns
        )
        return ops.reshape(sum(others, first), (rows, height, width, channels))
