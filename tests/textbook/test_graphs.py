"""Programs in the style of TensorFlow 1 and Theano."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pynet import graph, ops
from pynet.optimizers import SGD


def test_constants_and_fed_integers_add_up_to_an_integer():
    total = (graph.constant(2) + graph.constant(3)).eval()
    assert total == 5 and total.dtype.kind == "i"
    a, b = graph.placeholder((), "int16"), graph.placeholder((), "int16")
    assert_array_equal((a + b).eval({a: 2, b: 3}), np.int16(5), strict=True)


def test_a_sum_multiplies_a_matrix_of_any_width(rng):
    a, b, c = (graph.placeholder(shape) for shape in [(3, 5), (3, 5), (5, None)])
    product = graph.function([a, b, c], (a + b) @ c)
    for width in 1, 4:
        x, y, z = (rng.integers(10, size=shape) for shape in [(3, 5), (3, 5), (5, width)])
        assert_array_equal(product(x, y, z), (x + y) @ z)


def test_descent_approaches_the_least_squares_solution():
    a = np.array([[6, 6, 4], [3, 4, 0], [7, 2, 2], [0, 2, 1], [1, 6, 3]])
    x = graph.Variable(np.zeros(3))
    cost = ops.sum((a @ x - np.arange(1, 6)) ** 2)
    step = graph.function([], cost, SGD(0.001).minimize(cost))
    for _ in range(500):
        step()
    assert_allclose(x.numpy(), [-0.080007, 0.613301, 0.095002], rtol=0, atol=5e-7)
    assert cost.eval() == pytest.approx(19.71248, abs=5e-6)
    for _ in range(2000):
        step()
    assert_allclose(x.numpy(), [-0.079741, 0.614134, 0.093032], rtol=0, atol=5e-7)


def test_regularized_logistic_regression_follows_scikit_learns_curve(rng):
    x = np.linspace(0, 10, 500)
    y = np.where(x >= 5, 1, -1)
    y[rng.choice(500, 50, replace=False)] *= -1
    w, b = graph.Variable(0.1), graph.Variable(0.1)
    cost = ops.sum(ops.log(1 + ops.exp(-y * (b + w * x)))) + w**2
    step = graph.function([], cost, SGD(0.0002).minimize(cost))
    for _ in range(1000):
        step()
    expected = LogisticRegression().fit(x[:, None], y).predict_proba(x[:, None])[:, 1]
    assert_allclose(expit(b.numpy() + w.numpy() * x), expected, rtol=0, atol=0.1)


@pytest.fixture
def regression():
    """A training step of logistic regression, typed as the formulas read, and its variables."""
    x, y = graph.placeholder((None, 2), "float64"), graph.placeholder((None,), "float64")
    w, b = graph.Variable(np.zeros(2)), graph.Variable(0.0, "float64")
    p = 1 / (1 + ops.exp(-x @ w - b))
    cost = ops.mean(-y * ops.log(p) - (1 - y) * ops.log(1 - p))
    by_w, by_b = graph.grad(cost, [w, b])
    return graph.function([x, y], cost, updates={w: w - 0.1 * by_w, b: b - 0.1 * by_b}), w, b


def test_one_function_finds_one_boundary_from_all_rows_one_row_and_fifty(regression, rng):
    train, w, b = regression
    x = rng.normal(size=(400, 2))
    y = (x[:, 1] >= x[:, 0] + 0.5).astype(int)
    runs = [
        [(x, y)] * 2000,
        [([x[row].tolist()], [y[row]]) for row in rng.integers(400, size=2000)],
        [(x[rows], y[rows]) for rows in rng.integers(400, size=(2000, 50))],
    ]
    for batches in runs:
        w.assign([0, 0])
        b.assign(0)
        for batch in batches:
            train(*batch)
        across, up = w.numpy()
        assert_allclose([-across / up, -b.numpy() / up], [1, 0.5], atol=0.1)


@pytest.mark.parametrize(("label", "cost", "bias"), [(1, 0, 0), (0, 1000, -0.1)])
def test_a_saturated_probability_has_a_finite_cost_and_step(label, cost, bias, regression):
    train, w, b = regression
    w.assign([1000, 0])
    assert train([[1, 0]], [label]) == cost
    assert_allclose([*w.numpy(), b.numpy()], [1000 + bias, 0, bias])
