"""Ways in which a replay, or the key of a trace, could overlook a change."""

import copy
import dataclasses
import threading
import types

import numpy as np
import pytest

import pynet
from pynet import layers, metrics, ops, optimizers

ONE = np.ones((1, 1), "float32")


def identity_model(*more):
    dense = layers.Dense(1, use_bias=False, kernel_initializer="ones")
    return pynet.Sequential([pynet.Input((1,)), dense, *more])


def test_a_shallow_copy_of_a_layer_runs_with_its_own_settings():
    original = layers.Rescaling(2.0)
    original(ONE)
    twin = copy.copy(original)
    twin.scale = 3.0
    assert (twin(ONE), original(ONE)) == (3, 2)


def test_arguments_that_print_alike_are_told_apart():
    @dataclasses.dataclass
    class Settings:
        table: np.ndarray

    class Masking(layers.Layer):
        def call(self, x, settings):
            return x * settings.table

    layer, full, hollow = Masking(), np.ones(2000), np.ones(2000)
    hollow[10:-10] = 0
    assert [layer(ONE, settings=Settings(x)).sum() for x in (full, hollow)] == [2000, 20]


def test_a_method_that_is_bound_to_a_built_in_layer_runs_again():
    model, factor = identity_model(), [2.0]
    (dense,) = model.layers
    dense.call = types.MethodType(lambda self, x: layers.Dense.call(self, x) * factor[0], dense)
    for factor[0] in 2.0, 3.0:
        assert model.predict(ONE) == factor[0]


def test_a_setting_that_changes_while_another_thread_traces_is_not_lost():
    scaling, threads = layers.Rescaling(2.0), []

    def interrupted(x):
        if threads:
            (thread := threads.pop()).start()
            thread.join()
        return x

    model = identity_model(scaling, layers.Lambda(interrupted))
    threads.append(threading.Thread(target=setattr, args=(scaling, "scale", 3.0)))
    model.predict(ONE)
    assert model.predict(ONE) == 3


def test_a_bare_except_hides_no_difference():
    class Careless(layers.Layer):
        def call(self, x):
            try:  # noqa: SIM105
                [self.add_loss(ops.mean(x)) for _ in range(count)]
            except:  # noqa: E722
                pass
            return x

    count = 0
    model = identity_model(Careless())
    model.compile("sgd", "mse")
    for count in 0, 1:
        assert model.evaluate(ONE, ONE, verbose=0) == count


def test_code_that_begins_to_read_a_changing_variable_sees_each_batch():
    def loss(y_true, y_pred):
        return y_pred * (2.0 if is_on and model.optimizer.iterations.numpy() >= 5 else 1.0)

    model, is_on, rows = identity_model(), False, np.ones((10, 1))
    model.compile(optimizers.SGD(0.0), loss)
    model.train_on_batch(ONE, ONE)
    is_on = True
    assert model.fit(rows, rows, batch_size=1, verbose=0).history["loss"] == [pytest.approx(1.6)]


def test_a_flag_for_the_first_batch_is_refused():
    class Centring(layers.Layer):
        def build(self, input_shape):
            self.mean, self.is_set = self.add_weight((1,), "zeros", trainable=False), False

        def call(self, x, training=False):
            if training and not self.is_set:
                self.mean.assign(ops.mean(x, 0))
                self.is_set = True
            return x - self.mean

    model = identity_model(Centring())
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match="a flag in a weight"):
        model.train_on_batch(ONE, ONE)


def test_the_arguments_of_a_wrapped_metric_are_read_again():
    model, factor = identity_model(), [2.0]
    scaled = metrics.MeanMetricWrapper(lambda _, y, by: y * by[0], name="scaled", by=factor)
    model.compile("sgd", "mse", metrics=[scaled])
    for factor[0] in 2.0, 3.0:
        assert model.evaluate(ONE, ONE, verbose=0) == [0, factor[0]]


def test_a_subclass_may_change_a_setting_of_its_base_as_it_runs():
    class Decaying(optimizers.SGD):
        def update(self, weight, gradient, rate):
            self.weight_decay = decay
            return super().update(weight, gradient, rate)

    model = identity_model()
    model.compile(Decaying(0.1), "mse")
    for decay in 0.0, 1.0:
        model.set_weights([ONE])
        model.train_on_batch(ONE, 0 * ONE)
        assert model.get_weights()[0].item() == pytest.approx(0.8 - 0.1 * decay)


def test_a_loss_that_overrides_its_call_operator_is_what_training_uses():
    class Tenfold(pynet.losses.MeanSquaredError):
        def __call__(self, y_true, y_pred, sample_weight=None):
            return 10 * super().__call__(y_true, y_pred, sample_weight)

    model = identity_model()
    model.compile("sgd", Tenfold())
    assert model.evaluate(ONE, 0 * ONE, verbose=0) == 10


def test_a_sum_of_a_models_results_is_replaced_and_not_changed():
    result = identity_model()(ONE)
    total, totals = result.sum(), []
    for _ in range(3):
        total += result.sum()
        totals.append(total)
    assert totals == [2, 3, 4]
