"""Ways to choose a layer's first weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from pynet import _names, _numbers, config, ops, random
from pynet._typing import Array
from pynet.ir import dtypes

_TRUNCATED_DEVIATION = 0.8796256610342398  # of a standard normal cut off at ±2


class Initializer(config.Configurable):
    """Makes an array of a given shape. Subclass it and define `__call__(shape, dtype=None)`."""

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """Return the initial values."""
        return np.asarray(
            self._values(tuple(_numbers.integers("shape", shape))), dtypes.standardize(dtype)
        )

    def _values(self, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape, dtype=None)")


class Constant(Initializer):
    """The same value everywhere, or an array of the weight's shape."""

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def _values(self, shape: tuple[int, ...]) -> Any:
        value = dtypes.as_array(self.value)
        return ops.full(shape, value, dtypes.of_data(value.dtype))


class Zeros(Initializer):
    """All zeros."""

    def _values(self, shape: tuple[int, ...]) -> Any:
        return np.zeros(shape, np.float32)


class Ones(Initializer):
    """All ones."""

    def _values(self, shape: tuple[int, ...]) -> Any:
        return np.ones(shape, np.float32)


class Identity(Initializer):
    """The identity matrix, times `gain`."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def _values(self, shape: tuple[int, ...]) -> Any:
        if len(shape) != 2:
            raise ValueError(f"Identity initializes matrices only, not shape {shape}")
        return self.gain * np.eye(*shape)


class _Random(Initializer):
    """With a seed, every call gives the same values. Without one, every call gives new ones."""

    seed: int | None

    def _generator(self) -> "np.random.Generator":
        return np.random.default_rng(random.new_seed() if self.seed is None else self.seed)

    def _uniform(self, shape: tuple[int, ...], low: float, high: float) -> Any:
        return self._generator().random(shape, np.float32) * (high - low) + low

    def _normal(self, shape: tuple[int, ...], truncated: bool = False) -> Array:
        generator = self._generator()
        values = generator.standard_normal(shape, np.float32)
        while truncated and (outside := np.abs(values) > 2).any():
            values[outside] = generator.standard_normal(outside.sum(), np.float32)
        return values


class RandomUniform(_Random):
    """Values spread evenly over [minval, maxval)."""

    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _values(self, shape: tuple[int, ...]) -> Any:
        return self._uniform(shape, self.minval, self.maxval)


class RandomNormal(_Random):
    """Normally distributed values."""

    _truncated: ClassVar[bool] = False

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _values(self, shape: tuple[int, ...]) -> Any:
        return self._normal(shape, self._truncated) * self.stddev + self.mean


class TruncatedNormal(RandomNormal):
    """Normal values, drawn again while they lie over two deviations from the mean."""

    _truncated = True


class Orthogonal(_Random):
    """A random matrix with orthonormal rows or columns, times `gain`."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        self.gain, self.seed = gain, seed

    def _values(self, shape: tuple[int, ...]) -> Any:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, not shape {shape}")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(self._normal((max(rows, columns), min(rows, columns))).astype(float))
        q *= self.gain * np.sign(np.diag(r))
        return (q if rows >= columns else q.T).reshape(shape)


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the inputs and outputs of a unit, for a kernel of shape (*window, inputs, outputs)."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    window = math.prod(shape[:-2])
    return window * shape[-2], window * shape[-1]


class VarianceScaling(_Random):
    """Values with variance `scale / n`: n counts a unit's inputs, its outputs or their mean."""

    _unsupported: ClassVar[Mapping[str, Any]] = {"input_axes": None, "output_axes": None}

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        **unsupported: Any,
    ) -> None:
        self._refuse(unsupported)
        self.scale = config.check_range("scale", scale, 0)
        self.mode = config.check_choice("mode", mode, "fan_in", "fan_out", "fan_avg")
        choices = "uniform", "truncated_normal", "untruncated_normal", "normal"
        self.distribution = config.check_choice("distribution", distribution, *choices)
        self.seed = seed

    def _values(self, shape: tuple[int, ...]) -> Any:
        fan_in, fan_out = _fans(shape)
        fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
        deviation = math.sqrt(self.scale / max(fans[self.mode], 1))
        if self.distribution == "uniform":
            return self._uniform(shape, -math.sqrt(3) * deviation, math.sqrt(3) * deviation)
        if self.distribution == "untruncated_normal":
            return self._normal(shape) * deviation
        return self._normal(shape, truncated=True) * (deviation / _TRUNCATED_DEVIATION)


class _Preset(VarianceScaling):
    _preset: ClassVar[tuple[float, str, str]]
    _argument_aliases = ("scale", "mode", "distribution")

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(*self._preset, seed, **kwargs)


class GlorotUniform(_Preset):
    """Uniform values with variance 2 / (inputs + outputs). The default for kernels."""

    _preset = 1.0, "fan_avg", "uniform"


class GlorotNormal(_Preset):
    """Truncated normal values with variance 2 / (inputs + outputs)."""

    _preset = 1.0, "fan_avg", "truncated_normal"


class HeUniform(_Preset):
    """Uniform values with variance 2 / inputs, which suits ReLU."""

    _preset = 2.0, "fan_in", "uniform"


class HeNormal(_Preset):
    """Truncated normal values with variance 2 / inputs, which suits ReLU."""

    _preset = 2.0, "fan_in", "truncated_normal"


class LecunUniform(_Preset):
    """Uniform values with variance 1 / inputs."""

    _preset = 1.0, "fan_in", "uniform"


class LecunNormal(_Preset):
    """Truncated normal values with variance 1 / inputs, which suits SELU."""

    _preset = 1.0, "fan_in", "truncated_normal"


constant, identity, ones, orthogonal, zeros = Constant, Identity, Ones, Orthogonal, Zeros
random_normal, random_uniform, truncated_normal = RandomNormal, RandomUniform, TruncatedNormal
glorot_normal, he_normal, lecun_normal = GlorotNormal, HeNormal, LecunNormal
glorot_uniform, he_uniform, lecun_uniform = GlorotUniform, HeUniform, LecunUniform
variance_scaling = VarianceScaling

__all__ = [*_names.exported(globals()), "get"]
_SHORT_NAMES = {"uniform": RandomUniform, "normal": RandomNormal, "zero": Zeros, "one": Ones}
_BY_NAME = config.public(globals(), "Initializer") | _SHORT_NAMES


def get(identifier: Any) -> Callable[..., Any]:
    """Return the initializer that a name, a config or a function of (shape, dtype) stands for."""
    found: Callable[..., Any] = config.resolve("initializer", identifier, _BY_NAME)
    return found
