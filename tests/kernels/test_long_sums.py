"""Long sums in float32 keep their digits, even of equal terms, whose rounding errors add up."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import pynet
from pynet import graph, layers, ops
from tests.kernels.checks import normal

pytestmark = pytest.mark.usefixtures("isa")

TERM = np.float32(0.7)


def flat(*shape):
    return np.broadcast_to(TERM, shape)


def assert_sums(actual, terms, power=1):
    assert_allclose(actual, terms * float(TERM) ** power, 1e-4)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (5, 17), (97, 65)])
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True)])
def test_a_long_product_has_each_term_once(rng, rows, columns, flips):
    a, b = normal(rng, rows, 8801), normal(rng, 8801, columns)
    x, w = (graph.Variable(m.T if flip else m) for m, flip in zip((a, b), flips, strict=True))
    bias = normal(rng, columns)
    result = ops.relu((x.T if flips[0] else x) @ (w.T if flips[1] else w) + bias)
    assert_allclose(result.eval(), np.maximum(a.astype(float) @ b + bias, 0), atol=1e-3)


def test_products():
    assert_sums(ops.dot(flat(10**6), flat(10**6)), 10**6, 2)
    assert_sums(ops.matmul(flat(2, 3, 10**5), flat(2, 10**5, 2)), 10**5, 2)
    assert_sums(ops.conv(flat(1, 10**5 + 1, 1), flat(10**5, 1, 2)), 10**5, 2)
    assert ops.dot(np.r_[np.float32(np.inf), flat(10**4)], flat(10**4 + 1)) == np.inf


@pytest.mark.parametrize(
    ("make", "channels", "pools"),
    [
        (lambda: layers.Dense(2), 2, False),
        (lambda: layers.Conv2D(2, 1), 2, False),
        (lambda: layers.Conv2D(2, 2), 1, False),
        (lambda: layers.Conv2D(16, 3), 8, False),
        (lambda: layers.Conv2D(16, 2), 1, True),
        (lambda: layers.DepthwiseConv2D(2), 2, False),
    ],
)
def test_the_gradient_of_a_kernel_on_flat_images(make, channels, pools):
    layer, images = make(), graph.placeholder((None, 400, 400, channels))
    y = ops.max_pool(layer(images), 2) if pools else layer(images)
    (gradient,) = graph.grad(ops.sum(y), layer.weights[:1])
    assert_sums(gradient.eval({images: flat(1, 400, 400, channels)}), np.prod(y.shape[1:3]))


def test_the_gradient_of_a_kernel_over_many_rows():
    x, kernel = graph.placeholder((None, 2)), graph.Variable(np.ones((2, 2), "float32"))
    (gradient,) = graph.grad(ops.sum(x @ kernel), [kernel])
    assert_sums(gradient.eval({x: flat(3 * 10**6, 2)}), 3 * 10**6)


@pytest.mark.parametrize("entries", [3, 10**6])  # the large table is updated sparsely
def test_a_common_row_of_an_embedding(entries):
    model = pynet.Sequential([layers.Embedding(entries, 2, "zeros")])
    model.compile(pynet.optimizers.SGD(1.0), lambda y, p: -ops.sum(p * TERM))
    ids = np.minimum(np.arange(2 * 10**5) % 400, 2)[None]
    model.train_on_batch(ids, [0])
    assert_sums(model.get_weights()[0][:3, 0], np.bincount(ids[0]))


def test_a_large_window_and_a_long_sparse_row():
    assert_sums(ops.average_pool(flat(1, 700, 700, 2), 700), 1)
    model = pynet.Sequential([layers.Dense(1, kernel_initializer="ones")])
    assert_sums(model.predict(sparse.csr_array(flat(1, 2 * 10**5))), 2 * 10**5)
