import numpy as np
import pytest

from pynet import layers, ops
from pynet.optimizers import SGD
from tests.training.common import assert_same_bits, refused, regression, regressor, stack

pytestmark = pytest.mark.usefixtures("device")

X, Y = regression()


def assert_usable(model):
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("streamed", [False, True])
def test_a_high_rate_ends_with_a_hint_and_finite_weights(streamed):
    model = stack(layers.Dense(1, name="only"), optimizer=SGD(0.1))
    data = [[(X * 1000, Y)]] if streamed else [X * 1000, Y]
    with pytest.raises(FloatingPointError, match=r'epoch \d.*"only".*learning rate.*reach \d'):
        model.fit(*data, epochs=50, verbose=0)
    assert_usable(model)


def test_the_first_layer_whose_output_overflows_is_named():
    model = stack(layers.Lambda(ops.exp, name="grow"), layers.Dense(1))
    with refused(model, 'epoch 1.*output of layer "grow"', FloatingPointError):
        model.fit(X * 100, Y, verbose=0)


@pytest.mark.parametrize("method", ["fit", "train_on_batch"])
def test_a_nan_gradient_in_the_last_step_is_caught(method):
    first = layers.Dense(1, kernel_initializer="zeros", name="first")
    model = stack(first, layers.Lambda(lambda x: ops.sqrt(x * x)))
    with refused(model, 'weights of layer "first"', FloatingPointError):
        getattr(model, method)(X[:8], Y[:8])


def test_a_failed_train_on_batch_undoes_no_earlier_step():
    model = regressor()
    for _ in range(3):
        model.train_on_batch(X, Y)
    with refused(model, "train_on_batch.*the loss", FloatingPointError):
        model.train_on_batch(X, Y * 1e30)


def test_nan_in_a_late_row_leaves_no_trace():
    model, clean, bad = regressor(optimizer="adam"), regressor(optimizer="adam"), X.copy()
    bad[37, 2] = np.nan
    with refused(model, "x holds NaN at row 37, column 2"):
        model.fit(bad, Y, batch_size=2, verbose=0)
    for each in model, clean:
        each.fit(X, Y, batch_size=2, verbose=0)
    assert_same_bits(model.get_weights(), clean.get_weights())
