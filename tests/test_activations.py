"""Activations beside SciPy and their formulas, out to where naive ones overflow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from pynet import activations, graph, ops

X = np.array([[-200, -20, -3.5, -1, -1e-3], [1e-3, 0.5, 2.5, 20, 200]])
SOFTPLUS, HARD = np.logaddexp(X, 0), np.clip(X / 6 + 0.5, 0, 1)
EXPECTED = {
    "elu": np.where(X > 0, X, np.expm1(X)),
    "gelu": X * special.ndtr(X),
    "hard_sigmoid": HARD,
    "hard_silu": X * HARD,
    "leaky_relu": np.maximum(X, 0.2 * X),
    "linear": X,
    "log_sigmoid": special.log_expit(X),
    "log_softmax": special.log_softmax(X, 1),
    "mish": X * np.tanh(SOFTPLUS),
    "relu": np.maximum(X, 0),
    "relu6": np.clip(X, 0, 6),
    "selu": 1.05070098 * np.where(X > 0, X, 1.67326324 * np.expm1(X)),
    "sigmoid": special.expit(X),
    "silu": X * special.expit(X),
    "softmax": special.softmax(X, 1),
    "softplus": SOFTPLUS,
    "softsign": X / (1 + abs(X)),
    "tanh": np.tanh(X),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_values_and_gradients_hold_at_the_extremes(name):
    activation, x = activations.get(name), graph.placeholder(X.shape)
    assert_allclose(activation(X.astype("float32")), EXPECTED[name], rtol=1e-5, atol=3e-7)
    (gradient,) = graph.grad(ops.sum(activation(x)[:, 1::3]), [x])
    shifts = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    slopes = [(activation(X + h) - activation(X - h))[:, 1::3].sum() / 2e-6 for h in shifts]
    assert_allclose(gradient.eval({x: X}).ravel(), slopes, atol=1e-5)


@pytest.mark.parametrize("name", [*EXPECTED, "exponential"])
def test_nan_survives(name):
    assert np.isnan(activations.get(name)(np.array([np.nan, 1], "float32"))[0])
