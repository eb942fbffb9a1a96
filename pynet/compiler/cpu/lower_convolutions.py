"""Lowering rules for convolution."""

from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.compiler.cpu.convolutions import Direct, SparseKernelGradient
from pynet.compiler.cpu.geometry import Geometry
from pynet.compiler.cpu.winograd import Winograd, WinogradKernel, WinogradKernelGradient
from pynet.compiler.plan import Unit
from pynet.compiler.planning.rules import COMMON, Context, Rules, by_rows, in_parts
from pynet.compiler.planning.tasks import (
    VECTOR_COST,
    Access,
    Task,
    count,
    dimensions,
    item_bytes,
    owner,
)
from pynet.ir.tensor import Tensor

RULES = Rules(COMMON)

_BUNDLE_PIXELS = 192  # small images are taken together until they have this many outputs
_BAND_BYTES = 24 << 10  # of input that stays in the level-1 cache while every filter reads it
_TILES_PER_KERNEL_READ = 32


def grid(*axes: tuple[int, int]) -> Array:
    """Return the offsets that these (length, stride) axes visit, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for length, stride in axes:
        offsets = (offsets[:, None] + np.arange(length) * stride).ravel()
    return offsets


def _patches(geometry: Geometry) -> dict[str, Any]:
    """Return where the patches lie in padded images: see csrc/kernels/patches.h."""
    down, across, channels, filters, groups = geometry
    row_size = across.length * channels
    taps = (down.taps, down.dilation * row_size), (across.taps, across.dilation * channels)
    bundle = max(1, _BUNDLE_PIXELS // geometry.pixels), down.length * row_size
    image_rows, columns = (
        (down.out_length, down.stride * row_size),
        (across.out_length, across.stride * channels),
    )
    elements = grid(*taps, (channels // groups, 1))
    return {
        "height": down.length,
        "image_row_size": row_size,
        "out_height": down.out_length,
        "out_width": across.out_length,
        "stride_y": down.stride,
        "pixel_stride": columns[1],
        "filters": filters,
        "groups": groups,
        "group_channels": channels // groups,
        "run_length": geometry.run_length,
        "runs": elements[:: geometry.run_length],
        "elements": elements,
        "output_rows": grid(bundle, image_rows),
        "pixels": grid(bundle, image_rows, columns),
    }


def _by_column(geometry: Geometry, pixels: Array) -> dict[str, Array]:
    """Return an image's pixels in bands of image rows, each band column by column."""
    numbers = np.arange(geometry.pixels).reshape(geometry.down.out_length, -1)
    bands = np.array_split(numbers, max(len(numbers) // 8, 1))
    order = np.concatenate([band.T.ravel() for band in bands])
    return {"gradients_by_column": order * geometry.filters, "patches_by_column": pixels[order]}


def _over_images(
    kernel: str, node: Tensor, parameters: dict[str, Any], work: float, context: Context
) -> list[Task]:
    """Return the tasks of a kernel that maps images to images, or sums over them."""
    images = node.inputs[0]
    cost = work * VECTOR_COST * dimensions(images)[0]
    partial = context.partition.suits(node)
    parameters["images"] = count(
        images.shape[:1], Unit.SLICE if partial or node.has_rows else Unit.ROWS
    )
    if partial:
        return in_parts(kernel, node, parameters, context, cost)
    return [by_rows(kernel, node, parameters, cost)]


@RULES.lowers(Direct)
def _direct(op: Direct, node: Tensor, context: Context) -> list[Task]:
    parameters = _patches(op.geometry)
    parameters["gaps"] = op.has_gaps
    if op.role == "conv_input_gradient":
        parameters |= _by_column(op.geometry, parameters["pixels"])
    work = op.geometry.direct_work(context.target, node.dtype) * (
        2 if op.geometry.is_depthwise else 1
    )
    return _over_images(op.role, node, parameters, work, context)


@RULES.lowers(SparseKernelGradient)
def _sparse_kernel_gradient(op: SparseKernelGradient, node: Tensor, context: Context) -> list[Task]:
    parameters, (_, height, width, _) = _patches(op.geometry), dimensions(node.inputs[1])
    row_stride, pixel_stride = (
        parameters["stride_y"] * parameters["image_row_size"],
        parameters["pixel_stride"],
    )
    down, across = op.pool
    lanes = context.target.vector_bytes // item_bytes(node.dtype)
    image_rows = _BAND_BYTES // (down.stride * row_stride * item_bytes(node.dtype))
    parameters |= {
        "windows": grid((height, down.stride * row_stride), (width, across.stride * pixel_stride)),
        "cells": grid((down.size, row_stride), (across.size, pixel_stride)),
        "vectors": (
            parameters["runs"][:, None] + np.arange(0, op.geometry.run_length, lanes)
        ).ravel(),
        "band": min(max(image_rows * width, 32), height * width, 512),
    }
    work = op.geometry.direct_work(context.target, node.dtype) / 2
    return _over_images("sparse_kernel_gradient", node, parameters, work, context)


@RULES.lowers(Winograd, WinogradKernelGradient)
def _winograd(op: Winograd | WinogradKernelGradient, node: Tensor, context: Context) -> list[Task]:
    kernel = "winograd" if isinstance(op, Winograd) else "winograd_kernel_gradient"
    work = op.tiling.work(context.target, context.target.rows)
    tasks = _over_images(kernel, node, op.tiling.parameters(), work, context)
    if isinstance(op, Winograd):
        tasks[0].parameters |= {"exact_where_flat": op.exact_where_flat, "gaps": op.has_gaps}
        tasks[0].extras = [Access(owner(node.inputs[1].inputs[0]))]  # the plain kernel
    tasks[0].least_chunk = -(
        -_TILES_PER_KERNEL_READ * (1 if node.has_rows else 2) // op.tiling.tiles
    )
    return tasks


@RULES.lowers(WinogradKernel)
def _winograd_kernel(op: WinogradKernel, node: Tensor, context: Context) -> list[Task]:
    return [by_rows("winograd_kernel", node, op.tiling.parameters())]
