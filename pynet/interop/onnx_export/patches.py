"""Convolution, pooling and their gradients, as lookups of each window's cells.

These serve wherever ONNX's faster operators don't: for float64, most gradients, and some padding.
Patches have the axes (rows, windows down, windows across, cells of a window, channels).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet import ops
from pynet.interop.onnx_export.layouts import gather, scatter, sizes_of
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient
from pynet.ops.pooling import AveragePool, AverageUnpool, MaxPool, MaxUnpool, TakeAtArgmax
from pynet.ops.window import Span, Window, first_cell


def _cells(span: Span, length: Any) -> Tensor:
    """Return the place of each cell of each window on an axis. The padding's is `length`."""
    count = (length - (1 if span.same else span.reach)) // span.stride + 1
    starts = ops.arange(count) * span.stride - first_cell(span, count, length)
    places = as_tensor(starts[:, None] + np.arange(span.size) * span.dilation)
    return ops.where((places >= 0) & (places < length), places, length)


def _patches(images: Tensor, window: Window, padding: float = 0) -> Tensor:
    down, across = map(_cells, window, ops.shape(images)[1:3])
    padded = ops.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=padding)
    cells = ops.swapaxes(gather(gather(padded, across, 2), down, 1), 2, 3)
    *windows, height, width, channels = ops.shape(cells)
    return ops.reshape(cells, (*windows, height * width, channels))


def _added_up(patches: Tensor, window: Window, shape: Sequence[Any]) -> Tensor:
    """Return images of a shape, in which each pixel is the sum of the cells that lie on it."""
    height, width = shape[1:3]
    down, across = map(_cells, window, (height, width))
    *windows, _, channels = ops.shape(patches)
    cells = ops.reshape(patches, (*windows, window.down.size, window.across.size, channels))
    padded = scatter(scatter(ops.swapaxes(cells, 2, 3), down, 1, height + 1), across, 2, width + 1)
    return padded[:, :-1, :-1]


def _as_matrices(patches: Tensor, groups: int) -> Tensor:
    """Return for each group a matrix with a row for each window."""
    cells, channels = ops.shape(patches)[-2:]
    count, own = ops.size(patches, range(patches.ndim - 2)), channels // groups
    grouped = ops.moveaxis(ops.reshape(patches, (count, cells, groups, own)), 2, 0)
    return ops.reshape(grouped, (groups, count, cells * own))


def _by_group(x: Tensor, groups: int) -> Tensor:
    """Return for each group the matrix of its part of the last axis."""
    return _as_matrices(ops.expand_dims(x, -2), groups)


def convolve(node: Tensor, op: Conv) -> Tensor:
    """Multiply the patches by the kernel."""
    images, kernel = node.inputs
    patches, filters = _patches(images, op.window), ops.shape(kernel)[3]
    products = _as_matrices(patches, op.groups) @ _by_group(kernel, op.groups)
    return ops.reshape(ops.moveaxis(products, 0, 1), (*ops.shape(patches)[:3], filters))


def convolve_transposed(node: Tensor, op: ConvInputGradient) -> Tensor:
    """Multiply by the kernel's transpose, and add up the patches that this gives."""
    x, kernel = node.inputs[:2]
    height, width, own, _ = ops.shape(kernel)
    products = _by_group(x, op.groups) @ ops.swapaxes(_by_group(kernel, op.groups), 1, 2)
    grouped = ops.reshape(products, (op.groups, *ops.shape(x)[:3], height * width, own))
    shape = *ops.shape(grouped)[1:5], op.groups * own
    return _added_up(ops.reshape(ops.moveaxis(grouped, 0, 4), shape), op.window, sizes_of(node))


def kernel_gradient(node: Tensor, op: ConvKernelGradient) -> Tensor:
    """Multiply the patches' transpose by the gradient."""
    images, gradient = node.inputs
    patches = _as_matrices(_patches(images, op.window), op.groups)
    products = ops.swapaxes(patches, 1, 2) @ _by_group(gradient, op.groups)
    return ops.reshape(ops.moveaxis(products, 0, 1), ops.shape(node))


def _inside(shape: Sequence[Any], window: Window, dtype: str) -> Tensor:
    """Return patches that are 1 on images of this shape, and 0 on their padding."""
    return _patches(ops.cast(as_tensor(ops.ones((1, *shape[1:3], 1))), dtype), window)


def average_pool(node: Tensor, op: AveragePool) -> Tensor:
    """Divide each patch's sum by its cells within the image."""
    (images,) = node.inputs
    areas = ops.sum(_inside(ops.shape(images), op.window, node.dtype), 3)
    return ops.sum(_patches(images, op.window), 3) / areas


def average_unpool(node: Tensor, op: AverageUnpool) -> Tensor:
    """Divide each value among its patch's cells within the image."""
    inside = _inside(sizes_of(node), op.window, node.dtype)
    shares = ops.expand_dims(node.inputs[0], 3) * (inside / ops.sum(inside, 3, keepdims=True))
    return _added_up(shares, op.window, sizes_of(node))


def max_pool(node: Tensor, op: MaxPool) -> Tensor:
    """Take the largest cell of each patch."""
    return ops.max(_patches(node.inputs[0], op.window, -math.inf), 3)


def max_pool_argmax(node: Tensor, op: MaxPool) -> Tensor:
    """Number the first largest cell within the image. As in the kernel, NaN wins only if first."""
    (images,) = node.inputs
    patches = _patches(images, op.window, -math.inf)
    inside = _inside(ops.shape(images), op.window, node.dtype) > 0
    first = _at_argmax(inside, ops.argmax(inside, 3), op.window)
    scores = ops.where(ops.isnan(patches), ops.where(first, math.inf, -math.inf), patches)
    is_largest = inside & (scores == ops.max(scores, 3, keepdims=True))
    return ops.cast(ops.argmax(is_largest, 3), node.dtype)


def _at_argmax(values: Tensor, argmax: Tensor, window: Window) -> Tensor:
    numbers = np.arange(window.down.size * window.across.size)[:, None]
    return ops.where(ops.expand_dims(argmax, 3) == numbers, values, 0)


def max_unpool(node: Tensor, op: MaxUnpool) -> Tensor:
    """Add up patches that are zero but at the argmax."""
    values, argmax = node.inputs[:2]
    patches = _at_argmax(ops.expand_dims(values, 3), argmax, op.window)
    return _added_up(patches, op.window, sizes_of(node))


def take_at_argmax(node: Tensor, op: TakeAtArgmax) -> Tensor:
    """Pick one cell of each patch."""
    images, argmax = node.inputs
    return ops.sum(_at_argmax(_patches(images, op.window), argmax, op.window), 3)
