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


def luong(x):
    scores = layers.Dot((2, 2))([layers.Dense(4)(x), x])
    return layers.Dot((2, 1))([layers.Softmax()(scores), x])


def weighted_sum(x):
    shares = layers.Softmax(1)(layers.Dense(1)(x))
    return layers.Lambda(lambda y: ops.sum(y, 1))(layers.Multiply()([shares, x]))


class Running(layers.Layer):
    def call(self, x, mask=None):
        return ops.cumsum(ops.where(mask[..., None], x, 0), 1)


class Pooling(MaskedTotal):
    supports_masking = True


BETWEEN_LAYERS = {
    "einsum": lambda x: ops.einsum("btf,fg->btg", x, np.ones((4, 2), "float32")),
    "take": lambda x: ops.take(x, [0, 2], -1),
    "there and back": lambda x: ops.swapaxes(2 * ops.swapaxes(x, 1, 2), 1, 2),
    "stack": lambda x: ops.mean(ops.stack([x, x * x]), 0),
    "flip": lambda x: x[:, ::-1],
    "twice": lambda x: ops.concatenate([x, -x], 1),
    "heads": lambda x: ops.max(ops.reshape(x, (*ops.shape(x)[:2], 2, 2)), 2),
    "pairs": lambda x: ops.sum(
        x[:, None] * x[:, :, None] * ops.cast(x._keras_mask, "float32")[:, None, :, None], 2
    ),
    "luong": luong,
    "weighted sum": weighted_sum,
    "own layer with steps": lambda x: Running()(x),
    "own layer without": lambda x: layers.Softmax()(Pooling()(x)),
    "by hand": lambda x: ops.sum(x * ops.cast(x._keras_mask, "float32")[..., None], 1),
}


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("name", BETWEEN_LAYERS)
def test_a_mask_follows_its_steps_through_operations(name, is_free):
    results = []
    for words in [[3, 1, 2]], [[0, 3, 1, 2]], [[0, 3, 1, 2, 0, 0]]:  # once as many as features
        pynet.utils.set_random_seed(0)
        inputs = pynet.Input((None if is_free else len(words[0]),), dtype="int32")
        y = BETWEEN_LAYERS[name](layers.Embedding(4, 4, mask_zero=True)(inputs))
        model = pynet.Model(inputs, layers.GRU(2)(y) if y.ndim == 3 else y)
        results.append(model.predict(np.array(words)))
    assert_allclose(results[1:], results[:1] * 2, atol=1e-7)


class Averaging(pynet.Model):
    def __init__(self):
        super().__init__()
        self.embedding = layers.Embedding(4, 2, mask_zero=True)

    def call(self, words):
        return ops.mean(self.embedding(words), 1)


def test_a_model_or_loss_that_takes_padding_for_data_is_refused():
    words, inputs = np.array([[1, 0]]), pynet.Input((2,), dtype="int32")
    steps = layers.Embedding(4, 2, mask_zero=True)(inputs)
    for model in Averaging(), pynet.Model(inputs, ops.sum(steps, 1)):
        with pytest.raises(ValueError, match="its sum combines steps"):
            model.predict(words)
    free = layers.Embedding(4, 2, mask_zero=True)(pynet.Input((None,)))
    assert all(y._keras_mask is None for y in [steps[:, 0], free[:, -1], free[:, :1]])
    assert pynet.Model(inputs, steps[:, 0]).predict(words).shape == (1, 2)

    def merged(y, p):
        return ops.mean(ops.square(y - p))

    model = pynet.Model(inputs, steps)
    for settings in {"loss": merged}, {"loss": "mse", "metrics": [merged]}:
        model.compile("sgd", **settings)
        with pytest.raises(ValueError, match='"merged" combines the steps'):
            model.evaluate(words, np.ones((1, 2, 2)), verbose=0)


@pytest.mark.parametrize("kind", ["frames", "words"])
def test_time_distributed_models_ignore_padded_steps(kind, rng):
    def loss(x):
        pynet.utils.set_random_seed(0)
        if kind == "frames":
            first, inner = [layers.Masking()], [layers.Conv2D(2, 2), layers.Flatten()]
        else:
            first, inner = [], [layers.Embedding(4, 2, mask_zero=True), layers.GRU(2)]
        each = [
            pynet.Sequential(inner),
            layers.Dense(2, bias_initializer="ones", activity_regularizer="l2"),
        ]
        model = pynet.Sequential([*first, *map(layers.TimeDistributed, each), layers.GRU(1)])
        model.compile("sgd", "mse")
        return model.evaluate(x, np.ones(2), verbose=0)

    x = rng.random((2, 3, 4, 4, 1)) if kind == "frames" else rng.integers(1, 4, (2, 3, 4))
    x[:, :, 0] = 0
    assert_allclose(loss(padded(x, 1, 2)), loss(x), 1e-6)
