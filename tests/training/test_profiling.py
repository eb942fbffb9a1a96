"""`Model.profile`."""

import numpy as np
import pytest

import pynet
from pynet import layers


def network():
    pynet.utils.set_random_seed(0)
    stack = [
        layers.Conv2D(8, 3, activation="relu", name="conv"),
        layers.MaxPooling2D(name="pool"),
        layers.Flatten(),
        layers.Dropout(0.5, name="dropout"),
        layers.Dense(3, "softmax", name="head"),
    ]
    model = pynet.Sequential([pynet.Input((12, 12, 2)), *stack])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def test_each_pass_of_each_layer_is_accounted_for(rng):
    profile = network().profile(rng.random((70, 12, 12, 2)), rng.integers(3, size=70))
    assert list(profile)[:5] == ["(data)", "conv", "pool", "dropout", "head"]
    assert all(profile[name][part] > 0 for name in ("conv", "head") for part in profile[name])
    assert profile["pool"]["update"] == 0
    assert sum(sum(times.values()) for times in profile.values()) == pytest.approx(profile.seconds)
    assert "One step of 32 rows" in repr(profile)


def test_training_afterwards_is_as_if_it_had_not_run(rng):
    x, y = rng.random((70, 12, 12, 2)), rng.integers(3, size=70)
    profiled, plain = network(), network()
    profiled.profile(x, y)
    for model in profiled, plain:
        model.fit(x, y, verbose=0)
    for a, b in zip(profiled.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)


def test_divergence_is_explained_and_undone(rng):
    model = pynet.Sequential([pynet.Input((5,)), layers.Dense(8), layers.Dense(1)])
    model.compile(pynet.optimizers.SGD(1.0), "mse")
    before = model.get_weights()
    with pytest.raises(FloatingPointError, match="training diverged in profile"):
        model.profile(1000 * rng.random((3200, 5)), rng.random(3200))
    for a, b in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)
