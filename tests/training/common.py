"""Small models and data for the tests of models, training and callbacks."""

import contextlib

import numpy as np
import pytest

import pynet
from pynet import layers
from pynet.compiler import Executable


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def regression(rows=40):
    x = normal(rows, 3)
    return x, x @ np.array([[1], [-2], [0.5]], "float32")


def classification(rows=40):
    x = normal(rows, 3)
    return x, x.argmax(1)


def stack(*parts, shape=(3,), loss="mse", optimizer="sgd", **kwargs):
    """Return a compiled model that starts from the same weights and seeds on every call."""
    pynet.utils.set_random_seed(0)
    model = pynet.Sequential([pynet.Input(shape), *parts])
    model.compile(optimizer, loss, **kwargs)
    return model


def regressor(**kwargs):
    pynet.utils.set_random_seed(0)
    return stack(layers.Dense(4, "tanh", name="hidden"), layers.Dense(1, name="last"), **kwargs)


def classifier(**kwargs):
    pynet.utils.set_random_seed(0)
    kwargs = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]} | kwargs
    hidden, last = layers.Dense(4, "tanh", name="hidden"), layers.Dense(3, "softmax", name="last")
    return stack(hidden, last, **kwargs)


def passthrough(activation=None, width=1, **kwargs):
    """Return a model whose predictions are the activation of its input."""
    return stack(layers.Activation(activation), shape=(width,), **kwargs)


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@contextlib.contextmanager
def refused(model, message, error=ValueError):
    """Expect an error that leaves the weights as they were."""
    before = model.get_weights()
    with pytest.raises(error, match=message):
        yield
    assert_same_bits(model.get_weights(), before)


@contextlib.contextmanager
def counting(method):
    """Yield a list that grows with each call of a method of compiled programs."""
    calls, original = [], getattr(Executable, method)

    def counted(self, *args, **kwargs):
        calls.append(self)
        return original(self, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Executable, method, counted)
        yield calls
