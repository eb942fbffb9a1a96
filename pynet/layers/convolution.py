"""Convolution layers for sequences, images and volumes."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

from pynet import config, ops
from pynet._typing import Shape
from pynet.ir import tracing
from pynet.ir.tensor import Tensor
from pynet.layers.building import Biased, describe_weight, known_axis, make_weight
from pynet.ops.masks import filled, step_mask, with_mask
from pynet.ops.window import check_data_format, check_padding, positive_tuple

__all__ = [
    "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose",
    "DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D",
]  # fmt: skip

Sizes = int | Sequence[int]


class _Convolution(Biased):
    """What all convolutions share. Subclasses work with the channels last."""

    rank: ClassVar[int]
    _paddings: ClassVar[tuple[str, ...]] = ("valid", "same")
    _keeps_or_crops: ClassVar[bool] = True
    """Whether its outputs are steps of its inputs, and so can have a mask."""

    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes,
        padding: str,
        data_format: str | None,
        dilation_rate: Sizes,
        activation: Any,
        use_bias: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(activation, use_bias, **kwargs)
        self.kernel_size = positive_tuple("kernel_size", kernel_size, self.rank)
        self.strides = positive_tuple("strides", strides, self.rank)
        self.dilation_rate = positive_tuple("dilation_rate", dilation_rate, self.rank)
        self.padding = check_padding(padding, self._paddings)
        self.data_format = check_data_format(data_format)

    @property
    def _channel_axis(self) -> int:
        return 1 if self.data_format == "channels_first" else -1

    def _geometry(self, padding: str | None = None) -> dict[str, Any]:
        return {
            "strides": self.strides,
            "padding": padding or self.padding,
            "data_format": "channels_last",
            "dilation_rate": self.dilation_rate,
        }

    def _build_kernels(self, channels: int) -> int:
        """Create the kernels, and return the number of output channels."""
        raise NotImplementedError

    def _convolve(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        self._channels = known_axis(input_shape, self._channel_axis, [self.rank + 2])
        self._build_bias(self._build_kernels(self._channels))

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if known_axis(inputs.shape, self._channel_axis, [self.rank + 2]) != self._channels:
            raise ValueError(f"was built for {self._channels} channels")
        mask = step_mask(mask, inputs)
        product = self._convolve(ops.moveaxis(filled(inputs, mask), self._channel_axis, -1))
        x = ops.moveaxis(self._add_bias(product, inputs), -1, self._channel_axis)
        y = tracing.call(self.activation, x)
        return y if mask is None else with_mask(y, self._real_outputs(mask))

    @property
    def _wants_mask(self) -> bool:
        # With a stride, the padding at the start would decide which steps the windows fall on.
        is_plain = self.strides == (1,) and self.data_format == "channels_last"
        return self._takes_mask and is_plain and self._keeps_or_crops

    def _real_outputs(self, mask: Tensor) -> Tensor:
        """Return the mask of the outputs that a sequence would give without its padding."""
        if self.padding != "valid":
            return mask
        gap = self.dilation_rate[0]
        last = (self.kernel_size[0] - 1) * gap
        taps = (mask[:, i : i - last or None] for i in range(0, last + 1, gap))
        return functools.reduce(operator.and_, taps)


class _Conv(_Convolution):
    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Sizes = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        *,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        geometry = kernel_size, strides, padding, data_format, dilation_rate
        super().__init__(*geometry, activation, use_bias, **kwargs)
        self.filters = config.check_count("filters", filters)
        self.groups = config.check_count("groups", groups)
        if filters % groups:
            raise ValueError(f"{filters} filters cannot be split into {groups} groups")
        describe_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)

    def _build_kernels(self, channels: int) -> int:
        if channels % self.groups:
            raise ValueError(f"{channels} channels cannot be split into {self.groups} groups")
        shape = *self.kernel_size, channels // self.groups, self.filters
        self.kernel = make_weight(self, "kernel", shape)
        return self.filters

    def _convolve(self, x: Tensor) -> Tensor:
        if self.padding != "causal":
            return ops.conv(x, self.kernel, **self._geometry())
        x = ops.pad(x, [(0, 0), (self.dilation_rate[0] * (self.kernel_size[0] - 1), 0), (0, 0)])
        return ops.conv(x, self.kernel, **self._geometry("valid"))


class Conv1D(_Conv):
    """Convolution over sequences. With `padding="causal"`, no output depends on a later input."""

    rank = 1
    _paddings = ("valid", "same", "causal")


class Conv2D(_Conv):
    """Convolution over images. The kernel is (height, width, channels / groups, filters).

    >>> pynet.layers.Conv2D(16, 3, strides=2, padding="same")(np.ones((5, 28, 28, 1))).shape
    (5, 14, 14, 16)
    """

    rank = 2


class Conv3D(_Conv):
    """Convolution over volumes. The kernel is (depth, height, width, channels / groups, filters).

    >>> pynet.layers.Conv3D(4, 3)(np.ones((2, 5, 8, 8, 1))).shape
    (2, 3, 6, 6, 4)
    """

    rank = 3


class _ConvTranspose(_Conv):
    _keeps_or_crops = False

    _argument_aliases = (*_Conv._argument_aliases, "groups")

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        output_padding: Sizes | None = None,
        data_format: str | None = None,
        dilation_rate: Sizes = 1,
        activation: Any = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        config.check_off(type(self).__name__, "groups", kwargs.pop("groups", 1), 1)
        geometry = kernel_size, strides, padding, data_format, dilation_rate
        super().__init__(filters, *geometry, 1, activation, use_bias, **kwargs)
        self.output_padding = None if output_padding is None else self._extras(output_padding)

    def _extras(self, given: Sizes) -> tuple[int, ...]:
        extras = tuple(given) if isinstance(given, Sequence) else (given,) * self.rank
        pairs = zip(extras, self.strides, strict=False)
        if len(extras) != self.rank or not all(0 <= extra < stride for extra, stride in pairs):
            raise ValueError(f"output_padding {given} must lie below the strides {self.strides}")
        return extras

    def _build_kernels(self, channels: int) -> int:
        self.kernel = make_weight(self, "kernel", (*self.kernel_size, self.filters, channels))
        return self.filters

    def _convolve(self, x: Tensor) -> Tensor:
        if self.output_padding is None:
            return ops.conv_transpose(x, self.kernel, **self._geometry())
        y = ops.conv_transpose(x, self.kernel, **self._geometry("valid"))
        before, after = zip(*map(self._margins, range(self.rank), self.output_padding), strict=True)
        y = ops.pad(y, [(0, 0), *((0, max(cells, 0)) for cells in after), (0, 0)])
        cuts = [slice(-a, b if b < 0 else None) for a, b in zip(before, after, strict=True)]
        return y[:, *cuts]

    def _margins(self, axis: int, extra: int) -> tuple[int, int]:
        """Return the cells to add at each end of the "valid" result. Negative ones are cut off."""
        reach = (self.kernel_size[axis] - 1) * self.dilation_rate[axis] + 1
        surplus = max(self.strides[axis] - reach, 0)
        if self.padding == "valid":
            return 0, extra - surplus
        change = reach % 2 + extra - reach
        before = min(-(-change // 2), 0)
        return before, change - before - surplus


class Conv1DTranspose(_ConvTranspose):
    """The transpose of Conv1D, which lengthens sequences by the stride."""

    rank = 1


class Conv2DTranspose(_ConvTranspose):
    """The transpose of Conv2D, which enlarges images by the strides."""

    rank = 2


class Conv3DTranspose(_ConvTranspose):
    """The transpose of Conv3D, which enlarges volumes by the strides."""

    rank = 3

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        data_format: str | None = None,  # ahead of output_padding in 3D alone, as in Keras
        output_padding: Sizes | None = None,
        dilation_rate: Sizes = 1,
        activation: Any = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        geometry = kernel_size, strides, padding, output_padding, data_format, dilation_rate
        super().__init__(filters, *geometry, activation, use_bias, **kwargs)


class _DepthwiseConv(_Convolution):
    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Sizes = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        *,
        depthwise_regularizer: Any = None,
        depthwise_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        geometry = kernel_size, strides, padding, data_format, dilation_rate
        super().__init__(*geometry, activation, use_bias, **kwargs)
        self.depth_multiplier = config.check_count("depth_multiplier", depth_multiplier)
        settings = depthwise_initializer, depthwise_regularizer, depthwise_constraint
        describe_weight(self, "depthwise", *settings)

    def _build_kernels(self, channels: int) -> int:
        shape = *self.kernel_size, channels, self.depth_multiplier
        self.depthwise_kernel = make_weight(self, "depthwise", shape, "depthwise_kernel")
        self.kernel = self.depthwise_kernel
        return channels * self.depth_multiplier

    def _convolve(self, x: Tensor) -> Tensor:
        return ops.depthwise_conv(x, self.depthwise_kernel, **self._geometry())


class DepthwiseConv1D(_DepthwiseConv):
    """Convolves each channel of a sequence on its own, with `depth_multiplier` filters."""

    rank = 1


class DepthwiseConv2D(_DepthwiseConv):
    """Convolves each channel of an image on its own, with `depth_multiplier` filters."""

    rank = 2


class _SeparableConv(_DepthwiseConv):
    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Sizes = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        *,
        pointwise_initializer: Any = "glorot_uniform",
        pointwise_regularizer: Any = None,
        pointwise_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        geometry = kernel_size, strides, padding, depth_multiplier, data_format, dilation_rate
        super().__init__(*geometry, activation, use_bias, **kwargs)
        self.filters = config.check_count("filters", filters)
        settings = pointwise_initializer, pointwise_regularizer, pointwise_constraint
        describe_weight(self, "pointwise", *settings)

    def _build_kernels(self, channels: int) -> int:
        shape = *[1] * self.rank, super()._build_kernels(channels), self.filters
        self.pointwise_kernel = make_weight(self, "pointwise", shape, "pointwise_kernel")
        return self.filters

    def _convolve(self, x: Tensor) -> Tensor:
        return super()._convolve(x) @ ops.reshape(self.pointwise_kernel, (-1, self.filters))


class SeparableConv1D(_SeparableConv):
    """A depthwise convolution over sequences, then a dense mix of its channels."""

    rank = 1


class SeparableConv2D(_SeparableConv):
    """A depthwise convolution over images, then a dense mix of its channels."""

    rank = 2
