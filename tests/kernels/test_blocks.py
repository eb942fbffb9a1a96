"""Convolution, bias, ReLU and max-pooling together, which the compiler fuses."""

from functools import partial

import numpy as np
import pytest

from pynet import graph, ops
from tests import oracles
from tests.kernels import bounded
from tests.kernels.checks import check, normal, scales, with_rows

pytestmark = pytest.mark.usefixtures("isa")


def block(padding="valid", pool=(2,), tiled=False):
    def operation(x, kernel, bias):
        return ops.max_pool(ops.relu(ops.add(ops.conv(x, kernel, 1, padding), bias)), *pool)

    def oracle(x, kernel, bias):
        linear = (partial(bounded.conv, tiled=tiled), kernel, 1, padding), (bounded.add, bias)
        return oracles.chain(x, *linear, (bounded.relu,), (bounded.max_pool, *pool))

    return operation, oracle


def is_decided(x, kernel, bias, padding):
    """Say for each 2×2 window whether its winner and its sign are safe from rounding."""
    sums = oracles.conv(x, kernel, 1, padding)[0] + bias
    *_, second, best = np.sort(oracles.Windows(sums.shape, 2, 2, "valid").gather(sums), axis=0)
    return np.minimum(best - second, abs(best)) > 1e-4 * abs(sums).max()


@pytest.mark.parametrize(
    ("images", "size", "filters", "padding"),
    [
        ((3, 8, 8, 1), 3, 1, "valid"),
        ((37, 28, 28, 1), 3, 32, "valid"),
        ((5, 12, 13, 1), 5, 6, "same"),
        ((4, 11, 9, 3), 3, 17, "same"),
        ((9, 12, 12, 6), 5, 16, "valid"),
        ((3, 7, 10, 16), 3, 16, "same"),
        ((19, 13, 13, 32), 3, 64, "valid"),
        ((2, 16, 16, 32), 3, 32, "same"),
        ((2, 9, 6, 47), 3, 33, "valid"),
        ((3, 8, 8, 64), 3, 64, "same"),
        ((2, 5, 7, 70), 3, 70, "same"),
        ((2, 6, 5, 9), 1, 65, "valid"),
    ],
)
def test_block(images, size, filters, padding, dtype, tiled, rng):
    x, bias = normal(rng, *images), normal(rng, filters)
    kernel = normal(rng, size, size, images[3], filters) / 8
    trusted = is_decided(x, kernel, bias, padding)
    check(*block(padding, tiled=tiled), [x], [kernel, bias], dtype, trusted)


@pytest.mark.parametrize(
    ("images", "filters"), [((5, 12, 13, 1), 32), ((4, 11, 9, 6), 17), ((8, 16, 16, 32), 32)]
)
def test_block_with_images_and_filters_of_any_scale(images, filters, dtype, tiled, rng):
    x, kernel = normal(rng, *images), normal(rng, 3, 3, images[3], filters)
    bias = np.zeros(filters)
    trusted = is_decided(x, kernel, bias, "same")  # positive factors move no winner and no sign
    x, kernel = x * scales(rng, len(x), 1, 1, 1), kernel * scales(rng, filters)
    scale = scales(rng, len(x), 1, 1, 1) * scales(rng, filters)
    check(*block("same", tiled=tiled), [x], [kernel, bias], dtype, trusted, scale)


@pytest.mark.parametrize(
    ("images", "kernel", "padding", "pool"),
    [
        ((5, 9, 10, 1), (3, 3, 1, 32), "valid", (2,)),
        ((3, 9, 9, 3), (2, 2, 3, 7), "same", (2, 2, "same")),
        ((3, 11, 10, 5), (5, 5, 5, 18), "same", (3, 2)),
        ((2, 10, 11, 7), (2, 3, 7, 70), "valid", (3,)),
        ((40, 8, 8, 2), (3, 3, 2, 8), "same", ((1, 2),)),
    ],
)
def test_block_gives_a_tie_to_the_first_cell(images, kernel, padding, pool, dtype, rng):
    # Whole numbers tie by chance, as long as there are too few channels for Winograd's method.
    x = rng.integers(0, 2, images).astype("float64")
    weights = [rng.integers(-1, 2, shape).astype("float64") for shape in (kernel, kernel[3])]
    check(*block(padding, pool), [x], weights, dtype)


@pytest.mark.parametrize(
    ("size", "channels", "padding"),
    [
        (3, 32, "valid"),
        (3, 24, "same"),
        (2, 40, "same"),
        (4, 33, "valid"),
        (5, 32, "same"),
        (7, 32, "same"),
    ],
)
def test_block_keeps_the_zeros_and_ties_of_a_flat_background(
    size, channels, padding, dtype, tiled, rng
):
    x = np.zeros((8, 22, 23, channels))
    x[4:] = normal(rng, 4, 1, 1, channels)
    x[:, 9:16, 10:21] = normal(rng, 8, 7, 11, channels)
    kernel, bias = normal(rng, size, size, channels, 32) / 8, np.zeros(32)
    # A matrix product's rounding can vary by row, so have the oracle's own sums be exact.
    x, kernel = np.round(x * 1024) / 1024, np.round(kernel * 1024) / 1024
    sums = oracles.conv(x, kernel, 1, padding)[0]
    cells = oracles.Windows(sums.shape, 2, 2, "valid").gather(sums)
    gaps = np.concatenate([cells.max(0) - cells, abs(cells)])
    trusted = ((gaps == 0) | (gaps > 1e-4 * abs(sums).max())).all(0)
    check(*block(padding, tiled=tiled), [x], [kernel, bias], dtype, trusted)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (5, 1), (7, 1), (7, 2)])
def test_transposed_convolution_keeps_the_zeros_of_a_blank_margin(size, stride, rng):
    x = np.zeros((16, 14, 14, 8))
    x[:, 1:-1, 1:-1] = normal(rng, 16, 12, 12, 8)
    kernel = normal(rng, size, size, 64, 8)
    expected = oracles.conv_transpose(x, kernel, stride, "valid")[0]
    trusted = (expected == 0) | (abs(expected) > 1e-4 * abs(expected).max())
    images, seed = with_rows(x, "float32"), with_rows(expected, "float32")
    bias = graph.Variable(np.zeros(64), "float32")
    sums = ops.conv_transpose(images, graph.Variable(kernel, "float32"), stride, "valid") + bias
    count_active = graph.function(
        [images, seed], graph.grad(ops.sum(ops.relu(sums) * seed), [bias])
    )
    np.testing.assert_array_equal(
        count_active(x, trusted)[0], (trusted & (expected > 0)).sum((0, 1, 2))
    )


@pytest.mark.parametrize(("channels", "padding"), [(5, "valid"), (16, "same"), (32, "same")])
def test_two_convolutions_before_a_pool(channels, padding, dtype, tiled, rng):
    last, last_oracle = block(padding, tiled=tiled)

    def operation(x, kernel, bias, *rest):
        return last(ops.relu(ops.add(ops.conv(x, kernel, 1, padding), bias)), *rest)

    def first_oracle(x, kernel, bias):
        linear = (partial(bounded.conv, tiled=tiled), kernel, 1, padding), (bounded.add, bias)
        return oracles.chain(x, *linear, (bounded.relu,))

    def oracle(x, kernel, bias, *rest):
        return oracles.chain(x, (first_oracle, kernel, bias), (last_oracle, *rest))

    # Whole numbers and a bias of a half keep the first layer away from ReLU's corner.
    x = np.round(normal(rng, 4, 11, 10, 3))
    first = [np.round(normal(rng, 3, 3, 3, channels)), np.full(channels, 0.5)]
    second = [normal(rng, 3, 3, channels, 24), normal(rng, 24)]
    trusted = is_decided(first_oracle(x, *first)[0].value, *second, padding)
    check(operation, oracle, [x], first + second, dtype, trusted)


@pytest.mark.parametrize("rows", [1, 21])
def test_two_blocks_and_a_dense_layer(rows, dtype, tiled, rng):
    one, one_oracle = block(tiled=tiled)

    def operation(x, k1, b1, k2, b2, w):
        return ops.matmul(ops.reshape(one(one(x, k1, b1), k2, b2), (ops.shape(x)[0], -1)), w)

    @bounded.linear
    def flatten(x):
        return x.reshape(len(x), -1), lambda g: [g.reshape(x.shape)]

    def oracle(x, k1, b1, k2, b2, w):
        blocks = (one_oracle, k1, b1), (one_oracle, k2, b2)
        return oracles.chain(x, *blocks, (flatten,), (bounded.matmul, w))

    shapes = (rows, 17, 16, 1), (3, 3, 1, 12), (12,), (2, 2, 12, 20), (20,), (180, 10)
    x, *weights = (np.round(normal(rng, *shape)) for shape in shapes)
    check(operation, oracle, [x], weights, dtype)


@pytest.mark.parametrize("channels", [1, 32])
def test_block_keeps_nan(channels, dtype, rng):
    x, kernel = normal(rng, 2, 10, 10, channels), normal(rng, 3, 3, channels, 32)
    x[0, 0, 0, 0] = np.nan
    result = block()[0](x.astype(dtype), kernel.astype(dtype), np.zeros(32, dtype))
    assert np.isnan(result[0, 0, 0]).all()
    assert np.isfinite(result[1]).all()
