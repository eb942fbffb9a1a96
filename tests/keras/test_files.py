"""Files go from real Keras to pynet and back."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import _tree
from pynet.interop import keras_files
from tests.interop.common import (
    ARCHITECTURES,
    LAYER_CASES,
    inputs_for,
    randomize,
    stacked,
)
from tests.layers.cases import LISTED, UNLISTED, apply, unwrap

both_ways = pytest.mark.parametrize(
    ("source", "target"), [(keras, pynet), (pynet, keras)], ids=["from Keras", "to Keras"]
)
pytestmark = pytest.mark.filterwarnings("error:Skipping")  # Keras only warns of what it leaves out


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.keras"


def carry(model, target, path, custom_objects=None):
    model.save(path)
    return target.models.load_model(path, custom_objects)


def outputs(model, x):
    result = model(x, training=False)
    return _tree.flatten(dict(sorted(result.items())) if isinstance(result, dict) else result)


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert np.shape(one) == np.shape(other)
        assert_allclose(one, other, rtol=2e-5, atol=2e-5, equal_nan=False)


def settings_of(layer):
    """Return a layer's settings, but for those that the libraries spell in their own ways."""

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if item is not None}
        if isinstance(value, list | tuple):
            return unwrap(list(map(plain, value)))
        return float(np.float32(value)) if isinstance(value, float) else value

    settings = layer.get_config()
    settings |= dict.fromkeys(["attention_axes", "axis", "cropping"])  # the outputs show these
    for key in settings.keys() & {"height_factor", "width_factor"}:
        if isinstance(settings[key], float):
            settings[key] = -settings[key], settings[key]
    return plain(settings)


def test_the_table_has_every_layer():
    classes = {getattr(pynet.layers, name) for name in pynet.layers.__all__}
    names = {cls.__name__ for cls in classes if isinstance(cls, type)}
    assert names - LISTED == UNLISTED


@both_ways
@pytest.mark.parametrize("case", LAYER_CASES, ids=str)
def test_layer(case, source, target, path):
    inputs, layer = unwrap([source.Input(shape) for shape in case.shapes]), case.make(source)
    model = randomize(source.Model(inputs, apply(layer, inputs)))
    if isinstance(layer, keras.layers.Normalization):
        layer.finalize_state()  # or it would ignore the new weights
    loaded, x = carry(model, target, path), unwrap(case.arrays())
    assert_same(outputs(loaded, x), outputs(model, x))
    loaded.save(path)  # and back, which shows the settings that only matter in training
    returned = source.models.load_model(path)
    assert settings_of(returned.layers[-1]) == settings_of(layer)


@both_ways
@pytest.mark.parametrize("build", ARCHITECTURES)
def test_architecture(build, source, target, path):
    model, x = randomize(build(source)[0]), inputs_for(build(source)[0])
    loaded = carry(model, target, path, build(target)[1])
    assert_same(outputs(loaded, x), outputs(model, x))


@both_ways
@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras"])
@pytest.mark.parametrize("build", ARCHITECTURES)
def test_weights(build, name, source, target, tmp_path):
    model, other = randomize(build(source)[0]), build(target)[0]
    (model.save if name == "model.keras" else model.save_weights)(tmp_path / name)
    other.load_weights(tmp_path / name)
    assert_same(outputs(other, inputs_for(model)), outputs(model, inputs_for(model)))


def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=(16, 3)).astype("float32"), rng.integers(2, size=16)


def classifier(library):
    dense = library.layers.Dense
    stack = [dense(4, trainable=False), dense(4, "tanh", kernel_regularizer="l2"), dense(2)]
    return randomize(library.Sequential([library.Input((3,)), *stack]))


OPTIMIZERS = {
    "SGD": lambda o: o.SGD(o.schedules.ExponentialDecay(0.1, 2, 0.5), 0.9, clipnorm=0.5),
    "Adam": lambda o: o.Adam(0.05, amsgrad=True),
    "AdamW": lambda o: o.AdamW(0.05, 0.1),
    "Adamax": lambda o: o.Adamax(0.05),
    "Nadam": lambda o: o.Nadam(0.05),
    "RMSprop": lambda o: o.RMSprop(0.01, momentum=0.5, centered=True),
    "Adagrad": lambda o: o.Adagrad(0.1),
    "Adadelta": lambda o: o.Adadelta(10.0),
    "Lion": lambda o: o.Lion(0.01),
    "Lamb": lambda o: o.Lamb(0.05),
    "averages": lambda o: o.Adagrad(0.1, use_ema=True, ema_momentum=0.8),
    "accumulation": lambda o: o.Nadam(0.05, use_ema=True, gradient_accumulation_steps=2),
}


@both_ways
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_goes_on_where_it_stopped(name, source, target, path):
    model, loss = classifier(source), source.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(OPTIMIZERS[name](source.optimizers), loss, metrics=["accuracy"])
    model.fit(*data(), epochs=3, verbose=0)
    loaded = carry(model, target, path)
    # Under JAX, Keras leaves a weight and its average in one buffer, on which its next fit fails.
    model.set_weights(model.get_weights())
    ours, theirs = (m.fit(*data(), epochs=2, verbose=0).history for m in (model, loaded))
    assert_same(model.get_weights(), loaded.get_weights())
    assert ours.keys() == theirs.keys()
    assert_same(ours.values(), map(theirs.get, ours))


def halved(y_true, y_pred):
    return (y_true - y_pred)[:, 0] ** 2 / 2


@both_ways
def test_losses_and_metrics_of_several_outputs(source, target, path):
    x, dense = source.Input((3,)), source.layers.Dense
    model = source.Model(x, [dense(1, "sigmoid", name="a")(x), dense(1, name="b")(x)])
    own = [source.metrics.AUC(50), source.metrics.Precision(0.3), "accuracy"]
    metrics = {"a": own, "b": [source.metrics.mean_absolute_error, "mse", halved]}
    model.compile("sgd", {"a": "binary_crossentropy", "b": halved}, [1.0, 3.0], metrics)
    loaded = carry(model, target, path, {"halved": halved})
    x, y = data()
    y = [y[:, None].astype("float32")] * 2
    ours, theirs = (m.evaluate(x, y, verbose=0, return_dict=True) for m in (model, loaded))
    assert ours.keys() == theirs.keys()
    assert_same(ours.values(), map(theirs.get, ours))


def built_in(module, base):
    found = [getattr(module, name) for name in module.__all__]
    classes = [x for x in found if isinstance(x, type) and issubclass(x, base) and x is not base]
    return sorted({cls.__name__ for cls in classes} - {"FunctionLoss", "MeanMetricWrapper"})


@both_ways
def test_every_loss_metric_and_initializer(source, target, path):
    losses = built_in(pynet.losses, pynet.losses.Loss)
    metrics = built_in(pynet.metrics, pynet.metrics.Metric)
    initializers = built_in(pynet.initializers, pynet.initializers.Initializer)
    x, dense = source.Input((3,)), source.layers.Dense
    stack = [dense(3, kernel_initializer=getattr(source.initializers, n)()) for n in initializers]
    model = source.Model(x, [dense(1)(source.Sequential(stack)(x))] + [dense(1)(x) for _ in losses])
    made = [getattr(source.metrics, name)() for name in metrics]
    model.compile(
        loss=[None] + [getattr(source.losses, name)() for name in losses],
        metrics=[made] + [None] * len(losses),
    )
    loaded = carry(model, target, path)
    if target is keras:
        settings = loaded.get_compile_config()
    else:
        settings = pynet.config.serialize(loaded._trainer.objective.arguments())
    assert [entry["class_name"] for entry in settings["loss"][1:]] == losses
    assert [entry["class_name"] for entry in settings["metrics"][0]] == metrics
    kinds = [type(layer.kernel_initializer).__name__ for layer in loaded.layers[1].layers]
    assert kinds == initializers


@both_ways
@pytest.mark.parametrize(("kwargs", "drops"), [({}, [0, 1]), ({"training": True}, [1, 1])])
def test_dropout_keeps_its_mode(kwargs, drops, source, target, path):
    x, ones = source.Input((50,)), np.ones((2, 50), "float32")
    loaded = carry(source.Model(x, source.layers.Dropout(0.5)(x, **kwargs)), target, path)
    assert [not np.all(loaded(ones, training=mode)) for mode in (False, True)] == drops


@pytest.mark.parametrize("source", [keras, pynet])
def test_a_layer_that_an_inner_model_shares_loads_in_pynet_only(source, path):
    x, inside, layer = source.Input((3,)), source.Input((3,)), source.layers.Dense(3)
    model = randomize(source.Model(x, source.Model(inside, layer(inside))(layer(x))))
    loaded = carry(model, pynet, path)
    assert len(loaded.weights) == 2
    assert_same(outputs(loaded, data()[0]), outputs(model, data()[0]))
    with pytest.raises(ValueError, match="not connected"):
        keras.models.load_model(path)


@pytest.mark.parametrize(("source", "target"), [(keras, pynet), (pynet, keras)])
def test_parts_that_both_sides_register_need_no_custom_objects(source, target, path):
    def parts(library):
        @library.saving.register_keras_serializable("both")
        class Thrice(library.Layer):
            def call(self, x):
                return 3 * x

        @library.saving.register_keras_serializable("both", "square")
        def squared(x):
            return x * x

        return [library.Input((1,)), Thrice(), library.layers.Activation(squared)]

    parts(target)
    source.Sequential(parts(source)).save(path)
    assert target.saving.load_model(path)(np.ones((1, 1)))[0, 0] == 9


def test_a_registered_class_is_found_under_either_name(path):
    @keras.saving.register_keras_serializable("shop")
    class Twice(keras.Layer):
        def call(self, x):
            return 2 * x

    class Ours(pynet.Layer):
        call = Twice.call

    keras.Sequential([keras.Input((1,)), Twice()]).save(path)
    for name in "Twice", "shop>Twice":
        assert keras_files.load(path, {name: Ours})(np.ones((1, 1))) == 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: keras.layers.AdaptiveMaxPooling1D(2), "AdaptiveMaxPooling1D"),
        (lambda: keras.layers.Dense(2, "celu"), "celu"),
        (lambda: keras.layers.Dense(2, lora_rank=1), "lora_rank"),
        (lambda: keras.layers.Dense(2, dtype="mixed_float16"), "mixed_float16"),
        (lambda: keras.layers.Dense(2, kernel_regularizer="orthogonal_regularizer"), "Orthogonal"),
        (lambda: keras.layers.Lambda(lambda x: x), "lambda"),
        (lambda: keras.ops.erfinv, "Erfinv"),
        (lambda: lambda x: keras.ops.round(x, 2), "decimals"),
        (lambda: type("Dense", (keras.layers.Identity,), {"__module__": "mine"})(), "custom_obj"),
    ],
)
def test_what_pynet_lacks_is_refused_by_name(make, cause, path):
    x = keras.Input((4, 3))
    keras.Model(x, make()(x)).save(path)
    with pytest.raises(ValueError, match=f"model.keras: .*{cause}"):
        keras_files.load(path)


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [(keras.optimizers.Ftrl, "Ftrl"), (keras.optimizers.Adam, "loss_scale_factor")],
)
def test_a_model_whose_optimizer_pynet_lacks_loads_uncompiled(optimizer, cause, path):
    model, _ = stacked(keras)
    model.compile(optimizer(loss_scale_factor=2.0), "mse")
    model.save(path)
    with pytest.raises(ValueError, match=f"{cause}.*compile=False"):
        keras_files.load(path)
    assert_same(keras_files.load(path, compile=False).get_weights(), model.get_weights())


@both_ways
def test_a_subclass_that_is_given_its_tensors_keeps_its_other_arguments(source, target, path):
    def subclass(library):
        class Tagged(library.Model):
            def __init__(self, inputs, outputs, name=None, *, tag=0, **kwargs):
                super().__init__(inputs, outputs, name=name, **kwargs)
                self.tag = tag

            def get_config(self):
                return super().get_config() | {"tag": self.tag}

        return Tagged

    x = source.Input((3,))
    model = subclass(source)(x, source.layers.Dense(2)(x), tag=7)
    loaded = carry(model, target, path, {"Tagged": subclass(target)})
    assert loaded.tag == 7
    assert_same(loaded.get_weights(), model.get_weights())


def test_a_constant_feature_is_only_centred_in_keras_too(tmp_path):
    layer = pynet.layers.Normalization()
    layer.adapt([[0, 1], [0, 3]])
    pynet.Sequential([pynet.Input((2,)), layer]).save(tmp_path / "model.keras")
    assert_allclose(keras.models.load_model(tmp_path / "model.keras")(np.array([[1, 3]])), [[1, 1]])
