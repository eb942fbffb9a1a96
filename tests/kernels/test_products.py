import numpy as np
import pytest

from pynet import graph, ops
from tests import oracles
from tests.kernels import bounded
from tests.kernels.checks import WIDTHS, assert_close, check, normal, scales

pytestmark = pytest.mark.usefixtures("isa")

ROWS = [1, 2, 5, 6, 7, 8, 9, 12, 13, 16, 17, 23, 24, 25, 47, 129, 3, 4]
SIZES = [
    *zip(ROWS, WIDTHS[5:] + WIDTHS[:5], WIDTHS, strict=True),
    *[(9, depth, 17) for depth in (511, 512, 513, 1030)],
    *[(rows, 7, 20) for rows in (511, 512, 513, 1030)],  # the depth of the weights' gradient
    (3000, 40, 3),  # summed part by part
    (13, 530, 270),  # weights over 512 KB
    (70, 150, 1001),
]


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_dense_product(rows, depth, columns, dtype, rng):
    x, w = normal(rng, rows, depth), normal(rng, depth, columns)
    check(ops.matmul, bounded.matmul, [x], [w], dtype)


@pytest.mark.parametrize("uneven", ["rows and columns", "depth"])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES[2::3])
def test_dense_product_with_lines_of_any_scale(rows, depth, columns, uneven, dtype, rng):
    x, w, scale = normal(rng, rows, depth), normal(rng, depth, columns), 1
    if uneven == "depth":  # which the gradients don't sum over
        x, w = x * scales(rng, depth), w * scales(rng, depth, 1)
    else:
        x, w = x * scales(rng, rows, 1), w * scales(rng, columns)
        scale = scales(rng, rows, 1) * scales(rng, columns)
    check(ops.matmul, bounded.matmul, [x], [w], dtype, scale=scale)


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES[1::3])
def test_two_dense_layers_with_bias_and_relu(rows, depth, columns, dtype, rng):
    def network(x, w1, b1, w2, b2):
        return ops.add(ops.matmul(ops.relu(ops.add(ops.matmul(x, w1), b1)), w2), b2)

    def oracle(x, w1, b1, w2, b2):
        first = (bounded.matmul, w1), (bounded.add, b1), (bounded.relu,)
        return oracles.chain(x, *first, (bounded.matmul, w2), (bounded.add, b2))

    # Whole numbers sum exactly, so rounding cannot move a unit across ReLU's corner.
    shapes = (rows, depth), (depth, columns), (columns,), (columns, 11), (11,)
    x, *weights = (np.round(normal(rng, *shape)) for shape in shapes)
    check(network, oracle, [x], weights, dtype)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((3, 1, 1), (3, 1, 1)),
        ((2, 7, 5), (2, 5, 17)),
        ((5, 9, 33), (5, 33, 8)),
        ((2, 3, 6, 4), (2, 3, 4, 65)),
        ((2, 1, 6, 4), (2, 3, 4, 5)),
        ((2, 13, 513), (2, 513, 3)),
    ],
)
def test_batched_product(first, second, dtype, rng):
    check(ops.matmul, bounded.matmul, [normal(rng, *first), normal(rng, *second)], [], dtype)


def test_dense_product_over_several_leading_axes(dtype, rng):
    check(ops.matmul, bounded.matmul, [normal(rng, 5, 3, 7, 9)], [normal(rng, 9, 18)], dtype)


def test_one_program_takes_any_number_of_rows(dtype, rng):
    w, x = normal(rng, 19, 35), graph.placeholder((None, 19), dtype)
    function = graph.function([x], x @ graph.Variable(w, dtype))
    for rows in [*range(20), 127, 128, 129, 512, 513, 5000]:
        data = normal(rng, rows, 19)
        assert_close(function(data), bounded.matmul(data, w)[0], dtype)


def test_products_see_new_weights(dtype, rng):
    x, w = graph.placeholder((None, 40), dtype), graph.Variable(np.zeros((40, 40)), dtype)
    function = graph.function([x], x @ w @ w.T, {w: w * 2})
    data = normal(rng, 9, 40)
    for _ in range(2):
        w.assign(value := normal(rng, 40, 40))
        for weights in (value, 2 * value):
            expected, _ = oracles.chain(
                data, (bounded.matmul, weights), (bounded.matmul, weights.T)
            )
            assert_close(function(data), expected, dtype)
