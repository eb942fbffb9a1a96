"""Each optimizer is fed the same gradients under Keras and under pynet."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet

SHAPES = [(7, 3), (5,), ()]
OPTIMIZERS = [
    ("SGD", (), {}),
    ("SGD", (0.1, 0.9), {}),
    ("SGD", (0.1, 0.8, True), {"weight_decay": 0.1}),
    ("SGD", (0.1,), {"clipnorm": 1.5}),
    ("SGD", (0.1,), {"clipvalue": 0.5}),
    ("SGD", (0.1,), {"global_clipnorm": 2.0}),
    ("Adam", (), {}),
    ("Adam", (0.1, 0.8, 0.6, 1e-2, True), {}),
    ("AdamW", (0.1,), {}),
    ("AdamW", (0.1, 0.3, 0.7), {"clipnorm": 1.0}),
    ("Adamax", (0.1, 0.8, 0.9), {}),
    ("Nadam", (0.1,), {}),
    ("RMSprop", (), {}),
    ("RMSprop", (0.05, 0.8, 0.5, 1e-2, True), {}),
    ("Adagrad", (0.1,), {}),
    ("Adagrad", (0.1, 0.0, 1e-2), {}),
    ("Adadelta", (1.0, 0.9, 1e-3), {}),
]
SCHEDULES = [
    ("ExponentialDecay", (0.1, 3, 0.5)),
    ("ExponentialDecay", (0.1, 3, 0.5, True)),
    ("InverseTimeDecay", (0.1, 3, 0.5)),
    ("InverseTimeDecay", (0.1, 3, 0.5, True)),
    ("PiecewiseConstantDecay", ([2, 5], [0.3, 0.2, 0.1])),
    ("PolynomialDecay", (0.1, 7, 0.01, 2.0)),
    ("PolynomialDecay", (0.1, 5, 0.01, 0.5, True)),
    ("CosineDecay", (0.1, 7, 0.1)),
    ("CosineDecay", (0.01, 5, 0.1, "warm", 0.2, 3)),
    ("CosineDecayRestarts", (0.1, 3, 2.0, 0.8, 0.1)),
    ("CosineDecayRestarts", (0.1, 4, 1.0)),
]


def path(library, optimizer, spare=False):
    """Return the weights after each of twelve steps."""
    rng = np.random.default_rng(0)
    weights = [library.Variable(rng.normal(size=shape), dtype="float32") for shape in SHAPES]
    if spare:
        optimizer.exclude_from_weight_decay(weights[:1])
    visited = []
    for _ in range(12):
        gradients = [np.asarray(rng.normal(size=shape), "float32") for shape in SHAPES]
        optimizer.apply_gradients(zip(gradients, weights, strict=True))
        visited.append(np.concatenate([weight.numpy().ravel() for weight in weights]))
    return visited


def assert_same_path(make, **options):
    ours, theirs = (path(lib, make(lib.optimizers), **options) for lib in (pynet, keras))
    assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "args", "kwargs"), OPTIMIZERS, ids=str)
def test_optimizer_takes_the_steps_of_keras(name, args, kwargs):
    assert_same_path(lambda optimizers: getattr(optimizers, name)(*args, **kwargs))


@pytest.mark.parametrize(("name", "args"), SCHEDULES, ids=str)
def test_schedule_gives_the_rates_of_keras(name, args):
    assert_same_path(lambda optimizers: optimizers.SGD(getattr(optimizers.schedules, name)(*args)))


def test_weights_are_spared_from_decay_as_in_keras():
    assert_same_path(lambda optimizers: optimizers.AdamW(0.1, 0.5), spare=True)
