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
    ("Lion", (), {}),
    ("Lion", (0.1, 0.7, 0.8), {"weight_decay": 0.2}),
    ("Lamb", (), {}),
    ("Lamb", (0.1, 0.8, 0.9, 1e-2), {"weight_decay": 0.5}),
]
SETTINGS = [
    {"use_ema": True},
    {"use_ema": True, "ema_momentum": 0.6, "ema_overwrite_frequency": 5},
    {"gradient_accumulation_steps": 3, "global_clipnorm": 1.0, "weight_decay": 0.1},
    {"gradient_accumulation_steps": 2, "use_ema": True, "ema_overwrite_frequency": 3},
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


def path(library, optimizer, spare=False, constrain=False):
    """Return the weights after each of twelve steps, and once they are finalized."""
    rng = np.random.default_rng(0)
    weights = [library.Variable(rng.normal(size=shape), dtype="float32") for shape in SHAPES]
    if spare:
        optimizer.exclude_from_weight_decay(weights[:1])
    if constrain:
        weights[0].constraint = library.constraints.MinMaxNorm(0.5, 1.0, rate=0.5)
    visited = []
    for _ in range(12):
        gradients = [np.asarray(rng.normal(size=shape), "float32") for shape in SHAPES]
        optimizer.apply_gradients(zip(gradients, weights, strict=True))
        visited.append(np.concatenate([weight.numpy().ravel() for weight in weights]))
    optimizer.finalize_variable_values(weights)
    return [*visited, np.concatenate([weight.numpy().ravel() for weight in weights])]


def assert_same_path(make, **options):
    ours, theirs = (path(lib, make(lib.optimizers), **options) for lib in (pynet, keras))
    assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "args", "kwargs"), OPTIMIZERS, ids=str)
def test_optimizer_takes_the_steps_of_keras(name, args, kwargs):
    assert_same_path(lambda optimizers: getattr(optimizers, name)(*args, **kwargs))


@pytest.mark.parametrize(("name", "args"), SCHEDULES, ids=str)
def test_schedule_gives_the_rates_of_keras(name, args):
    assert_same_path(lambda optimizers: optimizers.SGD(getattr(optimizers.schedules, name)(*args)))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("name", ["SGD", "Adam", "Nadam", "Lamb"])
def test_averages_and_accumulation_are_those_of_keras(name, settings):
    made = []

    def make(optimizers):
        rate = optimizers.schedules.ExponentialDecay(0.1, 3, 0.5)
        made.append(getattr(optimizers, name)(rate, **settings))
        return made[-1]

    assert_same_path(make, constrain=True)
    assert int(made[0].iterations) == int(made[1].iterations)


@pytest.mark.parametrize("swap_on_epoch", [False, True])
def test_fit_validates_and_ends_on_the_averages_as_in_keras(swap_on_epoch):
    x, results = np.random.default_rng(0).normal(size=(20, 3)).astype("float32"), []
    for library in pynet, keras:
        dense = library.layers.Dense(3, kernel_initializer="ones")
        model = library.Sequential([library.Input((3,)), dense])
        settings = {"use_ema": True, "ema_momentum": 0.8, "gradient_accumulation_steps": 3}
        model.compile(library.optimizers.SGD(0.1, **settings), "mse")
        swap = library.callbacks.SwapEMAWeights(swap_on_epoch)
        logs = model.fit(x, x, 5, 3, 0, [swap], validation_data=(x, x), shuffle=False).history
        results.append([*logs["loss"], *logs["val_loss"], *model.get_weights()[0].ravel()])
    assert_allclose(*results, rtol=1e-5)


def test_weights_are_spared_from_decay_as_in_keras():
    assert_same_path(lambda optimizers: optimizers.AdamW(0.1, 0.5), spare=True)
