"""A layer that is called outside a model loses neither its updates nor its gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import graph, layers, losses, ops, optimizers
from tests.training.common import normal, stack

X, Y = normal(64, 3) + 10, normal(64, 1, seed=1)


@pytest.mark.parametrize("rows", [None, 64])
@pytest.mark.parametrize("loss_of", [lambda p: ops.mean((p - Y) ** 2), ops.mean])
def test_minimize_moves_running_averages_as_training_does(rows, loss_of):
    model, x = (
        stack(norm := layers.BatchNormalization(), layers.Dense(1)),
        graph.placeholder((rows, 3)),
    )
    graph.function([x], (), optimizers.SGD().minimize(loss_of(model(x, training=True))))(X)
    assert_allclose(norm.moving_mean, X.mean(0), 1e-5)
    assert_allclose(norm.moving_variance, X.var(0), 1e-4)


def test_two_calls_update_one_after_the_other_and_eval_changes_nothing():
    ours, theirs, x = (
        layers.BatchNormalization(momentum=0.5),
        layers.BatchNormalization(momentum=0.5),
        graph.placeholder((None, 3)),
    )
    total = ours(x, training=True) + ours(2 * x, training=True)
    total.eval({x: X})
    assert not ours.moving_mean.numpy().any()
    graph.function([x], total)(X)
    for batch in X, 2 * X:
        theirs(batch, training=True)
    assert_allclose(ours.get_weights(), theirs.get_weights(), 1e-5)


def test_an_explicit_update_overrules_a_layers():
    norm, x = layers.BatchNormalization(), graph.placeholder((None, 3))
    graph.function([x], norm(x, training=True), {norm.moving_mean: np.full(3, 7)})(X)
    assert_array_equal(norm.moving_mean, 7)


class Own(pynet.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, x, training=None):
        return self.dense(x)


@pytest.mark.parametrize("make", [lambda: stack(layers.Dense(1)), lambda: layers.Dense(1), Own])
@pytest.mark.parametrize(
    "error_of",
    [
        lambda model: ops.mean(losses.mean_squared_error(Y, model(X))),
        lambda model: losses.MeanSquaredError()(Y, model(X, training=True)),
        lambda model: np.mean((model(X.tolist()) - Y) ** 2),
        lambda model: ops.sum(layers.Activation("tanh")(model(X))),
        lambda model: ops.sum(stack(layers.Identity(), shape=(1,))(model(X))),
    ],
)
def test_a_result_for_arrays_never_cuts_a_gradient_silently(make, error_of):
    model = make()
    for _ in range(2):  # the second call takes a shortcut
        error = error_of(model)
        penalty = ops.sum(model.weights[0] ** 2)
        with pytest.raises(TypeError, match=r"no gradient passes.*graph\.constant"):
            graph.grad(error + penalty, model.weights)


@pytest.mark.parametrize(
    "fixed", [lambda m: m.predict(X), lambda m: np.asarray(m(X)), lambda m: ops.stop_gradient(m(X))]
)
def test_a_models_own_results_can_be_its_targets(fixed):
    model = stack(layers.Dense(1))
    loss = ops.mean((model(graph.constant(X)) - fixed(model) - 1) ** 2)
    assert_allclose(graph.grad(loss, model.weights)[1].eval(), [-2], 1e-4)


def test_such_a_result_is_an_array_to_everything_else():
    teacher, student = stack(layers.Dense(1)), stack(layers.Dense(1))
    result = teacher(X)
    assert isinstance(ops.relu(result), np.ndarray)
    assert {result.max(): f"{result[0, 0]:.1f}"} == {
        result.max().item(): f"{float(result[0, 0]):.1f}"
    }
    student.fit(X, result, verbose=0)
    graph.grad(ops.sum(student(graph.constant(X)) * result), student.weights)


def test_a_variable_that_is_read_after_an_update_is_a_leaf_again():
    class Halving(layers.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight((), pynet.initializers.Constant(4))

        def call(self, x, training=False):
            if training:
                self.gain.assign(self.gain / 2)
            return x * self.gain

    model = stack(
        layer := Halving(), shape=(1,), loss=lambda y, p: p, optimizer=optimizers.SGD(0.1)
    )
    assert model.train_on_batch([3.0], [0.0]) == 6
    assert float(layer.gain) == pytest.approx(2 - 0.1 * 3)  # not the 1.5 through the halving
