import numpy as np
import pytest

import pynet
from pynet import layers
from tests.training.common import normal, regression


def two_layers(**first):
    return [layers.Dense(4, "relu", **first), layers.Dense(2)]


def by_hand(model, x):
    w1, b1, w2, b2 = model.get_weights()
    return np.maximum(x @ w1 + b1, 0) @ w2 + b2


def built_later():
    model = pynet.Sequential(two_layers())
    model.build((None, 3))
    return model


WAYS_TO_BUILD = {
    "input": lambda: pynet.Sequential([pynet.Input((3,)), *two_layers()]),
    "input_layer": lambda: pynet.Sequential([layers.InputLayer((3,)), *two_layers()]),
    "input_shape": lambda: pynet.Sequential(two_layers(input_shape=(3,))),
    "nested": lambda: pynet.Sequential([pynet.Sequential(two_layers(input_dim=3))]),
    "build": built_later,
}


@pytest.mark.parametrize("make", WAYS_TO_BUILD.values(), ids=WAYS_TO_BUILD)
def test_a_known_input_builds_the_model(make):
    model, x = make(), normal(5, 3)
    assert (model.input_shape, model.output_shape) == ((None, 3), (None, 2))
    assert model.count_params() == 26
    np.testing.assert_allclose(model.predict(x), by_hand(model, x), atol=1e-6)
    clone = pynet.models.clone_model(model)
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(clone.predict(x), model.predict(x))


def test_the_first_data_builds_a_model_without_an_input():
    model, (x, y) = pynet.Sequential([layers.Dense(1, name="only")]), regression()
    model.compile(pynet.optimizers.SGD(0.2), "mse")
    assert not model.built
    assert model.fit(x, y, epochs=40, verbose=0).history["loss"][-1] < 1e-4
    assert model.predict(normal(2, 7, 3)).shape == (2, 7, 1)
    with pytest.raises(ValueError, match=r'"only".*\(None, 5\)'):
        model.predict(normal(2, 5))


def test_add_and_pop_change_what_is_predicted():
    model, x = WAYS_TO_BUILD["input"](), normal(1, 3)
    before = [model.predict(x) for _ in range(3)][-1]
    model.add(layers.Rescaling(2.0))
    np.testing.assert_allclose(model.predict(x), 2 * before, rtol=1e-6)
    model.pop()
    np.testing.assert_array_equal(model.predict(x), before)


def test_a_layer_that_does_not_fit_is_not_added():
    model = WAYS_TO_BUILD["input"]()
    with pytest.raises(ValueError, match="conv"):
        model.add(layers.Conv2D(1, 3))
    assert len(model.layers) == 2
    assert model.predict(normal(1, 3)).shape == (1, 2)


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        (lambda: [layers.Dense], TypeError, "takes layers"),
        (lambda: [layers.Dense(1), pynet.Input((1,))], ValueError, "come first"),
        (lambda: [layers.Dense(1, name="a"), layers.Dense(1, name="a")], ValueError, "distinct"),
    ],
)
def test_bad_stacks_are_refused(parts, error, message):
    with pytest.raises(error, match=message):
        pynet.Sequential(parts())


@pytest.mark.parametrize("declared", [True, False])
def test_float64_keeps_its_precision(declared):
    first = [pynet.Input((3,), dtype="float64")] if declared else []
    model = pynet.Sequential([*first, layers.Dense(1, dtype="float64")])
    x = np.random.default_rng(0).normal(size=(20, 3))
    y = x @ [[1 / 3], [1 / 7], [-1]]
    model.compile(pynet.optimizers.SGD(0.3), "mse")
    model.fit(x, y, epochs=300, verbose=0)
    np.testing.assert_allclose(model.predict(x), y, atol=1e-13, rtol=0, strict=True)
    np.testing.assert_allclose(model(x), y, atol=1e-13, rtol=0, strict=True)


def test_images_of_unknown_size():
    parts = [layers.Conv2D(2, 3), layers.GlobalAveragePooling2D(), layers.Dense(1)]
    model = pynet.Sequential([pynet.Input((None, None, 1)), *parts])
    model.compile("sgd", "mse")
    batches = [(normal(4, size, size + 1, 1), normal(4)) for size in (5, 9, 5)]
    losses = [np.mean((model.predict(x)[:, 0] - y) ** 2) for x, y in batches]
    assert model.evaluate(batches, verbose=0) == pytest.approx(np.mean(losses), rel=1e-5)
    history = model.fit(batches, epochs=10, verbose=0).history["loss"]
    assert history[-1] < history[0]


def test_a_layer_that_is_named_like_the_input_is_refused_and_leaves_no_trace():
    model = pynet.Sequential([pynet.Input((3,), name="a")])
    with pytest.raises(ValueError, match="already a 'a'"):
        model.add(layers.Dense(2, name="a"))
    model.add(layers.Dense(5))
    assert [weight.shape for weight in model.weights] == [(3, 5), (5,)]
