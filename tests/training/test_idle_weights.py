"""Training never silently leaves weights alone."""

import numpy as np
import pytest

import pynet
from pynet import callbacks, layers, ops
from tests.training.common import assert_same_bits, refused, regression, regressor, stack

X, Y = regression()


@pytest.mark.parametrize(
    "run",
    [
        lambda model: model.fit(X, Y),
        lambda model: model.fit([(X, Y)]),
        lambda model: model.train_on_batch(X, Y),
    ],
)
def test_a_call_that_starts_with_every_weight_frozen_is_refused(run):
    model = regressor()
    model.trainable = False
    with refused(model, "is frozen.*set it to True"):
        run(model)
    model.trainable = True
    before = model.test_on_batch(X, Y)
    run(model)
    assert model.test_on_batch(X, Y) < before


@pytest.mark.parametrize("thaws", [False, True])
def test_a_callback_may_freeze_or_thaw_the_whole_model(thaws):
    model = regressor()
    model.trainable, before = not thaws, model.get_weights()
    switch = callbacks.LambdaCallback(on_epoch_begin=lambda *_: setattr(model, "trainable", thaws))
    model.fit(X, Y, epochs=2, callbacks=[switch], verbose=0)
    assert np.array_equal(model.get_weights()[0], before[0]) != thaws


def test_running_averages_may_be_all_that_trains():
    layer = layers.BatchNormalization()
    model = stack(layer)
    layer.gamma.trainable = layer.beta.trainable = False
    model.train_on_batch(X, X)
    np.testing.assert_allclose(layer.moving_mean.numpy(), X.mean(0), rtol=1e-4)


def test_a_layer_in_a_closure_is_refused_until_it_is_frozen():
    hidden = layers.Dense(3, name="hidden")
    model = stack(layers.Lambda(lambda x: hidden(x)), layers.Dense(1))
    with refused(model, "hidden/kernel.*never be trained"):
        model.fit(X, Y)
    hidden.trainable, before = False, hidden.get_weights()
    model.fit(X, Y, verbose=0)
    assert_same_bits(hidden.get_weights(), before)


def test_a_variable_of_a_loss_is_refused_only_if_it_has_a_gradient():
    factor = pynet.Variable(2.0, name="factor")
    model = regressor(loss=lambda y, p: factor * (y - p) ** 2)
    with refused(model, "factor.*never be trained"):
        model.fit(X, Y)
    expected = 2 * regressor().train_on_batch(X, Y)
    held = regressor(loss=lambda y, p: ops.stop_gradient(factor) * (y - p) ** 2)
    for model in held, regressor(loss_weights=[factor]):
        assert model.train_on_batch(X, Y) == pytest.approx(expected)
