"""The arguments of `compile` with which Keras scripts say how a step is run."""

import numpy as np
import pytest

import pynet
from tests.training.common import regression


def weights_after_training(**hints):
    pynet.utils.set_random_seed(0)
    model = pynet.Sequential([pynet.layers.Dense(1)])
    model.compile("sgd", "mse", **hints)
    model.fit(*regression(), verbose=0)
    return model.get_weights()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("run_eagerly", False), ("run_eagerly", None), ("steps_per_execution", 32),
        ("jit_compile", False), ("jit_compile", True), ("jit_compile", "auto"),
        ("auto_scale_loss", False), ("auto_scale_loss", True),
    ],
)  # fmt: skip
def test_a_hint_changes_nothing(name, value):
    np.testing.assert_equal(weights_after_training(**{name: value}), weights_after_training())


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("steps_per_execution", 0, "at least 1, not 0"),
        ("jit_compile", "xla", "not 'xla'"),
        ("auto_scale_loss", 128, "not 128"),
    ],
)
def test_any_other_value_is_refused(name, value, cause):
    with pytest.raises(ValueError, match=f"compile: {name}.*{cause}"):
        weights_after_training(**{name: value})
