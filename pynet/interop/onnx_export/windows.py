"""The ONNX form of convolution and pooling."""

from typing import Any

from pynet import ops
from pynet.interop.onnx_export.builder import Builder, Value, held
from pynet.interop.onnx_export.layouts import sizes_of
from pynet.ir.tensor import Tensor
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.pooling import Pool
from pynet.ops.window import Span, Window

_IMAGES = 0, 3, 1, 2
_KERNEL = 3, 2, 0, 1


def _geometry(window: Window) -> dict[str, Any]:
    sizes, strides, dilations, _ = zip(*window, strict=True)
    dilated = {"dilations": dilations} if max(dilations) > 1 else {}
    return {"kernel_shape": sizes, "strides": strides, **dilated}


def _pads_alike(span: Span) -> bool:
    """Say whether the padding is the same for any length."""
    return not span.same or span.stride == 1 or span.reach == 1


def _padding(window: Window, images: Tensor) -> dict[str, Any]:
    pairs = list(zip(window, images.shape[1:3], strict=True))
    if all(length is not None or _pads_alike(span) for span, length in pairs):
        margins = [span.padding(length or span.reach) for span, length in pairs]
        before, after = zip(*margins, strict=True)
        return {"pads": before + after}
    if any(span.dilation > 1 or span.size < span.stride for span in window):
        raise ValueError(
            'export: padding="same" needs images of a known size, if there is a stride and the '
            "window is dilated or smaller than it"
        )
    return {"auto_pad": "SAME_UPPER"}


def convolve(builder: Builder, node: Tensor, op: Conv) -> Value:
    """Convolve with the channels first."""
    x, kernel = node.inputs
    inputs = builder.get(x, _IMAGES), builder.get(kernel, _KERNEL)
    settings = _geometry(op.window) | _padding(op.window, x)
    return held(builder.emit("Conv", *inputs, group=op.groups, **settings), node, _IMAGES)


def pool(builder: Builder, node: Tensor, op: Pool) -> Value:
    """Pool with the channels first. By default ONNX too leaves the padding out."""
    x, *others = node.inputs
    if others:
        raise ValueError(f"export: the operation {op.label} cannot be written in ONNX")
    settings = _geometry(op.window) | _padding(op.window, x)
    return held(builder.emit(op.label, builder.get(x, _IMAGES), **settings), node, _IMAGES)


def _first_cell(span: Span, count: Any, length: Any) -> Any:
    """Return the padding ahead of `count` windows on an axis. Both may be scalar tensors."""
    if not span.same:
        return 0
    if isinstance(length, int):
        return span.padding(length)[0]
    return ops.maximum((count - 1) * span.stride + span.reach - length, 0) // 2


def convolve_transposed(builder: Builder, node: Tensor, op: ConvInputGradient) -> Value:
    """Spread over every cell that a window can reach, and cut the wanted images out of that."""
    x, kernel = node.inputs[:2]
    inputs = builder.get(x, _IMAGES), builder.get(kernel, _KERNEL)
    spare = [span.stride - 1 for span in op.window]
    settings = _geometry(op.window) | {"group": op.groups, "output_padding": spare}
    whole = builder.emit("ConvTranspose", *inputs, **settings)
    lengths = sizes_of(node)[1:3]
    starts = list(map(_first_cell, op.window, ops.shape(x)[1:3], lengths))
    stops = [start + length for start, length in zip(starts, lengths, strict=True)]
    bounds = builder.vector(starts), builder.vector(stops), builder.array([2, 3])
    return held(builder.emit("Slice", whole, *bounds), node, _IMAGES)
