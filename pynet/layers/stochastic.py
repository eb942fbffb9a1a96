"""Layers that are random in training, and pass their input through otherwise."""

from collections.abc import Sequence
from typing import Any

from pynet import config, ops, random
from pynet.ir.shapes import as_shape
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.pooling import Spatial
from pynet.ops.ranges import in_range, range_of

__all__ = [
    "Dropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D", "SpatialDropout2D",
    "SpatialDropout3D",
]  # fmt: skip


class Seeded(Layer):
    """A layer that is random in training. Without a seed, it draws from its model's generator."""

    _fixed = ("seed",)
    _casts_inputs = True

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self._generator = None if seed is None else random.SeedGenerator(seed)
        if self._generator is not None:
            self._state.append(self._generator.state)


class Stochastic(Seeded):
    """A layer that perturbs its input in training."""

    def _perturb(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return in_range(self._perturb(inputs), range_of(inputs)) if training else inputs


class Dropout(Stochastic):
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
        self.noise_shape = None if noise_shape is None else as_shape(tuple(noise_shape))

    def _perturb(self, x: Tensor) -> Tensor:
        return random.dropout(x, self.rate, self.noise_shape, self._generator) if self.rate else x


class _SpatialDropout(Stochastic, Spatial):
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


class SpatialDropout3D(_SpatialDropout):
    """Dropout of whole channels of a volume."""

    rank = 3


class GaussianNoise(Stochastic):
    """Adds normal noise."""

    def __init__(self, stddev: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.stddev = config.check_range("stddev", stddev, 0)

    def _perturb(self, x: Tensor) -> Tensor:
        return x + random.normal(ops.shape(x), 0.0, self.stddev, x.dtype, self._generator)


class GaussianDropout(Stochastic):
    """Multiplies by normal noise with the mean and variance of a dropout at this rate."""

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(seed, **kwargs)
        self.rate = config.check_range("rate", rate, 0, 1, below=True)

    def _perturb(self, x: Tensor) -> Tensor:
        deviation = (self.rate / (1 - self.rate)) ** 0.5
        return x * random.normal(ops.shape(x), 1.0, deviation, x.dtype, self._generator)
