"""Convolution and pooling by ONNX's own operators. Each rule returns None where they don't serve.

onnxruntime has most of them only for float32.
"""

import math
from typing import Any

from pynet import ops
from pynet.interop.onnx_export.builder import Builder, Value, held
from pynet.interop.onnx_export.layouts import sizes_of
from pynet.ir.tensor import Tensor
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.elementwise import opcode_of
from pynet.ops.pooling import AveragePool, MaxPool
from pynet.ops.window import Span, Window, first_cell

_IMAGES = 0, 3, 1, 2
_KERNEL = 3, 2, 0, 1


def _geometry(window: Window) -> dict[str, Any]:
    sizes, strides, dilations, _ = zip(*window, strict=True)
    dilated = {"dilations": dilations} if max(dilations) > 1 else {}
    return {"kernel_shape": sizes, "strides": strides, **dilated}


def _pads_alike(span: Span) -> bool:
    """Say whether the padding is the same for any length."""
    return not span.same or span.stride == 1 or span.reach == 1


def _settings(window: Window, images: Tensor) -> dict[str, Any] | None:
    """Return an operator's attributes, or None if a runtime would fail or pad otherwise."""
    if images.dtype != "float32":
        return None
    pairs = list(zip(window, images.shape[1:3], strict=True))
    if all(length is not None or _pads_alike(span) for span, length in pairs):
        margins = [span.padding(length or span.reach) for span, length in pairs]
        before, after = zip(*margins, strict=True)
        return _geometry(window) | {"pads": before + after}
    if any(span.dilation > 1 or span.size < span.stride for span in window):
        return None
    return _geometry(window) | {"auto_pad": "SAME_UPPER"}


def convolve(builder: Builder, node: Tensor, op: Conv) -> Value | None:
    """Convolve with the channels first."""
    x, kernel = node.inputs
    if (settings := _settings(op.window, x)) is None:
        return None
    inputs = builder.get(x, _IMAGES), builder.get(kernel, _KERNEL)
    return held(builder.emit("Conv", *inputs, group=op.groups, **settings), node, _IMAGES)


def average_pool(builder: Builder, node: Tensor, op: AveragePool) -> Value | None:
    """Pool with the channels first. By default ONNX too leaves the padding out."""
    (x,) = node.inputs
    if (settings := _settings(op.window, x)) is None:
        return None
    return held(builder.emit("AveragePool", builder.get(x, _IMAGES), **settings), node, _IMAGES)


def max_pool(builder: Builder, node: Tensor, op: MaxPool) -> Value | None:
    """Pool with the channels first, and restore the NaN and -inf that onnxruntime loses."""
    (x,) = node.inputs
    if (settings := _settings(op.window, x)) is None:
        return None

    def pooled(operator: str, images: Tensor) -> str:
        return builder.emit(operator, builder.get(images, _IMAGES), **settings)

    if opcode_of(x) == "relu":  # which is common, and saves two passes
        rectified, maxima = x, pooled("MaxPool", x)
    else:  # it gives the lowest float for -inf, which among halves doubles to -inf again
        rectified, halves = ops.relu(x), pooled("MaxPool", x * 0.5)
        maxima = builder.emit("Add", halves, halves)
    # A mean of numbers that aren't negative is NaN only if one of them is.
    means = pooled("AveragePool", rectified)
    ceiling = builder.emit("Add", means, builder.array(math.inf, node.dtype))
    return held(builder.emit("Min", maxima, ceiling), node, _IMAGES)


def convolve_transposed(builder: Builder, node: Tensor, op: ConvInputGradient) -> Value | None:
    """Spread over every cell that a window can reach, and cut the wanted images out of that."""
    if node.dtype != "float32":
        return None
    x, kernel = node.inputs[:2]
    inputs = builder.get(x, _IMAGES), builder.get(kernel, _KERNEL)
    spare = [span.stride - 1 for span in op.window]
    settings = _geometry(op.window) | {"group": op.groups, "output_padding": spare}
    whole = builder.emit("ConvTranspose", *inputs, **settings)
    lengths = sizes_of(node)[1:3]
    starts = list(map(first_cell, op.window, ops.shape(x)[1:3], lengths))
    stops = [start + length for start, length in zip(starts, lengths, strict=True)]
    bounds = builder.vector(starts), builder.vector(stops), builder.array([2, 3])
    return held(builder.emit("Slice", whole, *bounds), node, _IMAGES)
