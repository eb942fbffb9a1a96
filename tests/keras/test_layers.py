"""Each layer goes through one script under Keras and under pynet."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from tests.layers.cases import DETERMINISTIC, STOCHASTIC, around, case, unwrap


def train(library, case):
    """Return the losses of three SGD steps, the weights, and then the predictions."""
    rng = np.random.default_rng(1)
    layer = case.make(library)
    model = around(layer, case.shapes, library)
    model.set_weights([rng.uniform(0.2, 1, w.shape) * sign(w, rng) for w in model.weights])
    if isinstance(layer, keras.layers.Normalization):
        layer.finalize_state()  # or it would ignore the new weights
    x = unwrap(case.arrays())
    y = rng.normal(size=(5, *model.output_shape[1:])).astype("float32")
    model.compile(library.optimizers.SGD(0.1), "mse")
    history = model.fit(x, y, epochs=3, shuffle=False, verbose=0)
    return [history.history["loss"], *model.get_weights(), model.predict(x, verbose=0)]


def sign(weight, rng):
    return 1 if "variance" in weight.name else rng.choice([-1, 1], weight.shape)


def assert_same(ours, theirs, tolerance=2e-5):
    for own, other in zip(ours, theirs, strict=True):
        assert np.shape(own) == np.shape(other)
        assert_allclose(own, other, rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("case", DETERMINISTIC, ids=str)
def test_layer_trains_and_predicts_as_in_keras(case):
    assert_same(train(pynet, case), train(keras, case))


@pytest.mark.parametrize("case", STOCHASTIC, ids=str)
def test_random_layer_has_the_mean_and_spread_of_keras(case):
    x = np.repeat(case.arrays(1)[0], 4000, axis=0)
    results = []
    for library in pynet, keras:
        library.utils.set_random_seed(0)
        layer = case.make(library)
        assert_allclose(layer(x, training=False), x)
        y = np.asarray(layer(x, training=True))
        results.append([y.mean(0), y.std(0)])
    assert_allclose(*results, atol=0.12)


@pytest.mark.parametrize("case", STOCHASTIC, ids=str)
def test_a_direct_call_with_no_mode_is_random_where_it_is_in_keras(case):
    (x,) = case.arrays()

    def changes(library):
        library.utils.set_random_seed(0)
        model = library.Sequential([library.Input(x.shape[1:]), layer := case.make(library)])
        return [not np.allclose(y, x) for y in (layer(x), model(x), model.predict(x, verbose=0))]

    assert changes(pynet) == changes(keras)


@pytest.mark.parametrize("axis", [-1, None, (1, 3)])
def test_adapt_finds_the_statistics_of_keras(axis):
    (x,) = case("Normalization", (4, 5, 3)).arrays(37)
    ours, theirs = (library.layers.Normalization(axis) for library in (pynet, keras))
    for layer in ours, theirs:
        layer.adapt(3 * x + 10)
    assert_same([*ours.get_weights()[:2], ours(x)], [*theirs.get_weights()[:2], theirs(x)])


def test_twenty_steps_of_a_convolutional_network_match_keras():
    rng = np.random.default_rng(0)
    x, y = rng.random((320, 17, 19, 3), "float32"), rng.integers(10, size=320)

    def convnet(library):
        layers = library.layers
        model = library.Sequential(
            [
                library.Input((17, 19, 3)),
                layers.Conv2D(13, 3, activation="relu"),
                layers.MaxPooling2D(),
                layers.Conv2D(21, 3, padding="same", activation="relu"),
                layers.MaxPooling2D(),
                layers.Flatten(),
                layers.Dense(10, activation="softmax"),
            ]
        )
        model.compile(library.optimizers.SGD(0.02, 0.9), "sparse_categorical_crossentropy")
        return model

    pynet.utils.set_random_seed(0)
    ours, theirs = convnet(pynet), convnet(keras)
    start = ours.get_weights()
    theirs.set_weights(start)
    for model in ours, theirs:
        model.fit(x, y, batch_size=16, shuffle=False, verbose=0)
    assert int(ours.optimizer.iterations) == 20
    for first, own, other in zip(start, ours.get_weights(), theirs.get_weights(), strict=True):
        assert np.abs(own - first).max() > 5e-3
        assert np.abs(own - other).max() < 1e-4
