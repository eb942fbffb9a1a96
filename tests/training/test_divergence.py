import numpy as np
import pytest

import pynet
from pynet import layers, ops
from pynet.callbacks import LambdaCallback, ModelCheckpoint, TerminateOnNaN
from pynet.optimizers import SGD, Adam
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
    model = stack(first, layers.Lambda(ops.sqrt, name="root"))
    with refused(model, 'gradient of sqrt in layer "root".*such as zero', FloatingPointError):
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


def rooted(function=ops.sqrt, **kwargs):
    """Return a model whose loss is finite for a row of zeros, while its gradient is not."""
    positive = layers.Dense(1, use_bias=False, kernel_initializer="ones")
    return stack(positive, layers.Lambda(function, name="root"), **kwargs)


def with_zeros_at(row):
    x = np.abs(X) + 1
    x[row] = 0
    return x


@pytest.mark.parametrize("row", [0, 17, 39])
@pytest.mark.parametrize(("function", "name"), [(ops.sqrt, "sqrt"), (lambda x: x**0.3, "power")])
def test_a_nan_gradient_is_traced_to_its_operation(function, name, row):
    model = rooted(function, optimizer=SGD(1e-3))
    with pytest.raises(FloatingPointError, match=f'the gradient of {name} in layer "root"'):
        model.fit(with_zeros_at(row), Y, batch_size=2, shuffle=False, verbose=0)


def test_a_nan_gradient_in_the_loss_is_traced_to_it():
    model = stack(layers.Dense(1, kernel_initializer="zeros"), loss=lambda y, p: ops.sqrt(p))
    with refused(model, "the gradient of sqrt in the loss", FloatingPointError):
        model.fit(X, Y, verbose=0)


def test_a_weight_that_was_nan_before_is_named():
    model = regressor()
    model.layers[0].bias.assign(np.full(4, np.nan))
    with refused(model, "'hidden/bias' held NaN", FloatingPointError):
        model.fit(X, Y, verbose=0)


def test_no_checkpoint_is_replaced_by_nan(tmp_path):
    model, path = rooted(optimizer=SGD(1e-3)), tmp_path / "m.pynet"
    callbacks = [ModelCheckpoint(path, save_freq=5), TerminateOnNaN()]
    model.fit(with_zeros_at(9), Y, 1, shuffle=False, verbose=0, callbacks=callbacks)
    saved = pynet.models.load_model(path)
    assert int(saved.optimizer.iterations) == 5
    assert np.isfinite(saved.get_weights()).all()


@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_train_batch_end", "generator"])
def test_no_code_of_the_user_sees_a_spoilt_weight(hook):
    model, x, seen = rooted(optimizer=SGD(1e-3)), with_zeros_at(4), []

    def look(*_):
        seen.append(model.get_weights())

    def batches():
        for row in range(len(x)):
            look()
            yield x[row : row + 1], Y[row : row + 1]

    data = [batches()] if hook == "generator" else [x, Y, 1]
    callbacks = [] if hook == "generator" else [LambdaCallback(**{hook: look})]
    with pytest.raises(FloatingPointError):
        model.fit(*data, shuffle=False, verbose=0, callbacks=callbacks)
    assert len(seen) >= 4
    assert np.isfinite(seen).all()


def test_a_slot_that_overflows_is_undone_though_the_weights_are_finite():
    model = stack(layers.Dense(1), loss="mae", optimizer=Adam())
    with refused(model, "the update of", FloatingPointError):
        model.train_on_batch(X * 1e25, Y)
    assert all(np.isfinite(x.numpy()).all() for x in model.optimizer.variables)


def test_weights_that_were_set_outlast_a_step_that_diverges():
    model = rooted(optimizer=SGD(1e-3))
    model.train_on_batch(np.abs(X) + 1, Y)
    model.set_weights([np.full((3, 1), 7.0)])
    with refused(model, "train_on_batch", FloatingPointError):
        model.train_on_batch(with_zeros_at(0), Y)


def test_weights_that_a_callback_set_outlast_a_step_that_diverges():
    model, wanted = rooted(optimizer=SGD(1e-3)), [np.full((3, 1), 7, "float32")]
    setter = LambdaCallback(on_train_batch_begin=lambda *_: model.set_weights(wanted))
    with pytest.raises(FloatingPointError):
        model.fit(with_zeros_at(3), Y, 1, shuffle=False, verbose=0, callbacks=[setter])
    assert_same_bits(model.get_weights(), wanted)


def test_a_state_that_starts_as_infinity_is_no_divergence():
    class Peak(pynet.Layer):
        def build(self, shape):
            self.peak = self.add_weight((3,), pynet.initializers.Constant(-np.inf), trainable=False)

        def call(self, x):
            self.peak.assign(ops.maximum(self.peak, ops.max(ops.where(x > 9, x, -np.inf), 0)))
            return x

    model = stack(Peak(), layers.Dense(1))
    model.fit(np.vstack([X[1:], [[10, 0, 0]]]), Y, batch_size=8, shuffle=False, verbose=0)
    assert model.layers[0].peak.numpy().tolist() == [10, -np.inf, -np.inf]
