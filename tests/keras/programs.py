"""How to run a whole program under Keras and pynet, and compare all that it returns."""

import keras
import numpy as np

import pynet
from tests.training.common import normal

X, X2 = normal(16, 4), normal(16, 4, seed=1)
CLASSES = np.array([0, 1, 2, 1, 0, 0, 2, 2, 1, 2, 0, 1, 1, 0, 2, 1])
ONE_HOT = np.eye(3, dtype="float32")[CLASSES]
YES = (X[:, 0] > 0).astype("float32")
VALUES = normal(16, seed=2)


def same_in_both(program):
    """Make a test of a function of the library, which returns numbers in lists and dicts."""

    def test():
        expected = dict(_leaves(program(keras)))
        found = dict(_leaves(program(pynet)))
        assert expected
        assert found.keys() == expected.keys()
        for path, value in expected.items():
            assert np.isfinite(value).all(), path
            np.testing.assert_allclose(found[path], value, 1e-4, 1e-5, err_msg=path, strict=True)

    return test


def _leaves(result, path="result"):
    if isinstance(result, dict | list | tuple):
        for key, part in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _leaves(part, f"{path}[{key!r}]")
    else:
        yield path, np.asarray(result, "float64")


def seeded(model, seed=0):
    """Give the trainable weights values that don't depend on the library."""
    for number, weight in enumerate(model.trainable_weights):
        weight.assign(np.random.default_rng([seed, number]).normal(0, 0.5, weight.shape))
    return model


def mlp(lib, units, activation=None, seed=0):
    stack = [lib.Input((4,)), lib.layers.Dense(5, "tanh"), lib.layers.Dense(units, activation)]
    return seeded(lib.Sequential(stack), seed)


def heads(lib, **outputs):
    """Return a model with a named output for each pair of units and activation."""
    x = lib.Input((4,))
    hidden = lib.layers.Dense(5, "tanh")(x)
    ends = [lib.layers.Dense(*pair, name=name)(hidden) for name, pair in outputs.items()]
    return seeded(lib.Model(x, ends))


def fitted(model, x, y=None, **arguments):
    """Train for two epochs, and return the history and the weights."""
    defaults = {"epochs": 2, "shuffle": False, "verbose": 0}
    defaults |= {} if y is None else {"batch_size": 8}
    return model.fit(x, y, **defaults | arguments).history, model.get_weights()


def trained(model, loss, x, y, metrics=None, **arguments):
    model.compile("sgd", loss, metrics=metrics)
    return fitted(model, x, y, **arguments)
