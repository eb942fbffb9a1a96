"""Descent, line searches and running averages."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from pynet import ops, optimize
from pynet.optimizers import SGD, Adam

IMPULSE = np.eye(21)[0]


def quartic(x):
    return 2 - 3 * x**3 + x**4


def test_a_long_fixed_step_oscillates_and_the_result_says_so():
    result = optimize.minimize(quartic, 0.1, SGD(0.1), max_iter=20)
    assert_array_equal(
        result.path[-5:].round(6), [2.403340, 2.049061, 2.386530, 2.075486, 2.376184]
    )
    assert (result.converged, result.status) == (False, "max_iter")


def test_newton_doubles_its_digits_in_each_step():
    result = optimize.minimize(quartic, 2, optimize.Newton())
    assert_array_equal(result.path[1:5].round(6), [2.333333, 2.255556, 2.250027, 2.25])
    assert result.converged
    assert result.fun == pytest.approx(-6.54296875, abs=1e-13)


@pytest.mark.parametrize("start", [1, 1.5, [1, 2, 0.5]], ids=str)
def test_newton_goes_downhill_where_the_curvature_is_not_positive(start):
    result = optimize.minimize(lambda x: ops.sum(quartic(x)), start, optimize.Newton())
    assert (np.diff(result.values[:4]) < 0).all()
    assert_allclose(result.x, 2.25)


def test_exact_steps_on_a_quadratic_are_orthogonal():
    a = np.array([[2.0, 1.0], [1.0, 8.0]])
    result = optimize.minimize(lambda x: x @ a @ x, [5, 1], optimize.ExactLineSearch(), max_iter=6)
    steps = np.diff(result.path, axis=0)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    assert_allclose((steps[1:] * steps[:-1]).sum(axis=1), np.zeros(5), atol=1e-12, strict=True)


def test_backtracking_shrinks_the_step_until_the_value_falls_enough():
    result = optimize.minimize(quartic, 1, optimize.Backtracking(0.5, 0.8), max_iter=1)
    _, slope = optimize.value_and_grad(quartic)(1)
    assert result.x == pytest.approx(2.6)
    assert (1 - result.x) / slope == pytest.approx(0.32)


def descend(half_planes, start, method, total, batch_size=None):
    def loss(w, x, y):
        return total(ops.log(1 + ops.exp(-y * (x @ w[1:] + w[0]))))

    return optimize.minimize(
        loss, start, method, 200, data=half_planes, batch_size=batch_size, seed=0
    )


@pytest.mark.parametrize(
    ("method", "total", "batch_size"),
    [
        (SGD(0.1), ops.sum, None),
        (SGD(0.1), ops.mean, 1),
        (SGD(0.1), ops.mean, 10),
        (SGD(0.1, momentum=0.5), ops.mean, 10),
        (SGD(0.1, momentum=0.5, nesterov=True), ops.mean, 10),
        (Adam(0.1), ops.mean, 10),
    ],
    ids=["full batch", "one sample", "mini-batch", "momentum", "Nesterov", "Adam"],
)
def test_the_logistic_loss_falls_from_huge_weights(method, total, batch_size, half_planes, rng):
    result = descend(half_planes, rng.normal(scale=20, size=3), method, total, batch_size)
    assert len(result.values) == 201 and np.isfinite(result.values).all()
    assert result.fun < 0.7 * result.values[0]


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_full_batch_descent_sums_the_gradients_and_keeps_its_momentum(momentum, half_planes):
    x, y = half_planes
    signed = y[:, None] * np.c_[np.ones(100), x]
    path, velocity = [np.array([20.0, 30.0, -10.0])], 0
    for _ in range(20):
        velocity = momentum * velocity + 0.1 * expit(-signed @ path[-1]) @ signed
        path.append(path[-1] + velocity)
    assert_allclose(descend(half_planes, path[0], SGD(0.1, momentum), ops.sum).path[:21], path)


def test_an_impulse_fades_geometrically_in_the_ewma():
    assert_array_equal(optimize.ewma(IMPULSE, 0.5), 0.5 ** np.arange(21))


def test_the_moving_average_waits_for_a_full_window():
    assert_allclose(optimize.moving_average(IMPULSE, 3), [np.nan, np.nan, 1 / 3, *[0] * 18])


def test_the_debiased_ewma_is_that_of_pandas():
    expected = pd.Series(IMPULSE).ewm(alpha=0.5).mean()
    assert_allclose(optimize.ewma(IMPULSE, 0.5, debias=True), expected)
