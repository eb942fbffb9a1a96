"""Layers that rearrange, pad, crop or enlarge their input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet import _restoring, config, ops
from pynet._typing import Array
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.pooling import Spatial
from pynet.ops.masks import mask_of
from pynet.ops.slicing import cut
from pynet.ops.window import check_data_format, positive_tuple

__all__ = [
    "Cropping1D", "Cropping2D", "Cropping3D", "Flatten", "Permute", "RepeatVector", "Reshape",
    "UpSampling1D", "UpSampling2D", "UpSampling3D", "ZeroPadding1D", "ZeroPadding2D",
    "ZeroPadding3D",
]  # fmt: skip

INTERPOLATIONS = "nearest", "bilinear"


def _rows(x: Tensor) -> Any:
    if not x.shape:
        raise ValueError("needs a batch of samples, not a single number")
    return ops.shape(x)[0]


class Flatten(Layer):
    """Makes a vector of each sample. Channels that come first are moved last before that."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = check_data_format(data_format)

    def call(self, inputs: Tensor) -> Tensor:
        moves = self.data_format == "channels_first" and inputs.ndim > 2
        x = ops.moveaxis(inputs, 1, -1) if moves else inputs
        return ops.reshape(x, (_rows(x), ops.size(x, range(1, x.ndim))))


class Reshape(Layer):
    """Gives each sample another shape, in which one size may be -1."""

    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = tuple(config.check_count("target_shape", n, -1) for n in target_shape)

    def call(self, inputs: Tensor) -> Tensor:
        size, wanted = ops.size(inputs, range(1, inputs.ndim)), int(np.prod(self.target_shape))
        if isinstance(size, int) and wanted >= 0 and size != wanted:
            raise ValueError(f"cannot arrange a sample's {size} elements as {self.target_shape}")
        return ops.reshape(inputs, (_rows(inputs), *self.target_shape))


class Permute(Layer):
    """Reorders each sample's axes, which are numbered from 1."""

    def __init__(self, dims: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dims = tuple(dims)
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise ValueError(f"dims must hold each of 1..{len(dims)} once, not {dims!r}")

    def call(self, inputs: Tensor) -> Tensor:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    """Makes a sequence of n copies of each vector."""

    def __init__(self, n: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n = config.check_count("n", n)

    def call(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 2:
            raise ValueError("needs an input with 2 axes, counting the batch")
        return ops.repeat(inputs[:, None], self.n, 1)


Margins = int | Sequence[int | Sequence[int]]


def _margins(name: str, value: Any, rank: int) -> tuple[tuple[int, int], ...]:
    """Return (before, after) for each axis, from one number, one for each axis, or such pairs."""
    per_axis = [value] * rank if rank == 1 or np.isscalar(value) else list(value)
    pairs = [(item, item) if np.isscalar(item) else tuple(item) for item in per_axis]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{name} needs a number or a pair for each of {rank} axes, not {value!r}")
    return tuple((config.check_count(name, a, 0), config.check_count(name, b, 0)) for a, b in pairs)


class _ZeroPadding(Spatial):
    def __init__(self, padding: Margins = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        _margins("padding", padding, self.rank)
        self.padding = padding

    def call(self, inputs: Tensor) -> Tensor:
        widths = _margins("padding", self.padding, self.rank)
        margins = dict(zip(self._spatial_axes(inputs), widths, strict=True))
        return ops.pad(inputs, [margins.get(axis, (0, 0)) for axis in range(inputs.ndim)])


class ZeroPadding1D(_ZeroPadding):
    """Adds zeros before and after a sequence."""

    rank = 1


class ZeroPadding2D(_ZeroPadding):
    """Adds zeros around an image: one width, (rows, columns) or ((top, bottom), (left, right))."""

    rank = 2


class ZeroPadding3D(_ZeroPadding):
    """Adds zeros around a volume: one width, one for each axis, or (before, after) for each."""

    rank = 3


class _Cropping(Spatial):
    def __init__(
        self, cropping: Margins = 0, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        _margins("cropping", cropping, self.rank)
        self.cropping = cropping

    def call(self, inputs: Tensor) -> Tensor:
        widths = _margins("cropping", self.cropping, self.rank)
        cuts = [slice(before, -after or None) for before, after in widths]
        result = inputs[(*[slice(None)] * self._spatial_axes(inputs)[0], *cuts)]
        if (mask := mask_of(inputs)) is not None and mask_of(result) is not mask:
            raise ValueError("gets a mask, and would crop padding in some rows but data in others")
        if 0 in result.shape:
            raise ValueError(f"cropping by {self.cropping} leaves nothing")
        return result


class Cropping1D(_Cropping):
    """Cuts steps off both ends of a sequence."""

    rank = 1

    def __init__(self, cropping: Margins = 1, **kwargs: Any) -> None:
        kwargs.setdefault("data_format", "channels_last")  # whatever the global one, as in Keras
        super().__init__(cropping, **kwargs)


class Cropping2D(_Cropping):
    """Cuts off an image's edges: one width, (rows, columns) or ((top, bottom), (left, right))."""

    rank = 2


class Cropping3D(_Cropping):
    """Cuts off a volume's faces: one width, one for each axis, or (before, after) for each."""

    rank = 3

    def __init__(
        self, cropping: Margins = 1, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(cropping, data_format, **kwargs)


def _linear_weights(factor: int) -> Array:
    """Return how each of a cell's new cells mixes it with the ones before and after."""
    _restoring.claim(3 * factor, "the interpolation")
    offsets = (np.arange(factor) + 0.5) / factor - 0.5
    return np.stack([np.maximum(-offsets, 0), 1 - np.abs(offsets), np.maximum(offsets, 0)])


def _interpolate(x: Tensor, factor: int, axis: int) -> Tensor:
    before = ops.concatenate([cut(x, axis, None, 1), cut(x, axis, None, -1)], axis)
    after = ops.concatenate([cut(x, axis, 1, None), cut(x, axis, -1, None)], axis)
    weights = _linear_weights(factor).reshape(3, factor, *[1] * (x.ndim - axis - 1))
    first, second, third = (
        ops.expand_dims(cells, axis + 1) * weight
        for cells, weight in zip((before, x, after), weights, strict=True)
    )
    sizes = list(ops.shape(x))
    sizes[axis] *= factor
    return ops.reshape(first + second + third, sizes)


class _UpSampling(Spatial):
    def __init__(
        self,
        size: int | Sequence[int] = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.size = positive_tuple("size", size, self.rank)
        self.interpolation = config.check_choice("interpolation", interpolation, *INTERPOLATIONS)

    def call(self, inputs: Tensor) -> Tensor:
        enlarge = ops.repeat if self.interpolation == "nearest" else _interpolate
        for axis, factor in reversed(list(zip(self._spatial_axes(inputs), self.size, strict=True))):
            inputs = enlarge(inputs, factor, axis)
        return inputs


class UpSampling1D(_UpSampling):
    """Repeats each step of a sequence."""

    rank = 1

    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        kwargs.setdefault("data_format", "channels_last")  # whatever the global one, as in Keras
        super().__init__(size, **kwargs)


class UpSampling2D(_UpSampling):
    """Enlarges an image by whole factors, with "nearest" or "bilinear" interpolation."""

    rank = 2


class UpSampling3D(_UpSampling):
    """Enlarges a volume by whole factors, with copies of each cell by default."""

    rank = 3
