"""Convolution as deep learning means it, with the kernel not flipped.

The three primitives are each other's gradients.
"""

from collections.abc import Sequence
from typing import Any

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.leaves import constant
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops import sequences, shaping, volumes
from pynet.ops.elementwise import unify
from pynet.ops.shaping import Sized, split_sizes
from pynet.ops.window import POINT, Span, Window, as_images, count_windows, make_spans, spatial_rank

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
) -> tuple[Tensor, Tensor, list[Span]]:
    """Return the inputs, the kernel with at least two spatial axes, and a span for each."""
    x, weights = unify(inputs, kernel, at_least="float")
    rank = spatial_rank(caller, x)
    if weights.ndim != x.ndim or not all(weights.shape):
        raise ValueError(
            f"{caller}: a kernel of shape {weights.shape} doesn't suit inputs of shape {x.shape}"
        )
    spans = make_spans(rank, weights.shape[:rank], strides, dilation, padding)
    return x, weights if rank > 1 else shaping.expand_dims(weights, 0), spans


def _channel_clash(caller: str, images: Tensor, kernel: Tensor) -> ValueError:
    return ValueError(
        f"{caller}: a kernel of shape {kernel.shape} doesn't suit {images.shape[-1]} channels"
    )


def _convolve(x: Tensor, kernel: Tensor, spans: list[Span], groups: int) -> Tensor:
    """Convolve images, or volumes as images that have the taps along the depth as channels."""
    op = Conv(Window(*spans[-2:]), groups)
    if x.ndim == 4:
        return op(x, kernel)
    count_windows("conv", spans, x.shape[1:4])
    flat = volumes.flatten_kernel(kernel)
    y = volumes.by_plane(lambda planes: op(planes, flat), volumes.gather_taps(x, spans[0], groups))
    if x.shape[1] is not None or spans[0].same:
        return y
    # Too few planes would give an empty result. Asking a convolution for its size raises instead.
    zero = constant(0, x.dtype)
    line = shaping.broadcast_to(zero, (1, 1, shaping.shape(x)[1], 1))
    taps = shaping.broadcast_to(zero, (1, spans[0].size, 1, 1))
    probe = Conv(Window(POINT, spans[0]), 1)(line, taps)
    rows, _, *plane = shaping.shape(y)
    return shaping.reshape(y, (rows, shaping.shape(probe)[2], *plane))


@eager(2, by_rows=True, keras="nn")
def conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: int | Sequence[int] = 1,
) -> Tensor:
    """Convolve sequences, images or volumes with a kernel of shape (*size, channels, filters).

    If the inputs have several times the kernel's channels, they are convolved in that many groups.
    """
    x, weights, spans = _prepare("conv", inputs, kernel, strides, dilation_rate, padding)

    def convolve(images: Tensor) -> Tensor:
        groups, rest = divmod(images.shape[-1] or 0, weights.shape[-2] or 1)
        if rest or not groups or (weights.shape[-1] or 0) % groups:
            raise _channel_clash("conv", images, weights)
        return _convolve(images, weights, spans, groups)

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
    x, weights, spans = _prepare("depthwise_conv", inputs, kernel, strides, dilation_rate, padding)
    *size, channels, multiplier = shaping.shape(weights)

    def convolve(images: Tensor) -> Tensor:
        if images.shape[-1] != channels:
            raise _channel_clash("depthwise_conv", images, weights)
        copies = images if multiplier == 1 else sequences.repeat(images, multiplier, -1)
        filters = channels * multiplier
        return _convolve(copies, shaping.reshape(weights, (*size, 1, filters)), spans, filters)

    return as_images(x, data_format, convolve)


def _transposed_length(span: Span, length: Any) -> Any:
    return length * span.stride + (0 if span.same else max(span.reach - span.stride, 0))


def _spread(x: Tensor, kernel: Tensor, spans: list[Span]) -> Tensor:
    """Apply the transpose of `_convolve`, in one group."""
    if x.ndim == 4:
        rows, *lengths, _ = shaping.shape(x)
        shape = rows, *map(_transposed_length, spans, lengths), kernel.shape[2]
        return _input_gradient(x, kernel, shape, Window(*spans), 1)
    flat = volumes.flatten_kernel(kernel)
    taps = volumes.by_plane(lambda planes: _spread(planes, flat, spans[1:]), x)
    return volumes.scatter_taps(taps, spans[0])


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
    x, weights, spans = _prepare("conv_transpose", inputs, kernel, strides, dilation_rate, padding)

    def spread(images: Tensor) -> Tensor:
        if images.shape[-1] != weights.shape[-1]:
            raise _channel_clash("conv_transpose", images, weights)
        return _spread(images, weights, spans)

    return as_images(x, data_format, spread)
