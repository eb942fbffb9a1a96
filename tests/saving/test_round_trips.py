"""A model that is loaded from a `.pynet` file goes on as the one that was saved."""

import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal, assert_equal

import pynet
from pynet import layers, ops
from pynet.models import load_model
from tests.layers.cases import DETERMINISTIC, STOCHASTIC, apply, unwrap
from tests.saving import models
from tests.saving.models import VALUES, X, assert_same_weights, assert_trains_alike

RESUME = """
import sys
import pynet
from tests.saving import models

for recipe in models.RECIPES:
    path, (_, x, y) = f"{sys.argv[1]}/{recipe.__name__}.pynet", recipe()
    model = pynet.models.load_model(path, models.OWN)
    model.fit(x, y, initial_epoch=3, epochs=5, verbose=0)
    model.save(path)
"""


def test_three_epochs_and_two_more_in_a_new_process_give_the_bits_of_five(tmp_path, pytestconfig):
    paths = {recipe: tmp_path / f"{recipe.__name__}.pynet" for recipe in models.RECIPES}
    for recipe, path in paths.items():
        models.trained(recipe, 3)[0].save(path)
    subprocess.run([sys.executable, "-c", RESUME, tmp_path], check=True, cwd=pytestconfig.rootpath)
    for recipe, path in paths.items():
        assert_same_weights(load_model(path, models.OWN), models.trained(recipe, 5)[0])


@pytest.mark.parametrize("epochs", [0, 2])
@pytest.mark.parametrize("recipe", models.RECIPES)
def test_a_loaded_model_has_the_same_names_predictions_and_logs(recipe, epochs, reloaded):
    model, x, y = models.trained(recipe, epochs)
    loaded = reloaded(model, *models.OWN.values())
    assert [w.name for w in loaded.weights] == [w.name for w in model.weights]
    assert_equal(loaded.predict(x), model.predict(x))
    assert_trains_alike(loaded, model, x, y)


@pytest.mark.parametrize("case", DETERMINISTIC + STOCHASTIC, ids=str)
def test_every_layer_goes_through_a_file(case, reloaded, rng):
    inputs, x = unwrap([pynet.Input(shape) for shape in case.shapes]), unwrap(case.arrays())
    layer = case.make(pynet)
    model = pynet.Model(inputs, apply(layer, inputs))
    model.set_weights([rng.uniform(1, 2, weight.shape) for weight in model.weights])
    loaded = reloaded(model)
    assert loaded.layers[-1].get_config() == layer.get_config()
    for training in False, True, False:
        assert_array_equal(loaded(x, training=training), model(x, training=training))


def classes(module, base):
    found = (getattr(module, name) for name in module.__all__)
    return [x for x in dict.fromkeys(found) if isinstance(x, type) and x is not base]


schedules = pynet.optimizers.schedules
OPTIMIZERS = [
    *classes(pynet.optimizers, pynet.optimizers.Optimizer),
    lambda: pynet.optimizers.SGD(0.1, 0.9, True, decay=0.1, global_clipnorm=0.5),
    lambda: pynet.optimizers.Adam(schedules.CosineDecay(0.1, 9, warmup_target=0.2, warmup_steps=2)),
    lambda: pynet.optimizers.SGD(schedules.PiecewiseConstantDecay([4], [0.1, 0.01])),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_every_optimizer_resumes(make, reloaded):
    model = pynet.Sequential([layers.Dense(2)])
    model.compile(make(), "mse")
    model.fit(X, VALUES, verbose=0)
    assert_trains_alike(reloaded(model), model, X, VALUES)


def test_every_loss_and_metric_keeps_its_config(reloaded):
    model = pynet.Sequential([pynet.Input((5,)), layers.Dense(2)])
    kinds = set(classes(pynet.metrics, pynet.metrics.Metric)) - {pynet.metrics.MeanMetricWrapper}
    metrics = [kind(name=kind.__name__) for kind in kinds]
    metrics.append(pynet.metrics.MeanMetricWrapper(pynet.losses.huber, delta=2.0))
    for kind in classes(pynet.losses, pynet.losses.Loss):
        model.compile("sgd", kind(reduction="sum"), weighted_metrics=metrics)
        loaded, original = (m._trainer.objective.arguments() for m in (reloaded(model), model))
        assert pynet.config.serialize(loaded) == pynet.config.serialize(original)


def test_changes_since_the_constructors_ran_are_kept(reloaded):
    model, x, y = models.trained(models.subclass, 1)
    model.inner[1].rate = 0.6
    model.inner[0].trainable = False
    model.head.bias.trainable = False
    model.optimizer.learning_rate = 0.05
    model.optimizer.exclude_from_weight_decay([model.head.kernel])
    assert_trains_alike(reloaded(model, models.Residual), model, x, y)


class Projection(layers.Layer):
    def build(self, input_shape):
        self._matrix = np.random.default_rng().normal(size=(5, 5))
        self.inner, self.squash, self.twice = layers.Dense(5), ops.tanh, lambda x: 2 * x

    def call(self, inputs):
        return self.twice(self.squash(self.inner(inputs @ self._matrix)))


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (lambda m: m.layers[0], "squash", models.doubled),
        (lambda m: m.layers[0], "squash", ops.sigmoid),
        (lambda m: m.layers[0].inner, "activation", pynet.activations.relu),
        (lambda m: m.layers[0].inner, "kernel_regularizer", pynet.regularizers.L2(0.5)),
        (lambda m: m.layers[1].kernel, "constraint", pynet.constraints.NonNeg()),
        (lambda m: m.layers[1].kernel, "regularizer", pynet.regularizers.L1(0.5)),
        (lambda m: m.layers[1].kernel, "regularizer", None),
    ],
)
def test_private_data_and_replaced_functions_and_rules_are_kept(owner, name, value, reloaded):
    top = layers.Dense(2, kernel_regularizer=pynet.regularizers.L1(0.1))
    model = pynet.Sequential([pynet.Input((5,)), Projection(), top])
    model.compile("adam", "mse")
    setattr(owner(model), name, value)
    assert_trains_alike(reloaded(model, Projection, models.doubled), model, X, VALUES)


def test_a_nameless_rule_on_a_weight_is_refused(path):
    model = pynet.Sequential([pynet.Input((5,)), layers.Dense(2, name="top")])
    model.weights[0].constraint = lambda weight: weight
    with pytest.raises(ValueError, match=r"'constraint' of 'top/kernel'.*a lambda has no name"):
        model.save(path)


def test_the_defaults_at_the_time_of_saving_apply_only_while_loading(path):
    try:
        pynet.backend.set_floatx("float64")
        pynet.backend.set_image_data_format("channels_first")
        model = pynet.Sequential([layers.Rescaling([1, 2]), models.Residual(2)])
        expected = model.predict(X.reshape(35, 2, 5))
        model.save(path)
    finally:
        pynet.backend.set_floatx("float32")
        pynet.backend.set_image_data_format("channels_last")
    assert_array_equal(load_model(path, models.OWN).predict(X.reshape(35, 2, 5)), expected)
    assert pynet.backend.floatx() == "float32"


@pytest.mark.parametrize(
    "names", [list("abcdé"), range(5), pd.date_range("2020", periods=5), [(1, c) for c in "abcde"]]
)
@pytest.mark.parametrize("learned_by", ["fit", "adapt"])
def test_columns_are_still_matched_by_name(names, learned_by, reloaded):
    table = pd.DataFrame(X, columns=names)
    model = pynet.Sequential([pynet.Input((5,)), layers.Normalization(), layers.Dense(2)])
    model.compile("sgd", "mse")
    model.fit(table, VALUES, verbose=0) if learned_by == "fit" else model.layers[0].adapt(table)
    assert_array_equal(reloaded(model).predict(table.iloc[:, ::-1]), model.predict(table))


def test_layers_that_were_built_before_their_model_keep_their_weights(reloaded):
    scale = layers.Normalization()
    scale.adapt(X)
    table = layers.Embedding(9, 5, weights=X[:9])
    loaded = reloaded(pynet.Sequential([table, scale, layers.Identity()]))
    assert_array_equal(loaded.predict(np.arange(9)), scale(X[:9]))


class Odd(layers.Layer):
    def __init__(self, settings):
        super().__init__()
        self.settings = settings
        self.projection = np.random.default_rng().normal(size=(5, 5))

    def call(self, inputs):
        if not self.weights:
            with pynet.ir.tracing.Untraced():
                self.late = self.add_weight((5,))
        return inputs @ self.projection * self.late


def test_a_layer_gets_back_its_exact_arguments_and_what_it_made_on_its_own(reloaded):
    settings = {
        "nested": ([1, (2.5, None)], {3: "é", (4,): True}, {"$object": 0}),
        "limits": [float("inf"), 2**70],
        "columns": np.asfortranarray(X[:3].astype(">f8")),
        "empty": np.zeros((0, 2), "uint8"),
        "function": ops.tanh,
    }
    model = pynet.Sequential([pynet.Input((5,)), Odd(settings)])
    loaded = reloaded(model, Odd)
    assert_equal(loaded.layers[0].settings, settings)
    assert type(loaded.layers[0].settings["nested"][0][1]) is tuple
    assert_array_equal(loaded.predict(X), model.predict(X))


class Tied(layers.Layer):
    def __init__(self, other, act=None, **kwargs):
        super().__init__(**kwargs)
        self.other, self.act = other, pynet.activations.get(act)

    def call(self, inputs):
        return self.act(inputs @ getattr(self.other, "kernel", self.other).T)

    def get_config(self):
        return super().get_config() | {"other": self.other, "act": self.act.__name__}


class Perceptual(pynet.losses.Loss):
    def __init__(self, features):
        super().__init__()
        self.features = features

    def call(self, y_true, y_pred):
        return ops.mean((self.features(y_true) - self.features(y_pred)) ** 2, -1)


def test_layers_that_are_arguments_of_others_or_of_a_loss_keep_their_weights(reloaded):
    encoder = layers.Dense(3)
    model = pynet.Sequential([encoder, Tied(encoder, models.doubled)])
    loss = Perceptual(pynet.Sequential([layers.Dense(4, "tanh")], trainable=False))
    model.compile("adam", loss, loss_weights=pynet.Variable(0.5, trainable=False))
    model.fit(X, X, verbose=0)
    loaded = reloaded(model, Tied, Perceptual, models.doubled)
    assert loaded.layers[1].other is loaded.layers[0]
    assert_trains_alike(loaded, model, X, X)


def test_the_compile_settings_can_be_left_out_on_either_side(path):
    model = models.trained(models.stack, 1)[0]
    model.compile("adam", models.quartic)
    model.save(path)
    with pytest.raises(ValueError, match=r"model\.pynet.*custom_objects=\{'quartic': quartic\}"):
        load_model(path)
    assert not hasattr(load_model(path, compile=False), "optimizer")
    model.compile("adam", lambda y_true, y_pred: y_pred)
    with pytest.raises(ValueError, match="include_optimizer=False: a lambda"):
        model.save(path)
    model.save(path, include_optimizer=False)
    assert_same_weights(load_model(path), model)


def tied_by_weight():
    encoder = layers.Dense(3)
    encoder.build((None, 5))
    return [encoder, Tied(encoder.kernel)]


def grown():
    model = models.Residual(2)
    model.extra = layers.Dense(1)
    return [model]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: [layers.Activation(functools.partial(ops.add, pynet.Variable(1.0)))],
            "reads a variable",
        ),
        (lambda: [layers.Lambda(lambda x, f=layers.ReLU(): f(x))], "calls a layer"),  # noqa: B008
        (lambda: [layers.Dense(1, kernel_initializer=lambda *a, **k: np.ones(*a))], "has no name"),
        (lambda: [type("Twin", (layers.Identity,), {})() for _ in "ab"], "both named 'Twin'"),
        (tied_by_weight, "layer that owns a weight"),
        (grown, "would not load again.*5 layers of its own"),
    ],
)
def test_a_model_that_would_not_load_is_not_saved(make, cause, path):
    with pytest.raises(ValueError, match=f"cannot save model.*{cause}"):
        pynet.Sequential([pynet.Input((5,)), *make()]).save(path)
    assert not list(path.parent.iterdir())


def test_saving_uses_up_no_seed_and_no_name(path):
    def next_layer(saves):
        pynet.backend.clear_session()
        model = models.trained(models.subclass, 1)[0]
        if saves:
            model.save(path)
        layer = layers.Dense(2)
        return layer.name, layer(X)

    assert_equal(next_layer(saves=True), next_layer(saves=False))


def test_new_layers_avoid_the_names_of_loaded_ones(path):
    pynet.backend.clear_session()
    pynet.Sequential([pynet.Input((5,)), layers.Dense(2)]).save(path)
    pynet.backend.clear_session()
    model = load_model(path)
    model.add(layers.Dense(1))
    assert [layer.name for layer in model.layers] == ["dense", "dense_1"]


def test_the_safetensors_package_reads_the_weights_by_their_names(path):
    model = models.trained(models.stack, 1)[0]
    model.save(path)
    arrays = safetensors.numpy.load_file(path)
    for weight in model.weights:
        assert_array_equal(arrays[weight.name], weight.numpy(), strict=True)


@pytest.mark.parametrize("method", ["save", "save_weights"])
def test_weights_are_loaded_by_position_from_either_kind_of_file(method, path):
    model = models.trained(models.stack, 2)[0]
    getattr(model, method)(path)
    other = pynet.Sequential([layers.Dense(8, "relu"), layers.BatchNormalization()])
    with pytest.raises(ValueError, match=r"model\.pynet: it has 3 layers with weights.*Build it"):
        other.load_weights(path)
    other.add(layers.Dense(4))
    other.build((None, 5))
    before = other.get_weights()
    with pytest.raises(ValueError, match=r"kernel' has shape \(8, 4\), but .* has \(8, 3\)"):
        other.load_weights(path)
    assert_equal(other.get_weights(), before)
    other.pop()
    other.add(layers.Dense(3, "softmax"))
    other.load_weights(path)
    for each in model, other:
        each(X, training=True)  # the running averages move on from the same state
    assert_array_equal(other.predict(X), model.predict(X))


def test_wrong_names_and_uses_are_explained(path):
    model = models.stack()[0]
    for method, endings in [
        (model.save, r"\.pynet or \.keras"),
        (model.save_weights, r"\.pynet or \.weights\.h5"),
        (model.export, r"\.onnx"),
    ]:
        with pytest.raises(ValueError, match=f"must end in {endings}, but is .*model.h5"):
            method(path.with_suffix(".h5"))
    with pytest.raises(FileNotFoundError, match=r"model\.pynet"):
        load_model(path)
    with pytest.raises(ValueError, match="no weights yet"):
        models.Residual(2).save_weights(path)
    model.save_weights(path)
    with pytest.raises(ValueError, match="only weights"):
        load_model(path)
    with pytest.raises(FileExistsError):
        model.save(path, overwrite=False)


class Tunable(pynet.Layer):
    factor = 1.0

    def call(self, inputs):
        return inputs * self.factor + sum(getattr(self, "offset", 0.0) for _ in range(2))


def test_an_attribute_that_is_first_set_after_building_is_saved(tmp_path):
    model = pynet.Sequential([pynet.Input((1,)), layer := Tunable()])
    layer.factor, layer.offset = 3.0, 0.25
    model.save(tmp_path / "m.pynet")
    loaded = pynet.models.load_model(tmp_path / "m.pynet", custom_objects={"Tunable": Tunable})
    assert loaded.predict([[2.0]]) == 6.5


@dataclasses.dataclass
class Gains:
    gain: float = 1.0


class Hidden(layers.Layer):
    offset = 0.0

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self._gain, self.gains = 1.0, Gains()

    def call(self, x):
        return x * self._gain * self.gains.gain + self.offset + vars(self).get("extra", 0)


@pytest.mark.parametrize("name", ["_gain", "offset", "extra"])
def test_a_file_computes_what_the_live_model_does(name, path):
    model = pynet.Sequential([pynet.Input((1,)), layer := Hidden()])
    setattr(layer, name, 2.0)
    model.save(path)
    loaded = pynet.models.load_model(path, {"Hidden": Hidden})
    assert loaded.predict([1]) == model.predict([1]) == (2 if name == "_gain" else 3)


def test_a_change_that_no_file_could_hold_is_refused(path):
    model = pynet.Sequential([pynet.Input((1,)), layer := Hidden()])
    layer.gains.gain = 2.0
    with pytest.raises(ValueError, match="would compute something else"):
        model.save(path)
    assert not path.exists()


def test_data_that_is_merely_attached_to_a_layer_stays_out_of_the_file(path):
    model = pynet.Sequential([pynet.Input((1,)), layer := Hidden()])
    layer.training_data = np.ones(100_000)
    model.save(path)
    assert path.stat().st_size < 10_000


class Copying(Hidden):
    def build(self, input_shape):
        self.weight = self.add_weight((), "ones", trainable=False)

    def call(self, x):
        return super().call(x) * self.weight.numpy()


class HiddenLoss(pynet.Loss):
    def __init__(self):
        super().__init__()
        self.gains = Gains()

    def call(self, y_true, y_pred):
        return self.gains.gain * (y_true - y_pred) ** 2


@pytest.mark.parametrize("changed", [0, 1], ids=["layer that copies a weight", "loss"])
def test_such_a_change_is_refused_in_any_part(changed, path):
    parts = Copying(), HiddenLoss()
    model = pynet.Sequential([pynet.Input((1,)), parts[0]])
    model.compile("sgd", parts[1])
    model.save(path)
    parts[changed].gains.gain = 2.0
    with pytest.raises(ValueError, match="would compute something else"):
        model.save(path)
