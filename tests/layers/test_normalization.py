"""The statistics that normalization layers gather and use."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers

pytestmark = pytest.mark.usefixtures("device")

FEATURES = np.random.default_rng(0).normal([100, -3], [2, 0.1], (320, 2)).astype("float32")


def normalized(shape, **settings):
    layer = layers.BatchNormalization(**settings)
    model = pynet.Sequential([pynet.Input(shape), layer])
    model.compile("sgd", "mse")
    return model, layer


def test_a_new_layer_s_averages_are_right_after_ten_steps():
    model, layer = normalized((2,))
    model.fit(FEATURES, 0 * FEATURES, shuffle=False, verbose=0)
    batches, recency = FEATURES.reshape(10, 32, 2), 0.99 ** np.arange(10)[::-1]
    assert_allclose(layer.moving_mean, np.average(batches.mean(1), 0, recency), rtol=1e-5)
    assert_allclose(layer.moving_variance, np.average(batches.var(1), 0, recency), rtol=1e-4)


@pytest.mark.parametrize("trained_before", [False, True])
def test_pretrained_averages_move_at_the_pace_of_the_momentum(trained_before):
    model, layer = normalized((2,), momentum=0.9)
    if trained_before:
        model.train_on_batch(FEATURES, FEATURES)
    layer.set_weights([[1, 1], [0, 0], [50, 5], [4, 4]])
    model.train_on_batch(FEATURES, FEATURES)
    assert_allclose(layer.moving_mean, [45, 4.5] + 0.1 * FEATURES.mean(0), rtol=1e-5)


def test_a_last_batch_of_one_row_trains_but_leaves_the_averages_alone():
    model, layer = normalized((2,))
    history = model.fit(FEATURES[:33], 0 * FEATURES[:33], shuffle=False, verbose=0)
    assert history.history["loss"][0] < 2
    assert int(model.optimizer.iterations) == 2
    assert_allclose(layer.moving_mean, FEATURES[:32].mean(0), rtol=1e-5)
    assert_allclose(layer.moving_variance, FEATURES[:32].var(0), rtol=1e-4)


def test_one_image_has_statistics():
    model, layer = normalized((4, 5, 2))
    image = FEATURES[:20].reshape(1, 4, 5, 2)
    model.train_on_batch(image, image)
    assert_allclose(layer.moving_variance, FEATURES[:20].var(0), rtol=1e-4)


def test_a_frozen_layer_uses_and_keeps_its_averages():
    model, layer = normalized((2,))
    model.train_on_batch(FEATURES, FEATURES)
    layer.trainable, before = False, layer.get_weights()
    assert_array_equal(model(FEATURES + 1, training=True), model(FEATURES + 1))
    assert_array_equal(layer.get_weights(), before)


@pytest.mark.parametrize(
    ("kind", "axis"), [(layers.BatchNormalization, 0), (layers.LayerNormalization, 1)]
)
def test_a_large_mean_costs_no_precision(kind, axis):
    x = np.random.default_rng(0).normal(1e4, 1, (64, 64)).astype("float32")
    exact = x - x.mean(axis, float, keepdims=True)
    expected = exact / np.sqrt(exact.var(axis, keepdims=True) + 1e-3)
    assert_allclose(kind()(x, training=True), expected, atol=5e-3)  # float32 steps by 1e-3 here


@pytest.mark.parametrize(
    "data",
    [
        FEATURES,
        FEATURES.tolist(),
        pd.DataFrame(FEATURES, columns=["a", "b"]),
        iter([(FEATURES[:7], None), (FEATURES[7:], None)]),
    ],
    ids=["array", "list", "table", "batches"],
)
def test_adapt_standardizes_each_feature(data):
    layer = layers.Normalization()
    layer.adapt(data)
    exact = FEATURES.astype(float)
    assert_allclose(layer(FEATURES), (exact - exact.mean(0)) / exact.std(0), atol=1e-5)


def test_a_constant_feature_is_only_centred():
    layer = layers.Normalization()
    layer.adapt([[0, 1], [0, 3]])
    assert layer(np.array([[1, 3]])).tolist() == [[1, 1]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("value", [0.1, 1e9 + 0.1, -1e30])
def test_rounding_does_not_hide_a_constant_feature(value, dtype):
    rows = np.full((1001, 1), value)
    rows[5] = np.nextafter(value, 0)
    for data in rows, iter([rows[:7], rows[7:300], rows[300:]]):
        layer = layers.Normalization(dtype=dtype)
        layer.adapt(data)
        assert layer.variance.numpy().tolist() == [1]
        assert_allclose(layer.mean.numpy(), [value], rtol=np.finfo(dtype).eps)


def test_a_constant_feature_may_come_in_two_types_and_be_inverted():
    rows, layer = np.full((5, 1), 0.1), layers.Normalization(invert=True)
    layer.adapt(iter([rows, rows.astype("float32")]))
    assert_allclose(layer(np.array([[2.0]])), [[2.1]])


def test_a_feature_that_varies_little_or_only_between_batches_is_scaled():
    layer = layers.Normalization(dtype="float64")
    layer.adapt(iter([[[1e-6, 1e9, 0]], [[3e-6, 1e9 + 0.5, 8]]]))
    assert_allclose(layer.variance.numpy(), [1e-12, 0.0625, 16])


def test_a_variance_of_zero_from_elsewhere_keeps_its_meaning():
    assert_allclose(layers.Normalization(mean=0, variance=0)(np.ones((1, 1))), [[1e7]])


def test_adapt_names_the_column_of_a_missing_value():
    with pytest.raises(ValueError, match="mass"):
        layers.Normalization().adapt(pd.DataFrame({"size": [1, 2], "mass": [1, None]}))
