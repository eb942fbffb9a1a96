"""Padding changes no result: each layer honours a mask, passes it on, or refuses it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers, ops
from pynet.utils import pad_sequences
from tests.layers.cases import DETERMINISTIC, SEQUENCE
from tests.layers.test_recurrent import adder

pytestmark = pytest.mark.usefixtures("device")


def padded(x, before, after, value=0):
    return np.pad(x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)], constant_values=value)


@pytest.mark.parametrize(
    "case", [x for x in DETERMINISTIC if list(x.shapes) == [SEQUENCE]], ids=str
)
def test_each_layer_on_sequences_ignores_padding_or_refuses_it(case, rng):
    x, tail = rng.normal(size=(2, *SEQUENCE)).astype("float32"), layers.GRU(3)
    layer = case.make(pynet)

    def result(x, *first):
        inputs = y = pynet.Input(x.shape[1:])
        for one in [*first, layer]:
            y = one(y)
        return pynet.Model(inputs, tail(y) if y.ndim == 3 else y).predict(x)

    try:
        results = [result(padded(x, *sides), layers.Masking()) for sides in [(3, 0), (1, 2)]]
    except ValueError as error:
        assert "gets a mask" in str(error)
        assert case.name not in ("LSTM", "GRU", "Dense", "Bidirectional", "GlobalMaxPooling1D")
    else:
        assert_allclose(results, [result(x)] * 2, atol=1e-5)


def tagger():
    pynet.utils.set_random_seed(0)
    words = pynet.Input((None,), dtype="int32")
    x = layers.Embedding(9, 4, mask_zero=True)(words)
    x = layers.Conv1D(4, 3, padding="same", activity_regularizer="l2")(x)
    x = layers.BatchNormalization()(x)
    y = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)
    y = layers.TimeDistributed(layers.Dense(4))(layers.LayerNormalization()(x + y))
    shares = layers.Softmax(axis=1)(layers.Dense(1)(y))
    summary = layers.Concatenate()(
        [layers.GlobalAveragePooling1D()(y * shares), layers.GRU(2, go_backwards=True)(y)]
    )
    model = pynet.Model(words, [layers.Dense(3, "softmax")(y), layers.Dense(1)(summary)])
    metrics = [["accuracy", lambda y, p: p[..., 0]], ["mae"]]
    model.compile("sgd", ["sparse_categorical_crossentropy", "mse"], metrics=metrics)
    return model


def test_training_is_the_same_with_any_padding_on_either_side(rng):
    words = [rng.integers(1, 9, length) for length in (1, 6, 3, 4)]
    results = []
    for length, side, void in (6, "post", 0), (6, "pre", 2), (13, "post", 1), (9, "pre", 0):
        tags = pad_sequences([x % 3 for x in words], length, padding=side, value=void)
        x, model = pad_sequences(words, length, padding=side), tagger()
        logs = [model.train_on_batch(x, [tags, np.arange(4.0)]) for _ in range(2)]
        results.append(np.concatenate([*logs, *map(np.ravel, model.get_weights())]))
    assert_allclose(results[1:], results[:1] * 3, 1e-4, 1e-6)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_losses_and_metrics_are_means_over_real_steps(batch_size):
    model = pynet.Sequential([layers.Masking(), adder(return_sequences=True)])
    model.compile(pynet.optimizers.SGD(0.0), "mse", metrics=["mse"])
    x, y = np.array([[1, 0, 0], [1, 1, 1]])[..., None], np.array([[0, 9, 9], [0, 0, 0]])[..., None]
    assert model.evaluate(x, y, batch_size, verbose=0) == [3.75, 3.75]
    assert model.fit(x, y, batch_size, verbose=0).history == {"loss": [3.75], "mse": [3.75]}


def test_pooling_leaves_out_the_padding():
    embedding = layers.Embedding(3, 1, mask_zero=True, weights=[np.array([[9], [-2], [-1]])])
    x = embedding(np.array([[1, 2, 0], [0, 0, 0]]))
    assert_array_equal(layers.GlobalMaxPooling1D()(x), [[-1], [0]])
    assert_array_equal(layers.GlobalAveragePooling1D()(x), [[-1.5], [0]])


def test_nan_can_be_the_padding():
    model = pynet.Sequential([layers.Masking(np.nan), adder()])
    model.compile(pynet.optimizers.SGD(0.5), "mae")
    x = padded(np.ones((1, 2, 1)), 1, 2, np.nan)
    assert model.train_on_batch(x, np.zeros(1)) == 2
    assert [w.item() for w in model.get_weights()] == [0, 0.5]


class Total(layers.Layer):
    def call(self, x):
        return ops.sum(x, 1)


class MaskedTotal(layers.Layer):
    def call(self, x, mask=None):
        return ops.sum(x * ops.cast(mask, x.dtype)[..., None], 1)


class EveryOther(layers.Layer):
    def call(self, x):
        return x[:, ::2]

    def compute_mask(self, inputs, mask=None):
        return mask[:, ::2]


def test_own_layers():
    def run(*last):
        stack = [layers.Masking(), layers.Lambda(lambda x: x + 1), *last]
        return pynet.Sequential(stack).predict(np.array([[[1], [2], [0], [0], [4]]])).item()

    assert run(MaskedTotal()) == run(adder()) == 10
    assert run(EveryOther(), adder()) == 7
    with pytest.raises(ValueError, match=r"gets a mask.*`mask=None`"):
        run(Total())
