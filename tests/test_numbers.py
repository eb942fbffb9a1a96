"""A setting that was computed with NumPy does what the plain Python number does."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import pynet
from pynet import (
    callbacks,
    constraints,
    estimators,
    initializers,
    layers,
    losses,
    metrics,
    ops,
    optimize,
    optimizers,
    random,
    regularizers,
    utils,
)
from pynet.optimizers import schedules
from tests.training.common import classification, classifier, normal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = classification(10)
IMAGES = normal(2, 6, 6, 2)


def form(count, real, flag):
    """Return a function that rewrites a number, or a tuple of them."""

    def rewrite(value):
        if isinstance(value, tuple):
            return (
                np.array(value, count(1).dtype)
                if count is np.float64
                else tuple(map(rewrite, value))
            )
        if isinstance(value, bool):
            return flag(value)
        return (
            real(value)
            if isinstance(value, float)
            else (np.int8 if value < 0 and count is np.uint8 else count)(value)
        )

    return rewrite


FORMS = {
    "int64": form(np.int64, np.float64, np.bool_),
    "uint8": form(np.uint8, np.float32, np.bool_),
    "float32": form(np.float32, np.float32, np.bool_),
    "arrays as shapes": form(np.float64, np.float64, np.bool_),
    "float": form(float, float, bool),
    "no axes": form(np.array, np.array, np.array),
}
in_each_form = pytest.mark.parametrize("n", FORMS.values(), ids=FORMS)


class Own(layers.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], self.units))

    def call(self, x):
        return x @ self.kernel


LAYERS = {
    "Dense": lambda n: layers.Dense(n(200), use_bias=n(False), trainable=n(False)),
    "Conv2D": lambda n: layers.Conv2D(n(4), n((3, 2)), n(2), groups=n(2)),
    "dilation": lambda n: layers.SeparableConv2D(
        n(2), n(2), dilation_rate=n(2), depth_multiplier=n(200)
    ),
    "transpose": lambda n: layers.Conv2DTranspose(n(2), n(3), n(2), output_padding=n(1)),
    "pool": lambda n: layers.MaxPooling2D(n(3), n((1, 2))),
    "global pool": lambda n: layers.GlobalMaxPooling2D(keepdims=n(True)),
    "padding": lambda n: layers.ZeroPadding2D(n(((1, 0), (200, 100)))),
    "cropping": lambda n: layers.Cropping2D(n((1, 2))),
    "upsampling": lambda n: layers.UpSampling2D(n(2)),
    "Reshape": lambda n: layers.Reshape(n((-1, 8))),
    "Permute": lambda n: layers.Permute(n((3, 1, 2))),
    "batch": lambda n: layers.BatchNormalization(n(1), n(0.9), n(0.01), n(False)),
    "layer": lambda n: layers.LayerNormalization(n((1, 2))),
    "fixed": lambda n: layers.Normalization(n(3), n(0.5), n(0.25), n(True)),
    "Rescaling": lambda n: layers.Rescaling(n(0.1), n(0.3)),
    "Softmax": lambda n: layers.Softmax(n(1)),
    "PReLU": lambda n: layers.PReLU(shared_axes=n((1, 2))),
    "ReLU": lambda n: layers.ReLU(n(6), n(0.1), n(0.2)),
    "Dropout": lambda n: layers.Dropout(n(0.3), n((1, 6, 1, 2)), n(7)),
    "rotation": lambda n: layers.RandomRotation(n(0.1), seed=n(7)),
    "zoom": lambda n: layers.RandomZoom(n((0.1, 0.2)), seed=n(7)),
    "brightness": lambda n: layers.RandomBrightness(n(0.1), n((0, 255)), n(7)),
    "weights": lambda n: layers.Dense(
        2,
        kernel_initializer=initializers.RandomNormal(n(0.1), n(0.2), n(3)),
        kernel_regularizer=regularizers.L2(n(0.1)),
        kernel_constraint=constraints.MaxNorm(n(2), n(0)),
    ),
    "Concatenate": lambda n: lambda x: layers.Concatenate(n(1))([x, x]),
    "Dot": lambda n: lambda x: layers.Dot(n(1), n(True))([layers.Flatten()(x)] * 2),
    "Embedding": lambda n: lambda x: layers.Embedding(n(255), n(2))(ops.argmax(x, n(1))),
    "ops": lambda n: lambda x: ops.sum(ops.reshape(x, n((-1, 8, 9))), n(1), n(True)),
    "pad": lambda n: (
        lambda x: ops.repeat(ops.pad(x, n(((0, 0), (1, 2), (0, 0), (0, 1)))), n(2), n(1))
    ),
}


def connected(make, n):
    utils.set_random_seed(n(1))
    x = pynet.Input(n((6, 6, 2)))
    return pynet.Model(x, make(n)(x))


@in_each_form
@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_layers_and_their_files(make, n, tmp_path):
    plain, model = connected(make, lambda x: x), connected(make, n)
    for ours, theirs in zip(model.layers, plain.layers, strict=True):
        assert ours.get_config() | {"name": ""} == theirs.get_config() | {"name": ""}
    assert_equal(model(IMAGES, training=n(True)), plain(IMAGES, training=True))
    for name in "model.pynet", "model.keras":
        model.save(tmp_path / name)
        assert_equal(
            pynet.models.load_model(tmp_path / name).predict(IMAGES), plain.predict(IMAGES)
        )


def history(optimizer="sgd", compiled=(), **kwargs):
    model = classifier(optimizer=optimizer, **dict(compiled))
    logs = model.fit(X, Y, **{"epochs": 4, "verbose": 0} | kwargs).history
    return logs, model.get_weights()


def built(model, shape):
    model.build(shape)
    return model.get_weights()


def assigned(n):
    model = pynet.Sequential([layers.Dropout(0.5, seed=1)])
    model.layers[0].rate = n(0.1)
    return model(X, training=True)


def estimated(estimator):
    given = estimator.get_params()
    scores = estimator.fit(np.tile(X, (10, 1)), np.tile(Y, 10)).predict(X)
    assert all(value is given[name] for name, value in estimator.get_params().items())
    return scores


CALLS = {
    "fit": lambda n: history(
        epochs=n(3), batch_size=n(200), initial_epoch=n(1), shuffle=n(False), verbose=n(0)
    ),
    "steps": lambda n: history(
        batch_size=n(2),
        steps_per_epoch=n(200),
        validation_data=(X, Y),
        validation_steps=n(2),
        validation_batch_size=n(3),
        validation_freq=n(2),
    ),
    "split": lambda n: history(validation_split=n(0.2), validation_freq=n((1, 3))),
    "weights": lambda n: history(
        compiled={
            "loss_weights": [n(0.3)],
            "steps_per_execution": n(2),
            "run_eagerly": n(False),
            "jit_compile": n(True),
        },
        class_weight={1: n(0.3)},
    ),
    "evaluate": lambda n: classifier().evaluate(X, Y, n(3), n(0), steps=n(2), return_dict=n(True)),
    "predict": lambda n: [classifier().predict(X, n(3), n(0), steps) for steps in (None, n(2))],
    "get_layer": lambda n: classifier().get_layer(index=n(-1)).name,
    "build": lambda n: [
        built(x, n((1, 3))) for x in (layers.Dense(2), pynet.Sequential([layers.Dense(2)]))
    ],
    "input_dim": lambda n: pynet.Sequential([layers.Dense(2, input_dim=n(3))]).get_weights(),
    "input_shape": lambda n: pynet.Sequential(
        [layers.Dense(2, input_shape=n((4, 3)))]
    ).get_weights(),
    "batch_shape": lambda n: pynet.Input(batch_shape=n((4, 3))).shape[1:],
    "own layer": lambda n: Own(n(2))(X),
    "assigned": assigned,
    "Adam": lambda n: history(optimizers.Adam(n(0.1), n(0.8), amsgrad=n(True), clipnorm=n(0.1))),
    "decay": lambda n: history(
        optimizers.SGD(schedules.ExponentialDecay(n(0.1), n(2), n(0.9), n(True)))
    ),
    "cosine": lambda n: schedules.CosineDecay(n(0.1), n(200), n(0.1), "", n(0.3), n(100))(
        np.arange(400)
    ),
    "pieces": lambda n: schedules.PiecewiseConstantDecay(n((1, 3)), n((0.3, 0.2, 0.1)))(
        np.arange(5)
    ),
    "callbacks": lambda n: history(
        epochs=9,
        callbacks=[
            callbacks.EarlyStopping("loss", n(9), n(5), start_from_epoch=n(1)),
            callbacks.ReduceLROnPlateau("loss", n(0.1), n(1), min_delta=n(9), cooldown=n(2)),
        ],
    ),
    "top k": lambda n: metrics.SparseTopKCategoricalAccuracy(n(2))(Y, -X),
    "Precision": lambda n: metrics.Precision(top_k=n(2), class_id=n(1))(X > 0, abs(X) / 9),
    "AUC": lambda n: metrics.AUC(n(255), from_logits=n(True))(X > 0, X[::-1]),
    "metric of a loss": lambda n: metrics.SparseCategoricalCrossentropy(
        from_logits=n(True), axis=n(1)
    )(Y, X),
    "loss": lambda n: losses.SparseCategoricalCrossentropy(n(True), axis=n(1))(Y, X),
    "to_categorical": lambda n: utils.to_categorical(Y, n(255)),
    "windows": lambda n: list(
        utils.timeseries_dataset_from_array(X, Y, n(2), n(2), n(1), n(3), n(True), n(1), n(1), n(9))
    ),
    "creation": lambda n: [
        ops.zeros(n((2, 3))),
        ops.eye(n(200), k=n(1)),
        ops.linspace(0, 1, n(3)),
        ops.arange(n(5), n(1), n(-1)),
    ],
    "shaping": lambda n: [
        ops.tile(X, n((200, 1))),
        ops.roll(X, n(1), n(0)),
        ops.split(X, n(2)),
        ops.expand_dims(X, n((0, 1))),
        ops.one_hot(Y, n(3)),
        ops.tril(X, n(1)),
        ops.tensordot(X, X, n(2)),
    ],
    "random": lambda n: [
        random.normal(n((2, 3)), seed=n(1)),
        random.randint(n(3), n(-100), n(200), seed=n(1)),
        random.uniform(n(2), seed=random.SeedGenerator(n(1))),
        random.dropout(X, n(0.3), n((1, 3)), n(1)),
    ],
    "initializer": lambda n: initializers.GlorotUniform(n(1))(n((200, 100))),
    "slashes": lambda n: pynet.datasets.make_slashes(n(4), n(20), n(1)),
    "image": lambda n: pynet.image.max_pool(X, n(2)),
    "minimize": lambda n: (
        optimize.minimize(
            lambda w, x: ops.sum((x - w) ** 2),
            1.0,
            optimizers.SGD(),
            n(3),
            data=X,
            batch_size=n(2),
            seed=n(1),
        ).path
    ),
    "textbook": lambda n: pynet.NeuralNetwork(n((3, 3))).fit(X, X > 0, n(2), n(0.1)),
    "MLP": lambda n: estimated(
        estimators.MLPRegressor(
            hidden_layer_sizes=n((4, 2)),
            max_iter=n(3),
            batch_size=n(7),
            random_state=n(1),
            alpha=n(0.1),
            early_stopping=n(True),
            validation_fraction=n(0.1),
        )
    ),
    "SGD": lambda n: estimated(
        estimators.SGDRegressor(
            max_iter=n(255),
            n_iter_no_change=n(2),
            random_state=n(1),
            n_jobs=n(1),
            average=n(3),
            eta0=n(0.01),
        )
    ),
}


@in_each_form
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_calls(call, n):
    utils.set_random_seed(0)
    expected = call(lambda x: x)
    utils.set_random_seed(0)
    assert_equal(call(n), expected)


@in_each_form
def test_what_was_compiled_is_saved(n, tmp_path):
    rate = schedules.PolynomialDecay(n(0.1), n(5), n(0.01), n(2), n(True))
    loss = losses.SparseCategoricalCrossentropy(n(False), axis=n(-1))
    listed = [
        metrics.SparseTopKCategoricalAccuracy(n(2)),
        metrics.SparseCategoricalCrossentropy(axis=n(-1)),
    ]
    model = classifier(
        optimizer=optimizers.SGD(rate, n(0.9), n(True)),
        loss=loss,
        metrics=listed,
        loss_weights=[n(0.3)],
    )
    for name in "model.pynet", "model.keras":
        model.save(tmp_path / name)
        loaded = pynet.models.load_model(tmp_path / name)
        assert loaded.test_on_batch(X, Y) == model.test_on_batch(X, Y)
        assert loaded.optimizer.get_config() == model.optimizer.get_config()


@pytest.mark.parametrize("bad", [2.5, np.float32(2.5), np.array(2.5), np.nan, np.inf])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("units", layers.Dense),
        ("kernel_size", lambda x: layers.Conv2D(1, (3, x))),
        ("shape", lambda x: pynet.Input((x,))),
        ("axis", lambda x: ops.sum(X, x)),
        ("class_id", lambda x: metrics.Recall(class_id=x)),
        ("steps_per_epoch", lambda x: history(steps_per_epoch=x)),
        ("num_classes", lambda x: utils.to_categorical(Y, x)),
        ("max_iter", lambda x: estimators.SGDRegressor(max_iter=x).fit(X, Y)),
    ],
)
def test_a_fractional_count_is_refused(name, call, bad):
    with pytest.raises(ValueError, match=f"{name} must be an integer.* not {float(bad)}"):
        call(bad)


def test_a_fraction_is_taken_where_it_has_a_meaning():
    stopping = callbacks.EarlyStopping("loss", 9, patience=1.5, start_from_epoch=0.5)
    assert len(history(epochs=9, callbacks=[stopping])[0]["loss"]) == 4
    stopping = callbacks.EarlyStopping("loss", 9, patience=np.inf)
    assert len(history(epochs=9, callbacks=[stopping])[0]["loss"]) == 9
    assert schedules.CosineDecay(0, 7.5, warmup_target=1, warmup_steps=2.5)(1) == 0.4
    assert schedules.PiecewiseConstantDecay([1.5], [2, 1])([1, 2]).tolist() == [2, 1]
