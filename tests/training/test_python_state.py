"""Users' code runs again at each call, so whatever it reads from Python never goes stale."""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import random
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import callbacks, layers, losses, metrics, ops, optimizers, regularizers
from pynet.ir.tracing import Replay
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


def call_all(model):
    for call in CALLS.values():
        call(model)


def test_built_in_parts_are_traced_once_for_each_mode_and_never_run_again(traces, monkeypatch):
    model = stack(layers.Dropout(0.1), layers.Dense(1, "gelu", kernel_regularizer="l2"))
    model.compile("adam", "mse", metrics=["mae"])
    call_all(model)
    assert len(traces) == 3  # inference, training and evaluation
    monkeypatch.setattr(Replay, "first_difference", None)
    layers.Dense(3).trainable = False  # a change elsewhere
    call_all(model)
    assert len(traces) == 3


class Everything(pynet.Model):
    """Uses what Keras's scripts commonly do in `call`."""

    def __init__(self):
        super().__init__()
        self.blocks = [layers.Dense(4, lambda z: z * ops.sigmoid(z)), Halved(4), Centred()]
        self.head, self.spread = (
            layers.Dense(1, kernel_constraint=lambda w: w * 0.99),
            metrics.Mean(),
        )
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=None):
        for block in self.blocks:
            x = block(x, training=training)
        first, second = ops.split(x, 2, axis=-1)
        x = layers.Concatenate()([first, layers.Dropout(0.1)(second)])
        x = ops.reshape(x, (ops.shape(x)[0], -1)) * np.arange(4) + ops.arange(4)
        x = Shifted()(x, shift=first[:, :1]) + pynet.random.normal(ops.shape(x), stddev=0.01)
        self.calls.assign_add(1)
        self.add_loss(0.01 * losses.MeanSquaredError()(first, second) + 0 * self.calls)
        self.spread.update_state(ops.std(x, 1))
        self.latest = x
        return self.head(x)


class Halved(layers.Dense):
    def call(self, x):
        return super().call(x) / 2


class Centred(layers.BatchNormalization):
    def __call__(self, x, **kwargs):
        return super().__call__(x, **kwargs) - 0.0


class Shifted(layers.Layer):
    def call(self, x, shift):
        return x + shift


class Cautious(optimizers.Adam):
    def update(self, weight, gradient, rate):
        return super().update(weight, ops.clip(gradient, -1, 1), rate)


class Counting(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.rows, self.inner = self.add_variable(), metrics.Precision()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.rows.assign_add(ops.shape(y_true)[0])
        self.inner.update_state(y_true > 0, y_pred)

    def result(self):
        return self.rows + 0


def test_unchanged_code_is_only_replayed(traces, plans_made):
    model = Everything()
    loss = lambda y, p: losses.huber(y, p) + ops.abs(p[:, 0]) * 0.1  # noqa: E731
    model.compile(Cautious(lambda step: 0.1 / (step + 9)), loss, metrics=[Counting(), loss])
    call_all(model)
    call_all(model)  # the first round may have built something
    counts = len(traces), len(plans_made)
    call_all(model)
    assert (len(traces), len(plans_made)) == counts


def test_code_that_a_replay_cannot_follow_is_traced_again_but_not_planned(plans_made):
    factor = [2.0]

    def function(x):
        with contextlib.suppress(ValueError):
            x = ops.squeeze(x, 1)  # fails, and so leaves nothing in the transcript
        return x * factor[0]

    model = stack(layers.Lambda(function))
    for factor[0] in 2.0, 2.0, 3.0:
        assert_array_equal(model.predict(X), X * factor[0])
    assert len(plans_made) == 1


beta = 0.0


@dataclasses.dataclass
class Settings:
    beta: float = 0.0


def holders():
    """Yield, for each place in Python that can hold a number, how to read and how to set it."""
    args, settings, large = argparse.Namespace(beta=0.0), Settings(), np.zeros(1_000_000)
    kind, weight = type("Kind", (), {"beta": 0.0}), pynet.Variable(0.0, trainable=False)
    layer, cell = layers.Layer(), 0.0
    layer._beta = 0.0

    def set_cell(value):
        nonlocal cell
        cell = value

    yield "global", lambda: beta, lambda value: globals().update(beta=value)
    yield "nonlocal", lambda: cell, set_cell
    yield "args", lambda: args.beta, functools.partial(setattr, args, "beta")
    yield "dataclass", lambda: settings.beta, functools.partial(setattr, settings, "beta")
    yield "private", lambda: layer._beta, functools.partial(setattr, layer, "_beta")
    yield "class", lambda: kind().beta, functools.partial(setattr, kind, "beta")
    yield "large array", lambda: large[-1:], functools.partial(large.__setitem__, -1)
    yield "numpy()", weight.numpy, weight.assign


holding = pytest.mark.parametrize("holder", [name for name, *_ in holders()])


def access(name):
    read, write = next(rest for own, *rest in holders() if own == name)
    write(0.0)
    return read, write


@holding
@pytest.mark.parametrize("hook", ["on_epoch_end", "on_batch_end"])
def test_a_callback_changes_a_loss_through_any_python_state(holder, hook):
    read, write = access(holder)
    model = stack(layers.Dense(1), loss=lambda t, p: (t - p) ** 2 + read() * p**2)
    model.optimizer.learning_rate = 0.2
    raiser = callbacks.LambdaCallback(**{hook: lambda *_: write(1.0)})
    batch_size, epochs = (20, 20) if hook == "on_epoch_end" else (1, 1)
    model.fit(0 * X, np.ones(40), batch_size, epochs, verbose=0, callbacks=[raiser])
    assert_allclose(model.predict(0 * X), 0.5, 1e-5)


class Scaling(layers.Layer):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def call(self, x):
        return x * (1 + self.read())


class Descent(optimizers.Optimizer):
    def __init__(self, read):
        super().__init__(0.1)
        self.read = read

    def update(self, weight, gradient, rate):
        return {weight: weight - rate * gradient * (1 + self.read())}


def dense(**options):
    return layers.Dense(1, kernel_initializer="ones", **options)


PLACES = {
    "layer": lambda f: stack(Scaling(f), dense()),
    "nested layer": lambda f: stack(pynet.Sequential([Scaling(f)]), dense()),
    "Lambda": lambda f: stack(layers.Lambda(lambda x: x * (1 + f())), dense()),
    "branch": lambda f: stack(layers.Lambda(lambda x: ops.sin(x) if f() else x), dense()),
    "activation": lambda f: stack(dense(activation=lambda z: z * (1 + f()))),
    "regularizer": lambda f: stack(dense(kernel_regularizer=lambda w: ops.sum(w) * f())),
    "activity": lambda f: stack(dense(activity_regularizer=lambda z: ops.sum(z * z) * f())),
    "constraint": lambda f: stack(dense(kernel_constraint=lambda w: w * (1 + f()))),
    "metric": lambda f: stack(dense(), metrics=[lambda y, p: p + f()]),
    "optimizer": lambda f: stack(dense(), optimizer=Descent(f)),
    "schedule": lambda f: stack(dense(), optimizer=optimizers.SGD(lambda i: 0 * i + 0.1 + f())),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("call", CALLS)
def test_all_code_of_a_users_sees_the_present_state(place, call):
    def outcome(model):
        model.set_weights([np.ones((3, 1)), np.zeros(1)])
        returned = CALLS[call](model)
        logs = list(returned.history.values()) if call == "fit" else returned
        return np.concatenate([np.ravel(logs), model.get_weights()[0].ravel()])

    read, write = access("args")
    model = PLACES[place](read)
    for value in 0.0, 0.5, 0.25, 0.0:
        write(value)
        fresh = PLACES[place](lambda value=value: value)
        fresh._shuffles.assign(model._shuffles.numpy())
        assert_allclose(outcome(model), outcome(fresh), 1e-5)


@holding
def test_losses_metrics_layers_and_optimizers_on_arrays_see_it_too(holder):
    read, write = access(holder)
    loss, metric = losses.get(lambda y, p: p + read()), metrics.get(lambda y, p: p + read())
    layer, optimizer, weight = Scaling(read), Descent(read), pynet.Variable([0.0])
    for value in 0.0, 2.0:
        write(value)
        metric.reset_state()
        weight.assign([0])
        optimizer.apply_gradients([(np.ones(1), weight)])
        found = loss(Y, 0 * Y), metric(Y, 0 * Y), layer(np.ones((1, 1))).item() - 1
        assert_allclose([*found, -10 * weight.numpy()[0] - 1], value, atol=1e-6)


def test_a_built_in_layer_that_call_sets_up_follows_it():
    class Outer(layers.Layer):
        def build(self, input_shape):
            self.inner, self._factor = layers.Rescaling(1.0), 1.0

        def call(self, x):
            self.inner.scale = self._factor
            return self.inner(x)

    model = stack(layer := Outer())
    for layer._factor in 2.0, 3.0, 3.0:
        assert_array_equal(model.predict(X), X * layer._factor)


def test_the_numbers_of_a_built_in_part_cannot_change_in_place_unseen():
    scale = np.ones(3)
    model = stack(layer := layers.Rescaling(scale, [0, 0, 0]))
    scale[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        layer.scale[0] = 2
    with pytest.raises(TypeError, match="item assignment"):
        layer.offset[0] = 2
    assert_array_equal(model.predict(X), X)


def test_code_that_reads_a_weight_as_it_trains_sees_every_batch():
    class Own(layers.Layer):
        def __init__(self, held):
            super().__init__()
            self.held, self.gain = held, self.add_weight((), "ones")

        def call(self, x):
            return x[:, :1] * self.gain * self.held(self.gain)

    copying, stopping = stack(Own(lambda w: w.numpy())), stack(Own(ops.stop_gradient))
    for model in copying, stopping:
        model.fit(X, Y, batch_size=4, epochs=2, verbose=0)
    assert_allclose(copying.get_weights(), stopping.get_weights(), 1e-6)


def test_annealing_plans_nothing(plans_made):
    read, write = access("args")
    dropout, penalty = layers.Dropout(0.31), regularizers.L2(0.017)
    parts = dropout, layers.Dense(1, kernel_regularizer=penalty)
    model = stack(*parts, loss=lambda y, p: (y - p) ** 2 + read() * p**2, optimizer="adam")
    for value in 0.31, 0.1, 0.5, 0.9, 0.25:
        write(value / 7 if not plans_made else value)
        dropout.rate, penalty.l2 = value, value / 13
        model.fit(X, Y, verbose=0)
    assert len(plans_made) == 1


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


def test_a_log_that_call_keeps_causes_no_new_trace(traces):
    class Collector(layers.Layer):
        def call(self, x):
            self.seen.append(x.shape)
            return x

    layer = Collector()
    layer.seen = []
    model = stack(layer, layers.Dense(1))
    call_all(model)
    count, seen = len(traces), len(layer.seen)
    call_all(model)
    assert len(traces) == count
    assert len(layer.seen) >= seen + len(CALLS)
