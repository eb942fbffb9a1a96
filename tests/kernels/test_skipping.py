"""Products that pass over zeros give what the plain ones give."""

import numpy as np
import pytest

from pynet import graph, ops
from tests.kernels import bounded
from tests.kernels.checks import check, normal, scales, with_rows

pytestmark = pytest.mark.usefixtures("cpu_isa")

SIZES = [
    (16, 32, 64),
    (17, 33, 65),
    (70, 64, 100),
    (129, 65, 113),
    (300, 130, 257),  # more lines than a band, and more columns than a panel
    (97, 530, 270),  # weights that threads share by columns
    (700, 200, 700),  # a gradient whose second factor is packed
]


def thinned(rng, density, *shape):
    return normal(rng, *shape) * (rng.random(shape) < density)


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("sparse", ["data", "weights", "gradient"])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_a_product_and_its_gradients_with_a_sparse_factor(
    rows, depth, columns, sparse, uneven, rng
):
    x = thinned(rng, 0.15 if sparse == "data" else 1, rows, depth)
    w = thinned(rng, 0.15 if sparse == "weights" else 1, depth, columns)
    trusted = rng.random((rows, columns)) < (0.15 if sparse == "gradient" else 1)
    scale = 1
    if uneven:  # a small number is no zero
        x, w = x * scales(rng, rows, 1), w * scales(rng, columns)
        scale = scales(rng, rows, 1) * scales(rng, columns)
    check(ops.matmul, bounded.matmul, [x], [w], "float32", trusted, scale)


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_a_row_has_the_same_bits_among_sparse_rows_as_alone(rows, depth, columns, rng):
    x = thinned(rng, 0.2, rows, depth).astype("float32")
    w, b = (
        graph.Variable(normal(rng, *shape), "float32") for shape in [(depth, columns), [columns]]
    )
    layer = graph.function([data := with_rows(x)], ops.relu(data @ w + b))
    assert layer(x).tobytes() == b"".join(layer(row[None]).tobytes() for row in x)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("sparse", [0, 1])
def test_zero_times_infinity_is_nan(bad, sparse, rng):
    factors = [normal(rng, 128, 128), normal(rng, 128, 128)]
    factors[sparse] *= rng.random((128, 128)) < 0.05
    factors[1 - sparse][77, 99] = bad
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", *factors)
    actual = ops.matmul(*(x.astype("float32") for x in factors))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
