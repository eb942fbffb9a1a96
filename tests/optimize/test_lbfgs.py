"""L-BFGS, and minimizing over variables."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize as scipy_optimize

import pynet
from pynet import graph, layers, ops, optimize, optimizers
from pynet.optimize import LBFGS, Backtracking, ExactLineSearch, Newton, minimize, variables

X = np.random.default_rng(0).normal(size=(30, 2))
Y = X @ [[3.0], [-1.0]] + 0.5 + np.random.default_rng(1).normal(size=(30, 1))
BEST = np.linalg.lstsq(np.c_[X, np.ones(30)], Y)[0].ravel()
METHODS = [LBFGS(), Newton(), Backtracking(), ExactLineSearch(), optimizers.SGD(0.3)]
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda x: type(x).__name__)


def rosenbrock(x):
    return ops.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def linear(dtype="float64", **options):
    dense = layers.Dense(1, kernel_initializer="ones", dtype=dtype, **options)
    return pynet.Sequential([pynet.Input((2,), dtype=dtype), dense])


def error_of(model):
    return lambda: ops.mean((model(X) - Y) ** 2)


def point_of(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@pytest.mark.parametrize("size", [2, 10])
def test_the_steps_are_scipy_s(size):
    path, start = [], np.array([-1.2, 1, -1, 0.5])
    scipy_optimize.minimize(
        optimize.value_and_grad(rosenbrock),
        start,
        method="L-BFGS-B",
        jac=True,
        callback=lambda x: path.append(x.copy()),
        options={"maxcor": size, "maxiter": 10},
    )
    result = minimize(rosenbrock, start, LBFGS(size), max_iter=10)
    assert (result.status, result.iterations) == ("max_iter", 10)
    assert_allclose(result.path, [start, *path], rtol=1e-7)
    assert_allclose(result.values, list(map(scipy_optimize.rosen, result.path)))
    assert_allclose(result.gradient, scipy_optimize.rosen_der(result.x))


def test_it_converges_where_rounding_hides_the_descent():
    result = minimize(lambda x: 1e6 + rosenbrock(x), [-1.2, 1], LBFGS(), 200, tol=1e-10)
    assert result.converged
    assert_allclose(result.x, 1, rtol=1e-9)


@pytest.mark.parametrize("start", [0.3, 5.0, 300.0])
def test_it_backs_away_from_where_f_is_not_defined(start):
    result = minimize(lambda x: 10 * x - ops.log(x), start, LBFGS())
    assert result.converged
    assert result.x == pytest.approx(0.1)


def test_a_function_without_a_lower_bound_diverges():
    result = minimize(lambda x: -ops.exp(x), 0.0, LBFGS())
    assert result.status == "diverged"
    assert np.isfinite(result.values).all()


def test_it_stalls_at_a_corner():
    result = minimize(lambda x: ops.maximum(x - 0.3, 2 * (0.3 - x)), 2.0, LBFGS(), 1000)
    assert result.status == "stalled"
    assert result.x == pytest.approx(0.3)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"history_size .* not 0"):
        LBFGS(0)
    with pytest.raises(ValueError, match="Leave batch_size out"):
        minimize(lambda w, x: ops.sum(x @ w), [0, 0], LBFGS(), data=X, batch_size=5)
    with pytest.raises(ValueError, match="finite at x0"):
        minimize(ops.log, -1.0, LBFGS())


def test_without_scipy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(ModuleNotFoundError, match=r'extra "optimize".*pip install scipy'):
        minimize(ops.square, 1.0, LBFGS())


@each_method
def test_every_method_leaves_a_model_at_the_least_squares_fit(method):
    model = linear()
    result = minimize(error_of(model), model.trainable_weights, method, 500)
    assert result.converged
    assert_array_equal(result.path[0], [1, 1, 0])
    assert_allclose([result.x, point_of(model)], [BEST, BEST], atol=1e-7)


@each_method
def test_float32_weights_get_as_far_as_their_digits_allow(method):
    model = linear("float32")

    def error(x, y):
        return ops.mean((model(x) - y) ** 2)

    result = minimize(error, model.trainable_weights, method, data=(X, Y))
    assert_allclose(point_of(model), BEST, atol=1e-3)
    assert np.mean((model.predict(X, verbose=0) - Y) ** 2) == pytest.approx(result.values.min())


@pytest.mark.parametrize("method", [optimizers.Adam(0.1), Backtracking()])
def test_variables_follow_the_batches_that_an_array_does(method):
    w, options = graph.Variable(np.zeros((2, 1))), {"data": (X, Y), "batch_size": 7, "seed": 0}

    def error(w, x, y):
        return ops.mean((x @ w - y) ** 2)

    expected = minimize(error, np.zeros((2, 1)), method, 20, **options)
    result = minimize(lambda x, y: error(w, x, y), [w], method, 20, **options)
    assert_allclose(result.path, expected.path[..., 0])


def test_the_variables_end_at_the_lowest_point_and_unused_ones_stay():
    x, unused = graph.Variable(np.float64(1)), graph.Variable([2.0, 3.0])
    result = minimize(lambda: x**2, [x, unused, x], optimizers.SGD(0.4, 0.9), 3)
    assert_allclose(result.path[:, 0], [1, 0.2, -0.68, -0.928])
    assert float(x) == pytest.approx(0.2)
    assert_array_equal(unused.numpy(), [2, 3])


def test_ctrl_c_leaves_the_variables_at_the_lowest_iterate(monkeypatch):
    model, evaluate, points = linear(), variables.Objective.__call__, []

    def interrupted(self, x):
        points.append(evaluate(self, x))
        if len(points) == 3:
            raise KeyboardInterrupt
        return points[-1]

    monkeypatch.setattr(variables.Objective, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        minimize(error_of(model), model.trainable_weights, LBFGS())
    assert_array_equal(point_of(model), points[1].x)


def test_a_network_solves_a_differential_equation():
    pynet.utils.set_random_seed(0)
    hidden, last = layers.Dense(8, "tanh", dtype="float64"), layers.Dense(1, dtype="float64")
    model = pynet.Sequential([pynet.Input((1,), dtype="float64"), hidden, last])
    times = np.linspace(0, 1, 20)[:, None]

    def residual(t):
        u = model(t)
        (slope,) = graph.grad(ops.sum(u), [t])
        return ops.mean((slope + u) ** 2) + ops.sum((model(np.zeros((1, 1))) - 1) ** 2)

    minimize(residual, model.trainable_weights, LBFGS(50), 300, data=times)
    assert_allclose(model.predict(times, verbose=0), np.exp(-times), atol=1e-4)


def test_only_an_optimizer_takes_constrained_variables():
    model = linear(kernel_constraint="non_neg")
    with pytest.raises(ValueError, match="has a constraint"):
        minimize(error_of(model), model.trainable_weights, LBFGS())
    minimize(error_of(model), model.trainable_weights, optimizers.SGD(0.1))
    assert point_of(model)[1] == 0


def test_variables_that_cannot_be_minimized_over_are_refused():
    x = graph.Variable(1.0)
    with pytest.raises(ValueError, match="no gradient for any"):
        minimize(lambda: x**2, [graph.Variable(1.0)], LBFGS())
    with pytest.raises(TypeError, match=r"cannot also hold 2\.0"):
        minimize(lambda: x**2, [x, 2.0], LBFGS())
    with pytest.raises(TypeError, match="needs float"):
        minimize(lambda: x**2, [x, graph.Variable(1)], LBFGS())
