from functools import partial

import numpy as np
import pytest

from pynet import graph, ops
from tests import oracles
from tests.kernels import bounded
from tests.kernels.checks import assert_close, check, normal, scales, with_rows

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("name", ["max_pool", "average_pool"])
@pytest.mark.parametrize(
    ("images", "size", "strides", "padding"),
    [
        ((2, 4, 4, 1), 2, None, "valid"),
        ((3, 7, 9, 3), 2, None, "valid"),
        ((2, 7, 9, 8), 2, None, "same"),
        ((2, 6, 6, 16), 3, 1, "same"),
        ((2, 9, 8, 17), 3, 2, "valid"),
        ((2, 9, 11, 33), (1, 2), (2, 3), "valid"),
        ((2, 2, 3, 5), 4, 1, "same"),
        ((1, 5, 6, 70), 2, None, "valid"),
        ((2, 17, 18, 4), 17, 1, "valid"),  # more cells than a byte can number
    ],
)
def test_pooling_with_ties(name, images, size, strides, padding, dtype, rng):
    settings = {"pool_size": size, "strides": strides, "padding": padding}
    operation, oracle = (partial(getattr(module, name), **settings) for module in (ops, bounded))
    below_the_padding = np.round(2 * normal(rng, *images)) - 20
    check(operation, oracle, [below_the_padding], [], dtype)


@pytest.mark.parametrize("name", ["max_pool", "average_pool"])
@pytest.mark.parametrize("settings", [(2, 2, "valid"), (3, 1, "same"), (3, 2, "valid")])
def test_pooling_lines_and_channels_of_any_scale(name, settings, dtype, rng):
    def operation(x):
        return getattr(ops, name)(x, *settings)

    x = normal(rng, 2, 13, 12, 19) * scales(rng, 13, 1, 1) * scales(rng, 19)
    scale = scales(rng, *operation(x).shape[2:])
    check(operation, lambda x: getattr(bounded, name)(x, *settings), [x], [], dtype, scale=scale)


@pytest.mark.parametrize("cell", range(4))
def test_max_pool_keeps_nan_from_any_cell(cell, dtype, rng):
    images = normal(rng, 1, 2, 4, 19).astype(dtype)
    images[0, cell // 2, cell % 2, ::2] = np.nan
    images[0, :, 2:, 1] = -np.inf
    np.testing.assert_array_equal(ops.max_pool(images, 2), oracles.max_pool(images, 2)[0])


@pytest.mark.parametrize(("size", "strides"), [(2, 2), (3, 2)])
def test_second_derivative_of_max_pool_picks_the_winners(size, strides, dtype, rng):
    images, direction = normal(rng, 2, 3, 7, 8, 19)
    x, v = with_rows(images, dtype), with_rows(direction, dtype)
    y = ops.max_pool(x, size, strides)
    (first,) = graph.grad(ops.sum(y * y), [x])
    (second,) = graph.grad(ops.sum(first * v), [x])
    value, pullback = oracles.max_pool(images, size, strides)
    moved, _ = oracles.max_pool(images + 2.0**-24 * direction, size, strides)
    (expected,) = bounded.through(pullback)(bounded.as_sum(2 * (moved - value) * 2.0**24))
    assert_close(second.eval({x: images, v: direction}).astype("float32"), expected, "float32")
