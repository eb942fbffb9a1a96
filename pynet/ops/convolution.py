"""Convolution as deep learning means it, with the kernel not flipped.

The three primitives are each other's gradients.
"""

from collections.abc import Sequence
from typing import Any

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops import sequences, shaping
from pynet.ops.elementwise import unify
from pynet.ops.shaping import Sized, split_sizes
from pynet.ops.window import Span, Window, as_images, make_window, spatial_rank

__all__ = ["conv", "conv_transpose", "depthwise_conv"]


class Conv(Primitive):
    """(images, kernel) → images. The kernel is (height, width, channels per group, filters)."""

    window: Window
    groups: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x, kernel = inputs
        return (*self.window.slide("conv", x.shape), kernel.shape[3]), x.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        x, kernel = node.inputs
        of_images = _input_gradient(upstream, kernel, shaping.shape(x), self.window, self.groups)
        return of_images, ConvKernelGradient(self.window, self.groups)(x, upstream)

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps" if index == axis == 0 else "mixes"


class ConvInputGradient(Sized):
    """(gradient, kernel) → images of the given sizes: a transposed convolution."""

    window: Window
    groups: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        if 0 in inputs[0].shape[1:3]:
            raise ValueError(f"conv_transpose: images of shape {inputs[0].shape} have no pixels")
        return self.sizes, inputs[0].dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        gradient, kernel = node.inputs[:2]
        of_kernel = ConvKernelGradient(self.window, self.groups)(upstream, gradient)
        return Conv(self.window, self.groups)(upstream, kernel), of_kernel

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps" if index == axis == 0 else "mixes"


class ConvKernelGradient(Primitive):
    """(images, gradient) → kernel."""

    window: Window
    groups: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x, gradient = inputs
        size = (span.size for span in self.window)
        return (*size, (x.shape[3] or 0) // self.groups, gradient.shape[3]), x.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        x, gradient = node.inputs
        of_images = _input_gradient(gradient, upstream, shaping.shape(x), self.window, self.groups)
        return of_images, Conv(self.window, self.groups)(x, upstream)

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "sum" if axis == 0 else "mixes"


def _input_gradient(
    gradient: Tensor, kernel: Tensor, shape: Sequence[Any], window: Window, groups: int
) -> Tensor:
    sizes, unknown = split_sizes("conv", shape)
    return ConvInputGradient(sizes, window, groups)(gradient, kernel, *unknown)


def _prepare(
    caller: str, inputs: TensorLike, kernel: TensorLike, strides: Any, dilation: Any, padding: str
) -> tuple[Tensor, Tensor, Window]:
    """Return the inputs, the kernel with two spatial axes, and the window."""
    x, weights = unify(inputs, kernel, at_least="float")
    rank = spatial_rank(caller, x)
    if weights.ndim != x.ndim or not all(weights.shape):
        raise ValueError(
            f"{caller}: a kernel of shape {weights.shape} doesn't suit inputs of shape {x.shape}"
        )
    window = make_window(rank, weights.shape[:rank], strides, dilation, padding)
    return x, weights if rank == 2 else shaping.expand_dims(weights, 0), window


def _channel_clash(caller: str, images: Tensor, kernel: Tensor) -> ValueError:
    return ValueError(
        f"{caller}: a kernel of shape {kernel.shape} doesn't suit {images.shape[3]} channels"
    )


@eager(2, by_rows=True, keras="nn")
def conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: int | Sequence[int] = 1,
) -> Tensor:
    """Convolve a batch of sequences or images with a kernel of shape (*size, channels, filters).

    If the inputs have several times the kernel's channels, they are convolved in that many groups.
    """
    x, weights, window = _prepare("conv", inputs, kernel, strides, dilation_rate, padding)

    def convolve(images: Tensor) -> Tensor:
        groups, rest = divmod(images.shape[3] or 0, weights.shape[2] or 1)
        if rest or not groups or (weights.shape[3] or 0) % groups:
            raise _channel_clash("conv", images, weights)
        return Conv(window, groups)(images, weights)

    return as_images(x, data_format, convolve)


@eager(2, by_rows=True, keras="nn")
def depthwise_conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: int | Sequence[int] = 1,
) -> Tensor:
    """Convolve each channel on its own, with a kernel of shape (*size, channels, multiplier)."""
    x, weights, window = _prepare("depthwise_conv", inputs, kernel, strides, dilation_rate, padding)
    height, width, channels, multiplier = shaping.shape(weights)

    def convolve(images: Tensor) -> Tensor:
        if images.shape[3] != channels:
            raise _channel_clash("depthwise_conv", images, weights)
        copies = images if multiplier == 1 else sequences.repeat(images, multiplier, -1)
        filters = channels * multiplier
        return Conv(window, filters)(copies, shaping.reshape(weights, (height, width, 1, filters)))

    return as_images(x, data_format, convolve)


def _transposed_length(span: Span, length: Any) -> Any:
    return length * span.stride + (0 if span.same else max(span.reach - span.stride, 0))


@eager(2, by_rows=True, keras="nn")
def conv_transpose(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: int | Sequence[int] = 1,
) -> Tensor:
    """Apply the transpose of a convolution, with a kernel of shape (*size, filters, channels)."""
    x, weights, window = _prepare("conv_transpose", inputs, kernel, strides, dilation_rate, padding)

    def spread(images: Tensor) -> Tensor:
        if images.shape[3] != weights.shape[3]:
            raise _channel_clash("conv_transpose", images, weights)
        rows, *lengths, _ = shaping.shape(images)
        shape = rows, *map(_transposed_length, window, lengths), weights.shape[2]
        return _input_gradient(images, weights, shape, window, 1)

    return as_images(x, data_format, spread)
