"""Constraints hold after each update."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pynet import constraints, layers, optimizers


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("non_neg", [[3, 0.3, 0], [0, 0.4, 0]]),
        ("unit_norm", [[0.6, 0.6, 0], [-0.8, 0.8, 0]]),
        (constraints.MaxNorm(2.5), [[1.5, 0.3, 0], [-2, 0.4, 0]]),
        (constraints.MinMaxNorm(1, 2.5), [[1.5, 0.6, 0], [-2, 0.8, 0]]),
        (lambda w: 2 * w, [[6, 0.6, 0], [-8, 0.8, 0]]),
    ],
)
def test_an_update_ends_with_the_projection(constraint, expected):
    weight = layers.Layer().add_weight((2, 3), "zeros", constraint=constraint)
    optimizers.SGD(1.0).apply_gradients([(-np.array([[3, 0.3, 0], [-4, 0.4, 0]]), weight)])
    assert_allclose(weight.numpy(), expected, rtol=1e-6)
