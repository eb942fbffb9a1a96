"""`run_eagerly`: the same results, with values to look at."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import layers, ops
from tests.training.own_steps import WrittenOut, adversaries, classifier, labelled
from tests.training.test_own_steps import assert_same_weights, stepping


class Branching(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seen = []

    def call(self, x):
        self.seen.append(float(ops.sum(x)))
        return x if ops.sum(x) > 0 else -x


@pytest.mark.parametrize("kind", [pynet.Model, WrittenOut])
def test_results_are_those_of_the_compiled_step(kind):
    x, y = labelled(50)
    models = classifier(kind), classifier(kind, run_eagerly=True)
    compiled, eager = (
        model.fit(x, y, 16, 2, 0, validation_data=(x, y), class_weight={1: 2}).history
        for model in models
    )
    assert list(eager) == list(compiled)
    assert_allclose(list(eager.values()), list(compiled.values()), rtol=1e-5)
    assert_same_weights(*models)
    assert_allclose(*(model.predict(x) for model in models), atol=1e-5)
    assert_allclose(*(model.train_on_batch(x, y) for model in models), rtol=1e-5)


def test_a_step_with_several_optimizers_gives_the_same():
    models = adversaries(), adversaries(run_eagerly=True)
    compiled, eager = (model.fit(labelled()[0], verbose=0).history for model in models)
    assert_allclose(list(eager.values()), list(compiled.values()), rtol=1e-5)
    assert_same_weights(*models)


@pytest.mark.parametrize("first", [[], [(1,)]])
def test_a_layer_runs_once_for_each_batch_and_may_branch(first):
    layer, x = Branching(), np.array([[1.0], [2], [-4], [-5], [6]])
    dense = layers.Dense(1, kernel_initializer="ones")
    model = pynet.Sequential([*map(pynet.Input, first), layer, dense])
    model.compile(pynet.optimizers.SGD(0.0), "mae", run_eagerly=True)
    layer.seen.clear()
    assert model.fit(x, abs(x), 2, shuffle=False, verbose=0).history == {"loss": [0]}
    assert model.evaluate(x, abs(x), 3, verbose=0) == pytest.approx(16 / 5)
    assert model.predict(x, 4).ravel().tolist() == [-1, -2, 4, 5, 6]
    assert model(x[2:3]) == 4
    assert layer.seen == [3, -9, 6, -1, 1, -6, 6, -4]
    model.run_eagerly = False
    with pytest.raises(TypeError, match=r"test_eager.py, line \d+.*run_eagerly=True"):
        model.predict(x)


def test_the_graph_of_a_layer_that_looked_at_made_up_values_cannot_be_run():
    x = pynet.graph.placeholder((None, 1))
    with pytest.raises(TypeError, match="run_eagerly=True"):
        Branching()(x).eval({x: [[-1]]})


def test_values_follow_the_statements_and_are_those_that_the_step_uses(capsys):
    seen = []

    def step(self, x):
        noise = pynet.random.normal(())
        self.w.assign_add(noise)
        self.mean.update_state(x)
        seen.append((float(noise), self.w.numpy().item(), float(self.mean.result()), len(x)))
        print(x, f"{ops.max(x):.1f}", np.argmax(x))
        return {"mean": self.mean.result()}

    model = stepping(step)
    model.w, model.mean, model.run_eagerly = pynet.Variable(0.0), pynet.metrics.Mean(), True
    model.fit(np.array([1.0, 3, 8]), batch_size=2, epochs=2, shuffle=False, verbose=0)
    noise, totals, means, rows = zip(*seen, strict=True)
    assert_allclose([*np.cumsum(noise), totals[-1]], [*totals, float(model.w)], atol=1e-6)
    assert (means, rows) == ((2, 4, 2, 4), (2, 1, 2, 1))
    assert "shape=(2,) dtype=float32 value=[1. 3.]> 3.0 1\n" in capsys.readouterr().out


def test_a_loss_may_branch_and_draw_with_numpy():
    seen = []

    def loss(y_true, y_pred):
        seen.append(y_true.numpy().tolist())
        error = ops.abs(y_true - y_pred) + 0 * np.random.default_rng().normal()
        return error * 2 if ops.any(y_true > 1) else error

    model = pynet.Sequential([pynet.Input((1,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(pynet.optimizers.SGD(0.0), loss, run_eagerly=True)
    assert model.fit([[0], [0]], [[1], [2]], 1, shuffle=False, verbose=0).history["loss"] == [2.5]
    assert seen == [[[1]], [[2]]]


def test_bad_labels_and_strategies_are_refused():
    (x, y), model = labelled(), classifier(run_eagerly=True)
    with pytest.raises(ValueError, match="label 3 at row"):
        model.fit(x, y + 1, verbose=0)
    with pytest.raises(ValueError, match="run_eagerly = False"):
        model.fit(x, y, verbose=0, strategy=pynet.parallel.Hogwild())
