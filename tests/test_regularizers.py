"""Penalties, and how they enter the loss."""

import numpy as np
import pytest

import pynet
from pynet import layers, ops, regularizers


@pytest.mark.parametrize(
    ("regularizer", "penalty"),
    [
        ("l1", 0.03),
        ("l2", 0.05),
        ("l1_l2", 0.08),
        (regularizers.L1L2(1, 2), 13),
        (lambda x: ops.max(x), 1),
    ],
)
def test_a_penalty_on_weights_or_on_each_row_s_activity(regularizer, penalty):
    start = pynet.initializers.Constant([[1, -2]])
    for role in "kernel_regularizer", "activity_regularizer":
        layer = layers.Dense(2, kernel_initializer=start, **{role: regularizer})
        model = pynet.Sequential([pynet.Input((1,)), layer])
        model.compile(loss="mse")
        x = np.ones((3, 1))
        assert model.evaluate(x, model.predict(x), 1, verbose=0) == pytest.approx(penalty)


def test_a_negative_factor_is_refused():
    with pytest.raises(ValueError, match=r"l2 .* not -1"):
        regularizers.L2(-1)
