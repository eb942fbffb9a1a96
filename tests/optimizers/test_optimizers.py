"""Optimizers: their steps, their state and their rates."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import graph, layers, ops, optimizers
from pynet.optimizers import schedules

X = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
NAMES = [
    "SGD",
    "Adam",
    "AdamW",
    "Adamax",
    "Nadam",
    "RMSprop",
    "Adagrad",
    "Adadelta",
    "Lamb",
    "Lion",
]


def linear(optimizer):
    model = pynet.Sequential([pynet.Input((3,)), layers.Dense(3, kernel_initializer="ones")])
    model.compile(optimizer, "mse")
    return model


def train(model, epochs=3):
    model.fit(X, X, batch_size=5, epochs=epochs, shuffle=False, verbose=0)
    return model.get_weights()[0]


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (optimizers.SGD(0.1), [0.4, 1.8]),
        (optimizers.SGD(0.1, 0.5), [0.25, 2]),
        (optimizers.SGD(0.1, 0.5, True), [0.025, 2.3]),
        (optimizers.SGD(lr=0.1, decay=1.0), [0.55, 1.6]),
        (optimizers.SGD(0.1, weight_decay=1.0), [0.24, 1.57]),
        (optimizers.SGD(0.1, clipvalue=1.0), [0.8, 1.2]),
        (optimizers.SGD(0.1, clipnorm=1.0), [0.88, 1.16]),
        (optimizers.SGD(0.1, global_clipnorm=10.0), [0.4, 1.8]),
        (optimizers.Adam(0.1), [0.8, 1.2]),
        (optimizers.Adamax(0.1), [0.8, 1.2]),
        (optimizers.Lion(0.1), [0.8, 1.2]),
        (optimizers.Lamb(0.1), [0.9 - 0.1 * 1.01**0.5, 1.1 + 0.1 * 1.01**0.5]),
        (optimizers.RMSprop(0.1, 0.0), [0.8, 1.2]),
        (optimizers.Adagrad(0.1, 0.0), [0.9 - 0.1 / 2**0.5, 1.1 + 0.1 / 2**0.5]),
    ],
)
def test_two_steps_along_a_constant_gradient(optimizer, expected):
    weight = graph.Variable(np.ones(2))
    for _ in range(2):
        optimizer.apply_gradients([(np.array([3.0, -4.0]), weight), (None, graph.Variable(1.0))])
    assert_allclose(weight.numpy(), expected, atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_an_optimizer_made_from_its_config_finds_a_minimum(name):
    rate = schedules.CosineDecay(20.0 if name == "Adadelta" else 0.3, 500)
    config = json.loads(json.dumps(getattr(optimizers, name)(rate).get_config()))
    weight = graph.Variable(np.zeros(3))
    updates = getattr(optimizers, name).from_config(config).minimize(ops.sum((weight - X[0]) ** 2))
    step = graph.function([], (), updates)
    for _ in range(500):
        step()
    assert_allclose(weight.numpy(), X[0], atol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_two_models_that_share_an_optimizer_each_have_their_own_state(name):
    shared = optimizers.get(name)
    first = linear(shared)
    expected = train(first)
    assert_array_equal(train(linear(shared)), expected)
    assert_array_equal(train(first), train(linear(name), epochs=6))


def test_a_callback_s_rate_does_not_reach_the_next_model():
    shared = optimizers.SGD(0.1)
    linear(shared).optimizer.adjust_learning_rate(0.001)
    assert float(linear(shared).optimizer.learning_rate) == 0.1


class Momentum(optimizers.Optimizer):
    def __init__(self, learning_rate, keep):
        super().__init__(learning_rate)
        self.keep = keep

    def update(self, weight, gradient, rate):
        velocity = self.slot(weight, "velocity")
        new_velocity = self.keep * velocity - rate * gradient
        return {velocity: new_velocity, weight: weight + new_velocity}


def test_an_own_optimizer_equals_the_built_in_one():
    assert_array_equal(train(linear(Momentum(0.1, 0.9))), train(linear(optimizers.SGD(0.1, 0.9))))


@pytest.mark.parametrize(
    "stop",
    [
        lambda optimizer: setattr(optimizer, "learning_rate", 0.0),
        lambda optimizer: setattr(optimizer, "lr", 0.0),
        lambda optimizer: optimizer.learning_rate.assign(0.0),
        lambda optimizer: optimizer.adjust_learning_rate(0.0),
    ],
)
def test_changing_the_rate_takes_effect_and_compiles_nothing(stop, plans_made):
    model = linear(optimizer := Momentum(0.1, 0.0))
    before, count = train(model), len(plans_made)
    stop(optimizer)
    assert_array_equal(train(model), before)
    assert len(plans_made) == count


def test_changing_another_setting_takes_effect():
    model = linear(optimizer := optimizers.SGD(0.1))
    before = train(model)
    optimizer.clipvalue = 1e-4
    assert 0 < np.abs(train(model) - before).max() < 1.3e-4


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Nadam"])
def test_fading_state_holds_no_denormals_and_numpy_keeps_them(name):
    x = np.ones((5000, 3), "float32")
    x[1:, 0] = 0
    model = linear(name)
    model.fit(x, -x, batch_size=1, shuffle=False, verbose=0)
    state = np.abs(np.concatenate([v.numpy().ravel() for v in model.optimizer.variables]))
    assert (state < 1e-30).any()
    assert not ((state > 0) & (state < np.finfo("float32").tiny)).any()
    assert (np.array([5e-324]) * 2).view("i8") == 2


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.ExponentialDecay(8, 2, 0.25), [8, 4, 2, 1, 0.5]),
        (schedules.ExponentialDecay(8, 2, 0.25, True), [8, 8, 2, 2, 0.5]),
        (schedules.InverseTimeDecay(6, 1, 1), [6, 3, 2, 1.5, 1.2]),
        (schedules.PiecewiseConstantDecay([0, 2], [3, 2, 1]), [3, 2, 2, 1, 1]),
        (schedules.PolynomialDecay(5, 2, 1, 2), [5, 2, 1, 1, 1]),
        (schedules.CosineDecay(4, 3), [4, 3, 1, 0, 0]),
        (schedules.CosineDecay(0, 2, 0.5, warmup_target=4, warmup_steps=2), [0, 2, 4, 3, 2]),
        (schedules.CosineDecayRestarts(4, 1, 2, 0.5), [4, 2, 1, 1, 0.5 + 0.125**0.5]),
    ],
)
def test_a_schedule_sets_the_rate_of_each_step(schedule, expected):
    optimizer, weight = optimizers.SGD(schedule), graph.Variable(np.zeros(5))
    for step, gradient in enumerate(-np.eye(5)):
        assert float(optimizer.learning_rate) == pytest.approx(expected[step])
        optimizer.apply_gradients([(gradient, weight)])
    assert_allclose(weight.numpy(), expected, atol=1e-12)


def test_weights_are_spared_from_decay_by_name():
    optimizer = optimizers.SGD(0.1, weight_decay=1.0)
    optimizer.exclude_from_weight_decay(var_names=["bias$"])
    weights = [graph.Variable(1.0, name=name) for name in ("dense/kernel", "dense/bias")]
    optimizer.apply_gradients((0.0, weight) for weight in weights)
    assert_allclose([float(weight) for weight in weights], [0.9, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": -1}, "learning_rate .* not -1"),
        ({"learning_rate": "0.1"}, "learning_rate .* not '0.1'"),
        ({"beta_1": 1.0}, "beta_1 .* not 1.0"),
        ({"clipnorm": 1, "clipvalue": 2}, "clipnorm=1, clipvalue=2"),
        ({"loss_scale_factor": 2}, "Adam: loss_scale_factor=2 is not supported"),
        ({"use_ema": True, "ema_momentum": 1.5}, "ema_momentum .* not 1.5"),
        ({"use_ema": True, "ema_overwrite_frequency": 2.5}, "ema_overwrite_frequency .* not 2.5"),
        ({"gradient_accumulation_steps": 1}, "gradient_accumulation_steps .* at least 2, not 1"),
        ({"momentum": 0.9}, "Adam got an unexpected argument 'momentum'"),
    ],
)
def test_a_bad_setting_is_named_with_its_value(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        optimizers.Adam(**settings)


@pytest.mark.parametrize("clipping", ["clipnorm", "global_clipnorm"])
def test_a_gradient_whose_square_overflows_is_still_clipped(clipping):
    weight = pynet.Variable(np.zeros(2, "float32"))
    optimizers.SGD(1.0, **{clipping: 1.0}).apply_gradients([(np.array([3e25, 4e25]), weight)])
    np.testing.assert_allclose(weight.numpy(), [-0.6, -0.8], rtol=1e-6)


def test_lamb_moves_a_weight_of_zeros_by_the_rate_and_none_without_a_gradient():
    zeros, idle = graph.Variable(np.zeros(2)), graph.Variable(np.ones(2))
    optimizers.Lamb(0.1).apply_gradients([(np.array([3, -4]), zeros), (np.zeros(2), idle)])
    assert_allclose([zeros.numpy(), idle.numpy()], [[-0.1, 0.1], [1, 1]])


def test_a_subclass_of_adam_may_give_each_weight_its_own_betas():
    class Varied(pynet.optimizers.Adam):
        def update(self, weight, gradient, rate):
            self.beta_2 = 0.9 if weight.name == "b" else 0.999
            return super().update(weight, gradient, rate)

    a, b = (pynet.graph.Variable(0.0, name=name) for name in "ab")
    pynet.graph.function([], (), Varied(0.01).minimize(a + b))()
    assert [float(a), float(b)] == pytest.approx([-0.01, -0.01], rel=1e-4)
