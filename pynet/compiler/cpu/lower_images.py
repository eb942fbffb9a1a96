"""Lowering rules for convolution and pooling."""

from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.compiler.cpu.epilogues import Fused, is_depthwise
from pynet.compiler.cpu.rules import Context, by_rows, in_parts, lowers, rows_or_whole
from pynet.compiler.cpu.tasks import VECTOR_COST, Task, count, dimensions
from pynet.compiler.cpu.views import SwapBlocks
from pynet.compiler.plan import Unit
from pynet.graph.tensor import Tensor, known_size
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient
from pynet.ops.pooling import (
    AveragePool,
    AverageUnpool,
    MaxPool,
    MaxUnpool,
    PickWinners,
    Pool,
    Unpool,
)
from pynet.ops.window import Window

_BUNDLE_PIXELS = 192  # small images are taken together until they have this many outputs


def grid(*axes: tuple[int, int]) -> Array:
    """Return the offsets that these (length, step) axes visit, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for length, step in axes:
        offsets = (offsets[:, None] + np.arange(length) * step).ravel()
    return offsets


def patches(images: Tensor, outputs: Tensor, window: Window, groups: int) -> dict[str, Any]:
    """Return where a valid convolution's patches lie: see csrc/kernels/patches.h."""
    _, height, width, channels = dimensions(images)
    _, out_height, out_width, filters = dimensions(outputs)
    down, across = window
    line, group_channels = width * channels, channels // groups
    taps = (down.size, down.dilation * line), (across.size, across.dilation * channels)
    whole_rows = groups == 1 and across.dilation == 1
    bundle = max(1, _BUNDLE_PIXELS // (out_height * out_width))
    lines = (bundle, height * line), (out_height, down.stride * line)
    return {
        "images": count(images.shape[:1]),
        "height": height,
        "line_size": line,
        "out_height": out_height,
        "out_width": out_width,
        "stride_y": down.stride,
        "pixel_step": across.stride * channels,
        "filters": filters,
        "groups": groups,
        "group_channels": group_channels,
        "run_length": across.size * channels if whole_rows else group_channels,
        "runs": grid(*taps[: 1 if whole_rows else 2]),
        "elements": grid(*taps, (group_channels, 1)),
        "lines": grid(*lines),
        "pixels": grid(*lines, (out_width, across.stride * channels)),
    }


def conv_cost(outputs: Tensor, kernel: Tensor, context: Context) -> float:
    """Return the time of a convolution, or of either of its gradients."""
    vectors = context.target.vectors(dimensions(kernel)[3], kernel.dtype)
    return known_size(outputs.shape[:3]) * known_size(kernel.shape[:3]) * vectors * VECTOR_COST


def lower_conv(op: Fused, node: Tensor, context: Context) -> list[Task]:
    """Return the task of a convolution with its epilogue."""
    assert isinstance(op.product, Conv)
    parameters = patches(node.inputs[0], node, op.product.window, op.product.groups) | op.flags()
    return [by_rows("conv", node, parameters, conv_cost(node, node.inputs[1], context))]


@lowers(Conv)
def _depthwise(op: Conv, node: Tensor, context: Context) -> list[Task]:
    parameters = patches(node.inputs[0], node, op.window, op.groups)
    return [by_rows("depthwise", node, parameters, 2 * conv_cost(node, node.inputs[1], context))]


@lowers(ConvInputGradient)
def _input_gradient(op: ConvInputGradient, node: Tensor, context: Context) -> list[Task]:
    gradient, kernel = node.inputs
    parameters = patches(node, gradient, op.window, op.groups)
    cost = conv_cost(gradient, kernel, context)
    if is_depthwise(op.groups, kernel):
        return [by_rows("depthwise_input_gradient", node, parameters, 3 * cost)]
    patch, filters = known_size(kernel.shape[:3]), dimensions(kernel)[3]
    swapped = Tensor(SwapBlocks(patch, filters), (kernel,), (filters, patch), kernel.dtype)
    reads = [gradient, swapped]
    return [
        by_rows("transpose", swapped, {"matrices": 1, "rows": patch, "columns": filters}),
        Task(
            "conv_input_gradient", node.dtype, rows_or_whole(node), reads, [node], parameters, cost
        ),
    ]


@lowers(ConvKernelGradient)
def _kernel_gradient(op: ConvKernelGradient, node: Tensor, context: Context) -> list[Task]:
    images, gradient = node.inputs
    parameters = patches(images, gradient, op.window, op.groups)
    kernel = (
        "depthwise_kernel_gradient" if is_depthwise(op.groups, node) else "conv_kernel_gradient"
    )
    cost = conv_cost(gradient, node, context)
    if context.sums_in_parts(node):
        return in_parts(kernel, node, parameters, cost)
    parameters["images"] = count(images.shape[:1], Unit.ROWS)
    return [by_rows(kernel, node, parameters, cost)]


_POOL_KERNELS: dict[type[Pool | Unpool], str] = {
    MaxPool: "max_pool",
    MaxUnpool: "max_unpool",
    PickWinners: "pick_winners",
    AveragePool: "average_pool",
    AverageUnpool: "average_unpool",
}


@lowers(*_POOL_KERNELS)
def _pool(op: Pool | Unpool, node: Tensor, context: Context) -> list[Task]:
    _, height, width, channels = dimensions(node if isinstance(op, Unpool) else node.inputs[0])
    down, across = (
        (length, span.count(length), span.size, span.stride, span.padding(length)[0])
        for span, length in zip(op.window, (height, width), strict=True)
    )
    results = context.results(node)
    parameters = {
        "images": count(node.shape[:1]),
        "down": down,
        "across": across,
        "channels": channels,
        "winners": len(results) > 1,
    }
    cost = height * width * context.target.vectors(channels, node.dtype) * 1.5
    kernel = _POOL_KERNELS[type(op)]
    return [Task(kernel, node.dtype, rows_or_whole(node), node.inputs, results, parameters, cost)]
