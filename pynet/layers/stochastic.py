"""Layers that are random in training, and pass their input through otherwise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet import _restoring, config, ops, random
from pynet._typing import override
from pynet.graph.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.pooling import Spatial
from pynet.layers.reshaping import INTERPOLATIONS

_FILL_MODES = "reflect", "wrap", "nearest", "constant"
_FLIPS = "horizontal", "vertical", "horizontal_and_vertical"


class _Stochastic(Layer):
    """Without a seed, a layer draws from the generator of the model that it is in."""

    _fixed = ("seed",)
    _casts_inputs = True

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self._generator = None if seed is None else random.SeedGenerator(seed)
        if self._generator is not None:
            self._state.append(self._generator.state)

    def _perturb(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    @override
    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self._perturb(inputs) if training else inputs


class Dropout(_Stochastic):
    """Zeroes each element with probability `rate`, and scales the others to keep the mean."""

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.rate = config.check_range("rate", rate, 0, 1, below=True)
        self.noise_shape = noise_shape

    def _perturb(self, x: Tensor) -> Tensor:
        return random.dropout(x, self.rate, self.noise_shape, self._generator) if self.rate else x


class _SpatialDropout(_Stochastic, Spatial):
    def __init__(
        self, rate: float, data_format: str | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed, data_format=data_format, **kwargs)
        self.rate = config.check_range("rate", rate, 0, 1, below=True)

    def _perturb(self, x: Tensor) -> Tensor:
        shape = [1 if axis in self._spatial_axes(x) else None for axis in range(x.ndim)]
        return random.dropout(x, self.rate, shape, self._generator)


class SpatialDropout1D(_SpatialDropout):
    """Dropout of whole channels of a sequence."""

    rank = 1

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        kwargs.setdefault("data_format", "channels_last")  # whatever the global one, as in Keras
        super().__init__(rate, seed=seed, **kwargs)


class SpatialDropout2D(_SpatialDropout):
    """Dropout of whole channels of an image."""

    rank = 2


class GaussianNoise(_Stochastic):
    """Adds normal noise."""

    def __init__(self, stddev: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.stddev = config.check_range("stddev", stddev, 0)

    def _perturb(self, x: Tensor) -> Tensor:
        return x + random.normal(ops.shape(x), 0.0, self.stddev, x.dtype, self._generator)


class GaussianDropout(_Stochastic):
    """Multiplies by normal noise with the mean and variance of a dropout at this rate."""

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.rate = config.check_range("rate", rate, 0, 1, below=True)

    def _perturb(self, x: Tensor) -> Tensor:
        deviation = (self.rate / (1 - self.rate)) ** 0.5
        return x * random.normal(ops.shape(x), 1.0, deviation, x.dtype, self._generator)


class _Augmentation(_Stochastic, Spatial):
    """A random change to each image of a batch, or to a single image.

    Called on arrays with no `training` argument, it augments them, so it can serve in a generator.
    """

    rank = 2

    def _change(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _perturb(self, x: Tensor) -> Tensor:
        return self._change(x[None])[0] if x.ndim == 3 else self._change(x)

    @override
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
        down, across = self._spatial_axes(images)
        axes = {"vertical": (down,), "horizontal": (across,)}.get(self.mode, (down, across))
        chosen = random.uniform((ops.shape(images)[0], 1, 1, 1), seed=self._generator) < 0.5
        return ops.where(chosen, ops.flip(images, axes), images)


def _bounds(name: str, factor: float | Sequence[float]) -> tuple[float, float]:
    low, high = factor if isinstance(factor, Sequence) else (-abs(factor), abs(factor))
    return config.check_range(name, low, -1, 1), config.check_range(name, high, low, 1)


class RandomTranslation(_Augmentation):
    """Shifts each image down and right by random fractions of its size.

    A factor is a range (low, high), or f for (-f, f). `fill_mode` is "reflect", "wrap", "nearest"
    or "constant"; `interpolation` is "bilinear" or "nearest".
    """

    def __init__(
        self,
        height_factor: float | Sequence[float],
        width_factor: float | Sequence[float],
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.height_factor = _bounds("height_factor", height_factor)
        self.width_factor = _bounds("width_factor", width_factor)
        self.fill_mode = config.check_choice("fill_mode", fill_mode, *_FILL_MODES)
        self.interpolation = config.check_choice("interpolation", interpolation, *INTERPOLATIONS)
        self.fill_value = fill_value

    def _change(self, images: Tensor) -> Tensor:
        level = self.fill_value if self.fill_mode == "constant" else 0.0
        x = images - level
        down, across = self._spatial_axes(images)
        for axis, bounds in [(down, self.height_factor), (across, self.width_factor)]:
            if bounds != (0, 0):
                x = self._shift(x, axis, bounds)
        return x + level if level else x

    def _shift(self, images: Tensor, axis: int, bounds: tuple[float, float]) -> Tensor:
        """Resample one axis, as a product with each image's own interpolation matrix."""
        lines = ops.moveaxis(images, axis, 1)
        rows, length, *rest = ops.shape(lines)
        if isinstance(length, Tensor):
            raise ValueError("the size of the images must be known")
        _restoring.claim(length, "the interpolation")
        cells = np.arange(length)
        shift = random.uniform((rows, 1, 1), *bounds, images.dtype, self._generator) * length
        source = cells[:, None] - shift
        if self.interpolation == "nearest":
            source = ops.floor(source + 0.5)
        below = ops.floor(source)
        matrices = ops.where(self._inside(below, length) == cells, 1 - (source - below), 0)
        matrices += ops.where(self._inside(below + 1, length) == cells, source - below, 0)
        shifted = matrices @ ops.reshape(lines, (rows, length, rest[0] * rest[1]))
        return ops.moveaxis(ops.reshape(shifted, (rows, length, *rest)), 1, axis)

    def _inside(self, index: Tensor, length: int) -> Tensor:
        """Return the cell that stands in for one that may lie outside the image."""
        if self.fill_mode == "constant":
            return index
        if self.fill_mode == "nearest":
            return ops.clip(index, 0, length - 1)
        period = length if self.fill_mode == "wrap" else 2 * length
        wrapped = index - period * ops.floor((index + 0.5) / period)
        return wrapped if self.fill_mode == "wrap" else ops.minimum(wrapped, period - 1 - wrapped)
