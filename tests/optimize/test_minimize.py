import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize as scipy_optimize

from pynet import ops, optimize, optimizers
from pynet.optimize import LBFGS, Backtracking, ExactLineSearch, Newton, minimize

SEARCHES = [Newton(), Backtracking(), ExactLineSearch()]
ON_BATCHES = [optimizers.SGD(0.1), optimizers.SGD(0.1, 0.5), optimizers.Adam(0.1), *SEARCHES]
METHODS = [*ON_BATCHES, LBFGS()]
CENTRES = {"scalar": 1.5, "vector": [1.0, -2.0], "matrix": [[1.0, 2.0, 3.0], [0.0, -1.0, 0.5]]}


def each(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: type(method).__name__)


def rosenbrock(x):
    return ops.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def squared_error(w, x, y):
    return ops.mean((x @ w - y) ** 2)


@pytest.fixture
def table(rng):
    x = rng.normal(size=(40, 2))
    return x, x @ [3, -1] + rng.normal(size=40)


@each(METHODS)
@pytest.mark.parametrize("centre", CENTRES.values(), ids=CENTRES)
def test_every_method_reaches_the_minimum_and_records_its_path(method, centre):
    start = np.zeros_like(centre)
    result = minimize(lambda x: ops.sum(ops.cosh(x - centre)), start, method, max_iter=2000)
    assert result.converged
    assert np.shape(result.x) == start.shape
    np.testing.assert_allclose(result.x, centre, rtol=0, atol=1.1e-8)
    np.testing.assert_array_equal(result.path[0], start)
    heights = [np.cosh(x - centre).sum() for x in result.path]
    np.testing.assert_allclose(result.values, heights, rtol=1e-13)
    np.testing.assert_allclose(result.gradient, np.sinh(result.x - centre), rtol=0, atol=1e-15)
    assert (result.fun, result.iterations) == (result.values[-1], len(heights) - 1)


@each(SEARCHES)
def test_searches_converge_where_rounding_hides_the_fall_in_value(method):
    result = minimize(lambda x: 1e9 + ops.sum([1, 5] * ops.cosh(x)), [1, 2], method, 500)
    assert result.converged


@each(METHODS)
def test_convergence_is_judged_at_the_last_point(method):
    def run(max_iter):
        return minimize(lambda x: ops.sum([1, 2] * ops.cosh(x)), [1, 2], method, max_iter)

    needed = run(2000).iterations
    assert (run(needed).status, run(needed - 1).status) == ("converged", "max_iter")
    assert len(run(needed - 1).path) == needed
    assert run(0).path.tolist() == [[1, 2]]


def test_tiny_steps_are_not_convergence():
    assert minimize(lambda x: x**2, 1, optimizers.SGD(1e-20)).status == "max_iter"


@pytest.mark.parametrize(
    ("f", "method"),
    [
        (lambda x: x**4, optimizers.SGD(1.0)),
        (lambda x: x**2, optimizers.SGD(1.1)),
        (lambda x: ops.sqrt(x), optimizers.SGD(1.0)),
        (lambda x: -(x**4), Backtracking()),
        (lambda x: -(x**2), ExactLineSearch()),
        (lambda x: x, ExactLineSearch()),
    ],
    ids=["overflow", "blow-up", "outside the domain", "no bound", "no bound on the line", "slope"],
)
def test_divergence_is_reported_with_a_finite_path(f, method):
    result = minimize(f, 2, method)
    assert (result.status, result.converged) == ("diverged", False)
    assert np.isfinite(result.path).all() and np.isfinite(result.values).all()


@each(SEARCHES)
def test_a_search_stalls_at_a_corner(method):
    result = minimize(lambda x: ops.where(x > 1, 2 * (x - 1), 1 - x), 3.3, method, 500)
    assert result.status == "stalled"
    assert result.x == pytest.approx(1, abs=1e-12)


@each(SEARCHES)
def test_a_search_backs_out_of_where_the_function_is_undefined(method):
    result = minimize(lambda x: 10 * x - ops.log(x), 3, method, 500)
    assert result.converged
    assert result.x == pytest.approx(0.1)


def test_newton_solves_a_quadratic_in_one_step(table):
    result = minimize(squared_error, [0, 0], Newton(), data=table)
    assert (result.converged, result.iterations) == (True, 1)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(*table)[0])


def test_newton_follows_a_curved_valley_downhill():
    result = minimize(rosenbrock, [-1.2, 1, 0.5], Newton())
    assert result.converged and (np.diff(result.values) < 0).all()
    np.testing.assert_allclose(result.x, 1)


@pytest.mark.parametrize("start", [[0.1, 0.1], [0, 0], [1, 0], [2, 0]], ids=str)
def test_newton_settles_at_no_maximum_or_saddle(start):
    result = minimize(lambda x: ops.sum((x**2 - 1) ** 2), start, Newton())
    assert result.converged
    np.testing.assert_allclose(np.abs(result.x), 1)


@pytest.mark.parametrize(
    ("f", "start"),
    [
        (lambda x: (x[0] + x[1] - 1) ** 2, [3, 4]),
        (lambda x: x**4 / 4 + x + 0.75, 0),
        (lambda x: ops.sqrt(1 + x**2) - 1, 5),
    ],
    ids=["singular", "no curvature", "overshoots"],
)
def test_newton_converges_where_the_plain_method_fails(f, start):
    result = minimize(f, start, Newton())
    assert result.converged
    assert result.fun == pytest.approx(0, abs=1e-12)


def test_exact_steps_end_where_the_line_is_level():
    path = minimize(rosenbrock, [-1.2, 1], ExactLineSearch(), max_iter=10).path
    slopes = np.array([scipy_optimize.rosen_der(x) for x in path])
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
    np.testing.assert_allclose((slopes[1:] * slopes[:-1]).sum(axis=1), 0, atol=1e-6)


def test_an_optimizer_is_left_as_it_was():
    adam = optimizers.Adam(0.1)
    first, second = (minimize(rosenbrock, [0, 0], adam, 20).path for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert [x.numpy() for x in adam.variables] == [0, 0.1]


def test_a_schedule_sets_the_rate():
    schedule = optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    path = minimize(lambda x: x, 0, optimizers.SGD(schedule), 3).path
    np.testing.assert_allclose(path, [0, -1, -1.5, -1.75])


def test_batches_take_each_row_once_in_a_pass():
    # The gradient is the sum of the batch's one-hot rows, so each step shows which they were.
    sgd, rows = optimizers.SGD(1.0), np.eye(6)
    result = minimize(lambda w, x: ops.sum(x @ w), np.zeros(6), sgd, 9, data=rows, batch_size=2)
    steps = -np.diff(result.path, axis=0)
    np.testing.assert_array_equal(steps.sum(axis=1), 2)
    np.testing.assert_array_equal(steps.reshape(3, 3, 6).sum(axis=1), 1)
    np.testing.assert_array_equal(result.values, result.path.sum(axis=1))


@each(ON_BATCHES)
@pytest.mark.parametrize("size", [1, 7])
def test_a_seed_fixes_the_batches_and_values_cover_all_the_data(method, size, table):
    first, again, other = (
        minimize(squared_error, [0, 0], method, 30, data=table, batch_size=size, seed=seed)
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.path, again.path)
    assert not np.array_equal(first.path, other.path)
    x, y = table
    np.testing.assert_allclose(first.values, ((first.path @ x.T - y) ** 2).mean(axis=1))
    assert first.status == "max_iter"  # a batch may be fitted exactly, but the noisy whole never is


def test_data_may_be_tables_and_labels_and_fewer_than_a_batch(table):
    x, y = table
    data = pd.DataFrame(x.astype(np.float32)), (y > 0).astype(np.uint8).tolist()
    result = minimize(squared_error, [0, 0], Newton(), data=data, batch_size=100)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(np.float64(data[0]), y > 0)[0], 1e-12)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"f": lambda x: x**2}, ValueError, r"scalar.*\(2,\)"),
        ({"f": lambda x: 1.0}, TypeError, "must compute a tensor"),
        ({"f": lambda x: ops.sum(ops.log(x))}, ValueError, "finite at x0"),
        ({"x0": [0, np.nan]}, ValueError, "x0 must hold finite"),
        ({"method": "newton"}, TypeError, "method must be"),
        ({"max_iter": -1}, ValueError, "max_iter"),
        ({"tol": -1}, ValueError, "tol"),
        ({"batch_size": 2}, ValueError, "needs data"),
        ({"batch_size": 2, "data": (np.ones(4), np.ones(3))}, ValueError, r"\(4,\), \(3,\)"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        minimize(**{"f": rosenbrock, "x0": [0, 0], "method": Newton()} | change)


@pytest.mark.parametrize("setting", [{"step": 0}, {"shrink": 1}, {"shrink": 0}], ids=str)
def test_backtracking_refuses_settings_that_would_never_end(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Backtracking(**setting)


def test_value_and_grad_matches_scipy_for_each_shape(rng):
    evaluate = optimize.value_and_grad(rosenbrock)
    for x in rng.normal(size=2), rng.normal(size=5):
        value, gradient = evaluate(x)
        assert value == pytest.approx(scipy_optimize.rosen(x), rel=1e-14)
        np.testing.assert_allclose(gradient, scipy_optimize.rosen_der(x), rtol=1e-13)


def test_scipy_minimizes_with_the_gradients_and_passes_data(table):
    evaluate = optimize.value_and_grad(squared_error)
    result = scipy_optimize.minimize(evaluate, [0, 0], table, "L-BFGS-B", jac=True, tol=1e-14)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(*table)[0])


@pytest.mark.parametrize(
    ("f", "start", "lowest"),
    [
        (lambda x: 1e8 * x[0] ** 2 - x[1] ** 2 + x[1] ** 4, [1, 0], -1 / 4),
        (lambda x: x**6 - x**4, 0, -4 / 27),
        (lambda x: 2 - 3 * x**3 + x**4, 0, -6.54296875),
        (lambda x: 2 + 3 * x**3 + x**4, 0, -6.54296875),
        (lambda x: (x[0] * x[1] - 1) ** 2, [3, 2], 0),
        (lambda x: x[0] ** 2 + ops.exp(-x[1]), [1, 0], 0),
    ],
    ids=["stiff saddle", "flat maximum", "terrace", "mirrored terrace", "valley", "asymptote"],
)
def test_newton_tells_a_minimum_where_the_hessian_cannot(f, start, lowest):
    result = minimize(f, start, Newton())
    assert result.converged
    assert result.fun == pytest.approx(lowest, abs=1e-8)


@each([optimizers.SGD(0.1), Newton()])
@pytest.mark.parametrize(
    "term", [math.exp, np.exp, np.linalg.norm, lambda x: x.numpy()], ids=lambda term: term.__name__
)
def test_numpy_and_math_in_f_are_refused_and_not_frozen_at_the_start(term, method):
    with pytest.raises((TypeError, ValueError), match=r"write it with pynet\.ops"):
        minimize(lambda x: x**2 + term(x), 1, method)


@each([optimizers.SGD(1.0), *SEARCHES])
def test_landing_where_there_is_no_gradient_is_not_divergence(method):
    result = minimize(lambda x: ops.sqrt(x * ops.sign(x) * abs(x)), 1, method)
    assert (result.status, result.fun) == ("stalled", 0)
