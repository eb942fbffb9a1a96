"""A setting that changes after the first trace takes effect, or is an error."""

import numpy as np
import pytest

import pynet
from pynet import constraints, layers, losses, metrics, optimizers, regularizers
from tests.training.common import normal, passthrough, regression, regressor, stack

pytestmark = pytest.mark.usefixtures("device")

X, Y = regression()


@pytest.mark.parametrize(
    "penalize",
    [
        lambda layer, value: setattr(layer, "kernel_regularizer", value),
        lambda layer, value: setattr(layer.kernel, "regularizer", value),
    ],
)
def test_a_regularizer_may_come_change_and_go(penalize):
    model, penalty = regressor(), regularizers.L2(2.0)
    layer, plain = model.layers[0], model.test_on_batch(X, Y)
    squares = np.square(layer.kernel.numpy()).sum()
    penalize(layer, penalty)
    assert model.test_on_batch(X, Y) == pytest.approx(plain + 2 * squares, 1e-5)
    penalty.l2 = 3.0
    assert model.test_on_batch(X, Y) == pytest.approx(plain + 3 * squares, 1e-5)
    penalize(layer, None)
    assert model.test_on_batch(X, Y) == plain


@pytest.mark.parametrize("constraint", ["non_neg", constraints.NonNeg()])
def test_a_late_constraint_applies(constraint):
    model = regressor()
    model.train_on_batch(X, Y)
    assert model.get_weights()[0].min() < 0
    model.layers[0].kernel_constraint = constraint
    model.train_on_batch(X, Y)
    assert model.get_weights()[0].min() == 0


@pytest.mark.parametrize(
    ("layer", "name", "value"),
    [
        (layers.Dense(2), "use_bias", False),
        (layers.Dense(2), "units", 3),
        (layers.Conv1D(2, 1), "kernel_size", (2,)),
        (layers.BatchNormalization(), "center", False),
        (layers.PReLU(), "shared_axes", [1]),
        (layers.Embedding(3, 2), "output_dim", 3),
    ],
)
def test_a_setting_that_shaped_the_weights_is_fixed_by_building(layer, name, value):
    original = getattr(layer, name)
    setattr(layer, name, value)
    setattr(layer, name, original)
    layer(np.ones((1, 2, 2)))
    setattr(layer, name, original)
    with pytest.raises(AttributeError, match=f"{name} cannot be changed"):
        setattr(layer, name, value)


@pytest.mark.parametrize(
    ("thing", "name"),
    [
        (layers.Dropout(0.1), "seed"),
        (layers.ActivityRegularization(), "l2"),
        (metrics.Precision(), "thresholds"),
    ],
)
def test_a_setting_that_only_the_constructor_reads_is_fixed(thing, name):
    with pytest.raises(AttributeError, match=f"{name} cannot be changed"):
        setattr(thing, name, 1)


class Wrapping(losses.Loss):
    def __init__(self, inner):
        super().__init__()
        self.parts = {"inner": inner}

    def call(self, y_true, y_pred):
        return self.parts["inner"].call(y_true, y_pred)


@pytest.mark.parametrize("wrap", [Wrapping, lambda loss: lambda y, p: loss.call(y, p)])
def test_a_setting_of_a_loss_inside_another_applies(wrap):
    huber = losses.Huber(4.0)
    loss = losses.get(wrap(huber))
    model = passthrough(loss=loss)
    assert model.test_on_batch([4], [0]) == loss([0], [[4]]) == 8
    huber.delta = 1.0
    assert model.test_on_batch([4], [0]) == loss([0], [[4]]) == 3.5


def test_the_loss_can_be_read_but_only_compile_changes_it():
    model = regressor()
    assert model.loss == "mse"
    with pytest.raises(AttributeError, match="call compile"):
        model.loss = "mae"

    class Own(pynet.Model):
        def __init__(self):
            super().__init__()
            self.loss = losses.Huber()

    own = Own()
    own.compile(loss="mse")
    assert isinstance(own.loss, losses.Huber)


@pytest.mark.parametrize("variable", [False, True])
def test_a_learning_rate_may_be_a_function_of_nothing(variable):
    rate = pynet.Variable(0.1, "float64")
    optimizer = optimizers.SGD(lambda: rate if variable else rate.array.item())
    model, reference = regressor(optimizer=optimizer), regressor(optimizer=optimizers.SGD(0.1))
    for value in 0.1, 0.02:
        rate.assign(value)
        reference.optimizer.learning_rate = value
        model.train_on_batch(X, Y)
        reference.train_on_batch(X, Y)
        assert model.optimizer.learning_rate == value
        np.testing.assert_array_equal(model.get_weights()[0], reference.get_weights()[0])


def test_a_call_on_arrays_follows_settings_and_takes_nan():
    model, x = stack(layers.Rescaling(2)), normal(2, 3)
    for _ in range(2):
        np.testing.assert_array_equal(model(x), 2 * x)
    model.layers[0].scale, x[0, 0] = 3, np.nan
    np.testing.assert_array_equal(model(x), 3 * x)
