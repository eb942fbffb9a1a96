"""Pooling layers for sequences, images and volumes."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from pynet import ops
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.ops.elementwise import as_float
from pynet.ops.masks import spread
from pynet.ops.ranges import in_range, range_of
from pynet.ops.window import check_data_format, check_padding, positive_tuple

__all__ = [
    "AveragePooling1D", "AveragePooling2D", "AveragePooling3D", "GlobalAveragePooling1D",
    "GlobalAveragePooling2D", "GlobalAveragePooling3D", "GlobalMaxPooling1D", "GlobalMaxPooling2D",
    "GlobalMaxPooling3D", "MaxPooling1D", "MaxPooling2D", "MaxPooling3D",
]  # fmt: skip


class Spatial(Layer):
    """A layer over `rank` spatial axes, with the channels first or last."""

    rank: ClassVar[int]

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = check_data_format(data_format)

    def _spatial_axes(self, inputs: Tensor) -> range:
        if not isinstance(inputs, Tensor) or inputs.ndim != self.rank + 2:
            raise ValueError(f"needs one input with {self.rank + 2} axes, counting the batch")
        first = 2 if self.data_format == "channels_first" else 1
        return range(first, first + self.rank)


class _Pooling(Spatial):
    _takes_max: ClassVar[bool]

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.pool_size = positive_tuple("pool_size", pool_size, self.rank)
        strides = pool_size if strides is None else strides
        self.strides = positive_tuple("strides", strides, self.rank)
        self.padding = check_padding(padding)

    def call(self, inputs: Tensor) -> Tensor:
        self._spatial_axes(inputs)
        pool = ops.max_pool if self._takes_max else ops.average_pool
        pooled = pool(inputs, self.pool_size, self.strides, self.padding, self.data_format)
        return in_range(pooled, range_of(inputs))


class MaxPooling1D(_Pooling):
    """The maximum of each window along a sequence."""

    rank, _takes_max = 1, True


class MaxPooling2D(_Pooling):
    """The maximum of each window over an image. Of equal values, the first gets the gradient."""

    rank, _takes_max = 2, True


class MaxPooling3D(_Pooling):
    """The maximum of each window over a volume. Of equal values, the first gets the gradient."""

    rank, _takes_max = 3, True


class AveragePooling1D(_Pooling):
    """The mean of each window along a sequence."""

    rank, _takes_max = 1, False


class AveragePooling2D(_Pooling):
    """The mean of each window over an image. Padding doesn't count."""

    rank, _takes_max = 2, False


class AveragePooling3D(_Pooling):
    """The mean of each window over a volume. Padding doesn't count."""

    rank, _takes_max = 3, False


class _GlobalPooling(Spatial):
    _takes_max: ClassVar[bool]

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.keepdims = keepdims

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        axes = self._spatial_axes(inputs)
        if mask is None or mask.ndim < 2:
            pooled = (ops.max if self._takes_max else ops.mean)(inputs, axes, self.keepdims)
        else:
            pooled = self._of_real_steps(as_float(inputs), mask, axes)
        return in_range(pooled, range_of(inputs))

    def _of_real_steps(self, x: Tensor, mask: Tensor, axes: range) -> Tensor:
        """Pool without the padding. A sample that has nothing else gives 0."""
        is_real = ops.expand_dims(mask, 1) if axes[0] == 2 else spread(mask, x)
        sizes = [size if axis in axes else 1 for axis, size in enumerate(ops.shape(x))]
        cells = ops.cast(is_real, x.dtype) * ops.ones(sizes, x.dtype)
        count = ops.sum(cells, axes, self.keepdims)
        if self._takes_max:
            largest = ops.max(ops.where(is_real, x, -math.inf), axes, self.keepdims)
            return ops.where(count > 0, largest, 0)
        return ops.sum(ops.where(is_real, x, 0), axes, self.keepdims) / ops.maximum(count, 1)


class GlobalMaxPooling1D(_GlobalPooling):
    """The maximum of each channel over a whole sequence."""

    rank, _takes_max = 1, True


class GlobalMaxPooling2D(_GlobalPooling):
    """The maximum of each channel over a whole image. Equal values share the gradient."""

    rank, _takes_max = 2, True


class GlobalAveragePooling1D(_GlobalPooling):
    """The mean of each channel over a whole sequence."""

    rank, _takes_max = 1, False


class GlobalAveragePooling2D(_GlobalPooling):
    """The mean of each channel over a whole image."""

    rank, _takes_max = 2, False


class GlobalMaxPooling3D(_GlobalPooling):
    """The maximum of each channel over a whole volume. Equal values share the gradient."""

    rank, _takes_max = 3, True


class GlobalAveragePooling3D(_GlobalPooling):
    """The mean of each channel over a whole volume."""

    rank, _takes_max = 3, False
