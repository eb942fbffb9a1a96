from functools import partial

import numpy as np
import pytest

from pynet import graph, ops
from tests.kernels import bounded
from tests.kernels.checks import assert_close, check, normal, scales, with_rows

pytestmark = pytest.mark.usefixtures("isa")

SAME = {"padding": "same"}


def named(name, settings, tiled):
    """Return an operation and its oracle."""
    operation, oracle = (partial(getattr(module, name), **settings) for module in (ops, bounded))
    return operation, oracle if name == "depthwise_conv" else partial(oracle, tiled=tiled)


def check_named(name, images, kernel, settings, dtype, tiled, rng):
    check(*named(name, settings, tiled), [normal(rng, *images)], [normal(rng, *kernel)], dtype)


@pytest.mark.parametrize(
    ("images", "kernel", "settings"),
    [
        ((1, 1, 1, 1), (1, 1, 1, 1), {}),
        ((2, 7, 7, 1), (3, 3, 1, 3), {}),
        ((3, 6, 8, 3), (3, 3, 3, 4), SAME),
        ((2, 5, 9, 4), (2, 2, 4, 5), SAME),
        ((5, 9, 10, 5), (5, 5, 5, 8), {}),
        ((2, 4, 11, 7), (1, 3, 7, 9), {}),
        ((2, 9, 3, 8), (4, 1, 8, 15), SAME),
        ((7, 5, 5, 17), (1, 1, 17, 16), {}),
        ((2, 3, 2, 2), (5, 4, 2, 17), SAME),  # a kernel larger than the image
        ((2, 11, 12, 3), (3, 3, 3, 31), {"strides": 2}),
        ((2, 8, 13, 9), (3, 2, 9, 33), {"strides": (2, 3), **SAME}),
        ((2, 10, 10, 2), (2, 2, 2, 7), {"strides": 3}),  # cells that no window covers
        ((2, 9, 11, 3), (3, 3, 3, 65), {"dilation_rate": 2}),
        ((2, 9, 8, 4), (2, 3, 4, 6), {"dilation_rate": (3, 1), "strides": 2, **SAME}),
        ((3, 6, 7, 6), (3, 3, 3, 10), SAME),  # groups
        ((2, 7, 7, 51), (2, 3, 17, 51), {"strides": 2, "dilation_rate": (1, 2)}),
        ((2, 6, 6, 4), (3, 3, 1, 12), {}),
        ((3, 6, 6, 16), (3, 3, 16, 16), {}),
        ((2, 9, 14, 32), (3, 3, 32, 32), SAME),
        ((2, 13, 11, 33), (3, 3, 33, 47), {}),
        ((2, 8, 8, 64), (3, 3, 64, 64), SAME),  # patches deeper than a block
        ((1, 3, 3, 70), (3, 3, 70, 70), {}),
        ((2, 4, 5, 130), (3, 3, 130, 129), SAME),  # weights over 512 KB
        ((70, 14, 14, 2), (3, 3, 2, 16), {}),  # the kernel's gradient is summed part by part
        ((1, 70, 75, 3), (3, 3, 3, 5), SAME),
    ],
)
def test_convolution(images, kernel, settings, dtype, tiled, rng):
    check_named("conv", images, kernel, settings, dtype, tiled, rng)


@pytest.mark.parametrize(
    ("images", "kernel", "settings"),
    [
        ((2, 6, 7, 1), (3, 3, 1, 1), {}),
        ((3, 5, 9, 3), (2, 3, 3, 2), SAME),
        ((2, 9, 10, 8), (3, 3, 8, 1), {"strides": 2, **SAME}),
        ((2, 9, 19, 17), (3, 2, 17, 1), {"dilation_rate": 2}),
        ((2, 7, 7, 65), (5, 5, 65, 1), SAME),
        ((40, 12, 12, 16), (3, 3, 16, 1), {}),
        ((1, 40, 67, 1), (5, 5, 1, 1), SAME),
    ],
)
def test_depthwise_convolution(images, kernel, settings, dtype, tiled, rng):
    check_named("depthwise_conv", images, kernel, settings, dtype, tiled, rng)


@pytest.mark.parametrize(
    ("images", "kernel", "settings"),
    [
        ((2, 1, 1, 3), (3, 3, 5, 3), {}),
        ((2, 4, 5, 17), (3, 3, 1, 17), {"strides": 2, **SAME}),
        ((3, 3, 4, 4), (4, 2, 33, 4), {"strides": (2, 3)}),
        ((2, 4, 4, 1), (3, 2, 8, 1), {"dilation_rate": 2}),
        ((2, 6, 7, 32), (3, 3, 16, 32), SAME),
    ],
)
def test_transposed_convolution(images, kernel, settings, dtype, tiled, rng):
    check_named("conv_transpose", images, kernel, settings, dtype, tiled, rng)


@pytest.mark.parametrize("uneven", ["images", "lines", "columns", "channels"])
@pytest.mark.parametrize(
    ("name", "images", "kernel", "settings"),
    [
        ("conv", (3, 9, 20, 3), (3, 3, 3, 4), SAME),
        ("conv", (3, 9, 10, 7), (3, 3, 7, 33), {}),  # too few channels for Winograd's method
        ("conv", (2, 11, 12, 1), (5, 5, 1, 17), {"strides": 2}),
        ("conv", (2, 9, 11, 16), (3, 3, 16, 16), {"dilation_rate": 2}),
        ("conv", (2, 6, 7, 32), (3, 3, 16, 18), SAME),  # groups
        ("conv", (4, 36, 37, 32), (3, 3, 32, 32), SAME),  # many tiles of 6 points
        ("conv", (4, 36, 37, 32), (5, 5, 32, 32), {}),  # and of 8
        ("depthwise_conv", (3, 9, 10, 17), (3, 3, 17, 1), SAME),
        ("conv_transpose", (3, 5, 6, 17), (3, 3, 1, 17), {"strides": 2}),
    ],
)
def test_parts_of_any_scale(name, images, kernel, settings, uneven, dtype, tiled, rng):
    axis = ["images", "lines", "columns", "channels"].index(uneven)

    def scales_for(shape):
        # In order, since a tile would otherwise hold a large value wherever it lies.
        return np.sort(scales(rng, shape[axis])).reshape(-1, *[1] * (3 - axis))

    operation, oracle = named(name, settings, tiled)
    x, weights = normal(rng, *images) * scales_for(images), normal(rng, *kernel)
    if uneven == "channels":
        weights *= scales(rng, kernel[2], 1) * scales(rng, kernel[3])
    scale = scales_for(operation(x, weights).shape)
    check(operation, oracle, [x], [weights], dtype, scale=scale)


def test_same_padding_puts_the_extra_cell_at_the_end(dtype):
    result = ops.conv(np.array([[[1], [2], [3], [4]]], dtype), np.ones((2, 1, 1), dtype), **SAME)
    np.testing.assert_allclose(result.ravel(), [3, 5, 7, 4])


def test_convolutions_see_new_weights(dtype, tiled, rng):
    images, kernel = normal(rng, 3, 10, 10, 32), graph.Variable(np.zeros((3, 3, 32, 32)), dtype)
    x = with_rows(images, dtype)
    function = graph.function([x], ops.conv(x, kernel), {kernel: kernel * 2})
    for _ in range(2):
        kernel.assign(value := normal(rng, 3, 3, 32, 32))
        for factor in (1, 2):
            expected, _ = bounded.conv(images, factor * value, tiled=tiled)
            assert_close(function(images), expected, dtype)
