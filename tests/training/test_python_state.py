"""Code is traced, not run for each batch. What it reads from Python must never go stale unseen."""

import itertools
import random
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pynet import callbacks, layers, losses, ops, optimizers
from tests.training.common import regression, regressor, stack

X, Y = regression()
RNG, COUNT = np.random.default_rng(0), itertools.count()
CALLS = {
    "fit": lambda model: model.fit(X, Y, verbose=0),
    "evaluate": lambda model: model.evaluate(X, Y, verbose=0),
    "train_on_batch": lambda model: model.train_on_batch(X, Y),
    "test_on_batch": lambda model: model.test_on_batch(X, Y),
    "predict": lambda model: model.predict(X),
    "call": lambda model: model(X),
}


@pytest.fixture(autouse=True)
def seed():
    random.seed(0)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.normal(size=3),  # noqa: NPY002
        lambda x: x + RNG.normal(size=(2000, 3)).mean(0),
        lambda x: x * random.random(),
        lambda x: x if random.random() < 0.8 else -x,
        lambda x: ops.take(x, RNG.permutation(60) % 3, axis=1),
        lambda x: x * next(COUNT),
    ],
)
def test_noise_from_python_in_a_layer_is_an_error(function, call):
    model = stack(layers.Lambda(function, name="noisy"), layers.Dense(1))
    with pytest.raises(TypeError, match=r'layer "noisy" computes something else.*pynet\.random'):
        CALLS[call](model)


def test_a_random_choice_among_layers_that_look_alike_is_an_error():
    class Experts(layers.Layer):
        def build(self, input_shape):
            self.experts = [layers.Dense(1) for _ in range(3)]

        def call(self, x):
            return random.choice(self.experts)(x)

    with pytest.raises(TypeError, match="computes something else"):
        stack(Experts()).predict(X)


class NoisyDescent(optimizers.Optimizer):
    def update(self, weight, gradient, rate):
        return {weight: weight - rate * gradient + RNG.normal(size=weight.shape)}


@pytest.mark.parametrize(
    ("options", "culprit"),
    [
        ({"loss": lambda y, p: (y - p + RNG.normal()) ** 2}, "a loss"),
        ({"optimizer": NoisyDescent(0.1)}, "the optimizer"),
    ],
)
def test_noise_from_python_in_a_loss_or_an_optimizer_is_an_error(options, culprit):
    with pytest.raises(TypeError, match=f"^{culprit}.*computes something else"):
        regressor(**options).fit(X, Y, verbose=0)


class FixedNoise(layers.Layer):
    def build(self, input_shape):
        self.built_with, self.lazy = random.random(), None

    def call(self, x):
        self.lazy = self.lazy or random.random()
        return x + self.built_with + self.lazy + np.random.default_rng(0).random()


def test_numbers_drawn_once_or_from_a_seed_are_fine_while_another_thread_draws():
    done = threading.Event()

    def draw():
        while not done.wait(1e-4):
            random.random()

    (thread := threading.Thread(target=draw)).start()
    try:
        outputs = stack(layer := FixedNoise()).predict(X)
    finally:
        done.set()
        thread.join()
    shift = layer.built_with + layer.lazy + np.random.default_rng(0).random()
    assert_allclose(outputs, X + shift, atol=1e-6)


def test_built_in_parts_are_traced_only_once():
    model = stack(layers.Dropout(0.1), layers.Dense(1, "gelu", kernel_regularizer="l2"))
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(X, Y, verbose=0)
    assert not has_users_code(model._trainer._traced_parts())


class Gain(layers.Layer):
    def __init__(self, settings, read):
        super().__init__()
        self.settings, self._read = settings, read

    def call(self, x):
        return x * self._read(self.settings)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("make", "inner", "key"),
    [
        (lambda value: [value], lambda s: s, 0),
        (lambda value: np.array([value]), lambda s: s, 0),
        (lambda value: np.full((4, 2), value)[::2, 1], lambda s: s, 1),
        (lambda value: {"gain": value}, lambda s: s, "gain"),
        (lambda value: ({"gains": [0, value]},), lambda s: s[0]["gains"], 1),
    ],
)
def test_a_change_in_place_applies(make, inner, key, call):
    def model_of(settings):
        dense = layers.Dense(1, kernel_initializer="ones")
        gain = Gain(settings, lambda s: inner(s)[key])
        return stack(gain, dense, optimizer=optimizers.SGD(0.0))

    def result(model):
        returned = CALLS[call](model)
        return returned.history["loss"] if call == "fit" else returned

    model = model_of(settings := make(1.0))
    for value in 1.0, 1.0, 2.0, 3.0:
        inner(settings)[key] = value
        assert_allclose(result(model), result(model_of(make(value))), 1e-5)


class Scaled(losses.Loss):
    def __init__(self, factors):
        super().__init__()
        self.factors = factors

    def call(self, y_true, y_pred):
        return self.factors[-1] + 0 * y_pred


@pytest.mark.parametrize("wrap", [Scaled, lambda factors: lambda _, p: factors[-1] + 0 * p])
@pytest.mark.parametrize(
    ("hook", "size", "expected"),
    [("on_epoch_end", 100_000, [0, 1]), ("on_batch_end", 1, [0.5, 2.5])],
)
def test_a_callback_may_change_a_losss_array_in_place(wrap, hook, size, expected):
    factors = np.zeros(size)
    raiser = callbacks.LambdaCallback(**{hook: lambda *_: np.add.at(factors, -1, 1)})
    history = regressor(loss=wrap(factors)).fit(X, Y, 20, 2, verbose=0, callbacks=[raiser])
    assert history.history["loss"] == expected


def test_a_log_that_call_keeps_or_arrays_of_any_type_cause_no_new_trace():
    class Collector(layers.Layer):
        def call(self, x):
            self.seen.append(x.shape)
            return x

    layer = Collector()
    layer.seen = []
    model = stack(layer, layers.Dense(1))
    layer.notes = [np.array([1], kind) for kind in ("M8[s]", "O", "U", "T")] + [np.nan, np.ones(0)]
    counts = []
    for _ in range(4):
        for call in CALLS.values():
            call(model)
        counts.append(len(layer.seen))
    assert_array_equal(counts[1:], counts[1])
