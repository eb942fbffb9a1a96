"""Steps that users write: their data, their logs, their errors and their checkpoints."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import pynet
from pynet import GradientTape, layers, ops
from tests.training.own_steps import Adversaries, WrittenOut, adversaries, classifier, labelled


def stepping(step, base=pynet.Model, name="train_step"):
    model = type("Stepping", (base,), {name: step})()
    model.compile()
    return model


def assert_same_weights(first, second, tolerance=1e-5):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_allclose(a, b, atol=tolerance)


@pytest.mark.parametrize(
    "weights", [{}, {"sample_weight": np.arange(64) % 3}, {"class_weight": {0: 3, 2: 0.5}}]
)
def test_the_default_step_written_out_gives_the_same(weights):
    x, y = labelled()
    models = classifier(), classifier(WrittenOut)
    built_in, own = (
        model.fit(x, y, 16, 2, 0, validation_data=(x, y), **weights).history for model in models
    )
    assert list(built_in) == list(own) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert_allclose(list(own.values()), list(built_in.values()), rtol=1e-5)
    assert_same_weights(*models)


def test_a_step_can_be_called_on_arrays():
    x, y = labelled()
    models = classifier(), classifier(), classifier(WrittenOut)
    expected = models[0].train_on_batch(x, y, return_dict=True)
    for model in models[1:]:
        assert_allclose(model.train_step((x, y))["loss"], expected["loss"], rtol=1e-5)
        assert_same_weights(model, models[0])


def test_labels_and_missing_values_are_still_checked():
    (x, y), model = labelled(), classifier(WrittenOut)
    before = model.get_weights()
    with pytest.raises(ValueError, match="label 3 at row"):
        model.fit(x, y + 1, verbose=0)
    x[40, 2] = np.nan
    with pytest.raises(ValueError, match="row 40"):
        model.fit(x, y, verbose=0)
    assert_equal(model.get_weights(), before)


def test_the_batch_comes_as_it_was_given():
    seen = []

    def step(self, data):
        seen.append(pynet._tree.map_leaves(lambda x: x.dtype, data))

    model, floats, ids = stepping(step), np.ones((4, 2)), np.arange(4, dtype="int32")
    cases = [
        ((floats,), "float32"),
        ((floats, ids), ("float32", "int32")),
        (([floats, ids > 0],), (["float32", "bool"],)),
        (({"a": floats}, [ids, floats]), ({"a": "float32"}, ["int32", "float32"])),
        (([(floats, ids, floats, ids)],), ("float32", "int32", "float32", "int32")),
    ]
    for arguments, expected in cases:
        assert model.fit(*arguments, verbose=0).history == {}
        assert seen[-1] == expected


def test_plain_values_are_averaged_over_rows_and_results_stand_as_they_are():
    class Logging(pynet.Model):
        def __init__(self):
            super().__init__()
            self.total = pynet.metrics.Sum(name="total")

        def train_step(self, x):
            self.total.update_state(x)
            total = self.total.result()
            return {"mean": ops.mean(x), "rows": x, "total": total, "half": total / 2, "two": 2}

        test_step = train_step

    model, x = Logging(), np.array([1, 1, 2, 2, 9.0])
    model.compile()
    expected = {"mean": 3, "rows": 3, "total": 15, "half": 7.5, "two": 2}
    history = model.fit(x, batch_size=2, epochs=2, shuffle=False, verbose=0).history
    assert history == {name: [value] * 2 for name, value in expected.items()}
    assert model.evaluate(x, batch_size=2, verbose=0) == list(expected.values())


def test_compute_loss_compute_metrics_and_predict_step_can_be_replaced():
    class Custom(pynet.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1, use_bias=False, kernel_initializer="ones")

        def call(self, x):
            return self.dense(x)

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return super().compute_loss(x, y["value"], y_pred) + ops.mean(y["more"] * y_pred)

        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            return super().compute_metrics(x, y["value"], y_pred) | {"x": ops.mean(x)}

        def predict_step(self, data):
            return {"twice": 2 * super().predict_step(data)}

    model, x = Custom(), np.full((1, 1), 2.0)
    model.compile(pynet.optimizers.SGD(0.125), "mse", metrics=["mae"])
    logs = model.train_on_batch(x, {"value": np.array([5.0]), "more": x}, return_dict=True)
    assert logs == {"loss": 9 + 4, "mae": 3, "x": 2}
    assert (model(x), model.predict(x)) == (4, {"twice": 8})  # the kernel is 1 + (12 - 4) / 8


def test_a_step_sees_changes_to_python_state():
    model = adversaries()
    model.fit(labelled()[0], batch_size=64, verbose=0)
    model.turns = 5
    model.fit(labelled()[0], batch_size=64, verbose=0)
    assert (int(model.for_critic.iterations), int(model.for_generator.iterations)) == (7, 2)


def _saved(model, folder):
    model.save(folder / "model.pynet")
    return pynet.saving.load_model(folder / "model.pynet", {type(model).__name__: type(model)})


@pytest.mark.parametrize("twin_of", [_saved, lambda model, _: copy.deepcopy(model)])
def test_training_resumes_exactly_with_all_optimizers(tmp_path, twin_of):
    model, x = adversaries(turns=3), labelled()[0]
    model.fit(x, epochs=2, verbose=0)
    model.for_critic.learning_rate, model.for_generator.beta_1 = 0.003, 0.5
    twin = twin_of(model, tmp_path)
    histories = [one.fit(x, epochs=2, verbose=0).history for one in (model, twin)]
    assert_equal(*histories)
    assert_equal(model.get_weights(), twin.get_weights())


class WithInnerOptimizers(pynet.Model):
    def __init__(self):
        super().__init__()
        self.parts = [pynet.Sequential([layers.Dense(4)]) for _ in range(3)]
        self.others = {"second": pynet.optimizers.Adam(0.1)}

    def train_step(self, x):
        with GradientTape(persistent=True) as tape:
            loss = ops.mean(self.parts[0](self.parts[1](self.parts[2](x))) ** 2)
        optimizers = self.parts[0].optimizer, self.others["second"], self.optimizer
        for part, optimizer in zip(self.parts, optimizers, strict=True):
            optimizer.apply(tape.gradient(loss, part.weights), part.weights)
        return {"loss": loss}


def test_optimizers_of_inner_models_and_of_the_constructor_resume_too(tmp_path):
    model, x = WithInnerOptimizers(), labelled()[0]
    model.parts[0].compile("adagrad")
    model.optimizer = pynet.optimizers.Nadam()
    model.fit(x, verbose=0, callbacks=pynet.callbacks.ModelCheckpoint(tmp_path / "last.pynet"))
    twin = pynet.saving.load_model(tmp_path / "last.pynet", {type(model).__name__: type(model)})
    assert_equal(*(one.fit(x, verbose=0).history for one in (model, twin)))
    assert_equal(model.get_weights(), twin.get_weights())


@pytest.mark.parametrize("workers", [1, 2])
def test_hogwild_counts_each_optimizers_steps(workers):
    x, serial, racing = labelled(640)[0], adversaries(), adversaries()
    serial.fit(x, verbose=0)
    racing.fit(x, verbose=0, strategy=pynet.parallel.Hogwild(workers))
    assert (int(racing.for_critic.iterations), int(racing.for_generator.iterations)) == (40, 20)
    assert_same_weights(racing, serial, 0 if workers == 1 else 1)


def test_columns_are_matched_by_name():
    table = pd.DataFrame(labelled()[0], columns=list("abcd"))
    models = adversaries(), adversaries()
    for model, second in zip(models, (table, table[list("dcba")]), strict=True):
        model.fit(table, verbose=0)
        model.fit(second, verbose=0)
    assert_same_weights(*models, 0)


def test_divergence_is_located_and_undone():
    class Diverging(Adversaries):
        def fakes(self, real):
            return ops.sqrt(super().fakes(real))

    model = Diverging()
    model.compile(pynet.optimizers.SGD(), pynet.optimizers.SGD())
    with pytest.raises(FloatingPointError, match="sqrt"):
        model.fit(labelled()[0], verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def _forgets(self, x):
    with GradientTape() as tape:
        loss = ops.sum(x * self.w)
    tape.gradient(loss, [self.w])
    return {"loss": loss}


def _computes_outside(self, x):
    with GradientTape() as tape:
        y = x * self.w
    self.optimizer.apply(tape.gradient(ops.sum(y), [self.w]), [self.w])


def _branches(self, x):
    loss = ops.sum(x * self.w)
    loss = ops.abs(loss)
    return {"loss": loss if loss > 1 else 0}


@pytest.mark.parametrize(
    ("step", "cure"),
    [
        (_forgets, "optimizer.apply"),
        (_computes_outside, "inside the tape"),
        (_branches, "run_eagerly"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_line_and_the_cure(step, cure):
    model = stepping(step)
    model.w = pynet.Variable(1.0)
    line = step.__code__.co_firstlineno + 3
    with pytest.raises((TypeError, ValueError), match=f"test_own_steps.py, line {line}.*{cure}"):
        model.fit(np.ones(4), verbose=0)


def test_a_step_must_return_a_dict():
    with pytest.raises(TypeError, match="train_step must return a dict"):
        stepping(lambda self, x: ops.sum(x)).fit(np.ones(4), verbose=0)


@pytest.mark.parametrize("kind", [pynet.Model, WrittenOut])
def test_gradient_norms_are_those_of_the_updates(kind):
    (x, y), model = labelled(), classifier(kind)
    model.optimizer = pynet.optimizers.SGD(1.0)
    before = {layer: layer.get_weights() for layer in model.layers if layer.weights}
    logs = model.fit(x, y, 64, verbose=0, callbacks=pynet.callbacks.GradientNorms()).history
    for layer, weights in before.items():
        steps = [a - b.numpy() for a, b in zip(weights, layer.trainable_weights, strict=False)]
        norm = np.linalg.norm(np.concatenate(steps, axis=None))
        assert_allclose(logs[f"{layer.name}_gradient_norm"], norm, rtol=1e-4)
    assert list(model.fit(x, y, verbose=0).history) == ["loss", "accuracy"]


def test_what_would_miss_the_steps_optimizers_is_refused(tmp_path):
    model, x = adversaries(), labelled()[0]
    with pytest.raises(ValueError, match="LearningRateScheduler acts on"):
        model.fit(x, callbacks=pynet.callbacks.LearningRateScheduler(lambda _: 0.1), verbose=0)
    with pytest.raises(ValueError, match="has others"):
        model.save(tmp_path / "model.keras")


def test_fit_ends_on_the_averages_of_any_optimizer():
    model = adversaries()
    model.for_generator = pynet.optimizers.SGD(0.1, use_ema=True)
    model.fit(labelled()[0], verbose=0)
    kernel = model.generator.weights[0]
    assert_equal(kernel.numpy(), model.for_generator.slot(kernel, "ema_average").numpy())
    assert model.metrics_names == ["critic_loss", "generator_loss"]
