"""Attention layers: padding, dropout, free lengths, and what they refuse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import graph, layers, ops
from pynet.ir.tensor import in_order
from pynet.ops.attention import Attention
from pynet.ops.masks import mask_of
from pynet.ops.shaping import Transpose
from pynet.utils import pad_sequences
from tests.interop.common import randomize
from tests.layers.cases import apply, case
from tests.transformers import TRANSFORMERS, parts

pytestmark = pytest.mark.usefixtures("device")

PAIR = [(4, 3), (6, 3)]
HEADS, DOT = case("MultiHeadAttention", PAIR, 2, 3), case("Attention", PAIR)
KINDS = [HEADS, case("GroupedQueryAttention", PAIR, 2, 4, 2), DOT, case("AdditiveAttention", PAIR)]


def test_training_is_the_same_with_any_padding_on_either_side(rng):
    def tagger():
        pynet.utils.set_random_seed(0)
        words = pynet.Input((None,), dtype="int32")
        x = parts(pynet)["Block"]()(layers.Embedding(9, 6, mask_zero=True)(words))
        y = layers.GroupQueryAttention(2, 2, 1, sliding_window=2, activity_regularizer="l2")
        x = layers.GroupNormalization(2)(x + y(x, x, use_causal_mask=True))
        x = layers.AdditiveAttention()([layers.Attention()([x, x]), layers.RMSNormalization()(x)])
        model = pynet.Model(words, layers.EinsumDense("abc,cd->abd", (None, 3), "softmax")(x))
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model

    words, results = [rng.integers(1, 9, length) for length in (1, 6, 3, 4)], []
    for length, side, void in (6, "post", 0), (9, "pre", 2):
        tags = pad_sequences([x % 3 for x in words], length, padding=side, value=void)
        x, model = pad_sequences(words, length, padding=side), tagger()
        losses = [model.train_on_batch(x, tags) for _ in range(2)]
        results.append(np.concatenate([losses, *map(np.ravel, model.get_weights())]))
    assert_allclose(*results, 1e-4, 1e-6)


@pytest.mark.parametrize("one", KINDS, ids=str)
def test_a_query_with_nothing_to_attend_to_gives_0_and_finite_gradients(one):
    inputs, (query, value) = [graph.placeholder((None, *shape)) for shape in PAIR], one.arrays()
    y = apply(one.make(pynet), [layers.Masking()(x) for x in inputs])
    value[0] = query[1, 2] = 0
    y, *gradients = graph.function(inputs, [y, *graph.grad(ops.sum(ops.exp(y)), inputs)])(
        query, value
    )
    is_idle = np.zeros((5, 4), bool)
    is_idle[0] = is_idle[1, 2] = True
    assert_array_equal(~y.any(-1), is_idle)
    assert all(np.isfinite(x).all() and x.any() for x in gradients)


def test_masks_come_with_arrays_and_with_inputs_of_higher_rank(rng):
    x = rng.normal(size=(2, 3, 4, 5)).astype("float32")
    padded = layers.Masking()(np.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)]))
    for axes in None, 1, 2:
        layer = layers.MultiHeadAttention(2, 3, attention_axes=axes)
        assert_allclose(layer(padded, padded)[:, 1:, :4], layer(x, x), atol=1e-6)


def test_a_query_mask_by_hand_closes_outputs_and_scores():
    layer, is_real = HEADS.make(pynet), np.tri(5, 4, dtype=bool)
    y, scores = layer(*HEADS.arrays(), query_mask=is_real, return_attention_scores=True)
    assert_array_equal(y.any(-1), is_real)
    assert_allclose(scores.sum(-1), np.stack([is_real] * 2, 1), atol=1e-6)
    assert_allclose(layers.GlobalAveragePooling1D()(y)[0], y[0, 0])


def test_the_output_and_the_scores_have_the_mask_of_the_query():
    query, value = pynet.Input((2, 3)), pynet.Input((2, 3))
    layer, masked = HEADS.make(pynet), layers.Masking()(query)
    y, scores = layer(masked, value, return_attention_scores=True)
    masks = graph.function([query], [mask_of(y), mask_of(scores)])(np.eye(2, 3, -1)[None])
    assert [mask.ravel().tolist() for mask in masks] == [[False, True]] * 2
    assert mask_of(layer(value, masked)) is None


def in_heads(x):
    return ops.reshape(x, (*ops.shape(x)[:2], 2, 2))


def by_operation(x, **settings):
    return ops.reshape(ops.dot_product_attention(*[in_heads(x)] * 3, **settings), ops.shape(x))


def weighted(x, weights_of):
    return weights_of(x @ ops.swapaxes(x, 1, 2), x._keras_mask[:, None, :]) @ x


class SelfAttention(layers.MultiHeadAttention):
    def build(self, shape):
        super().build(shape, shape)

    def call(self, x):
        return super().call(x, x)


BY_HAND = {
    "operation": by_operation,
    "causal": lambda x: by_operation(x, is_causal=True),
    "capped": lambda x: by_operation(x, attn_logits_soft_cap=0.01),
    "given its mask": lambda x: by_operation(x, mask=x._keras_mask[:, None, None]),
    "layer": lambda x: weighted(x, lambda s, keys: layers.Softmax()(s, mask=keys)),
    "causal layer": lambda x: weighted(
        x, lambda s, _: layers.Softmax()(s, mask=ops.tri(ops.shape(x)[1]))
    ),
    "where": lambda x: weighted(x, lambda s, keys: ops.softmax(ops.where(keys, s, -1e9))),
    "sum": lambda x: weighted(
        x, lambda s, keys: ops.softmax(s - 1e9 * (1 - ops.cast(keys, "float32")))
    ),
    "scores": lambda x: layers.Attention()([x, x], return_attention_scores=True)[1] @ x,
    "scores of a head": lambda x: (
        HEADS.make(pynet)(x, x, return_attention_scores=True)[1][:, 0] @ x
    ),
    "subclass": lambda x: SelfAttention(2, 3)(x),
}


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("name", BY_HAND)
def test_attention_by_hand_keeps_the_mask_of_its_queries(name, is_free):
    results = []
    for words in [[3, 1, 2]], [[0, 3, 1, 2]], [[0, 3, 1, 2, 0, 0]]:
        pynet.utils.set_random_seed(0)
        inputs = pynet.Input((None if is_free else len(words[0]),), dtype="int32")
        y = BY_HAND[name](layers.Embedding(4, 4, "glorot_normal", mask_zero=True)(inputs))
        model = pynet.Model(inputs, layers.GlobalAveragePooling1D()(y))
        results.append(model.predict(np.array(words)))
    assert_allclose(results[1:], results[:1] * 2, atol=1e-6)


@pytest.mark.parametrize("shape", [(3,), (3, 3), (1, 3, 3), (3, 1, 1, 3)])
def test_a_mask_for_softmax_broadcasts_and_marks_no_padding(shape, rng):
    scores, is_open = rng.normal(size=(3, 3, 3, 3)).astype("float32"), rng.random(shape) < 0.5
    is_open[..., 0], is_open[..., 1] = True, False
    inputs = pynet.Input((3, 3, 3))
    shares = layers.Softmax()(inputs, mask=is_open)
    powers = np.exp(scores) * is_open
    expected = powers / powers.sum(-1, keepdims=True)
    assert_allclose(pynet.Model(inputs, shares).predict(scores), expected, 1e-5)
    assert mask_of(shares) is None


def test_softmax_may_first_see_one_token():
    assert layers.Softmax()(np.zeros((1, 2, 1, 1))).tolist() == [[[[1]], [[1]]]]


@pytest.mark.parametrize("one", KINDS[:3], ids=str)
def test_padding_and_the_causal_mask_make_nothing_as_large_as_the_scores(one):
    x = layers.Masking()(pynet.Input((99, 3)))
    nodes = in_order([apply(one.make(pynet), [x, x], use_causal_mask=True)])
    assert sum(isinstance(node.op, Attention) for node in nodes) == 1
    assert not any(node.shape.count(99) > 1 or isinstance(node.op, Transpose) for node in nodes)


@pytest.mark.parametrize("one", KINDS, ids=str)
def test_dropout_keeps_the_mean_and_follows_its_seed(one):
    inputs = [np.repeat(x, 4000, 0) for x in one.arrays(1)]
    first, twin = (one._replace(kwargs={"dropout": 0.3, "seed": 1}).make(pynet) for _ in "ab")
    exact = apply(first, inputs)[0]
    assert_array_equal(apply(randomize(twin), inputs), apply(twin, inputs))
    twin.set_weights(first.get_weights())
    noisy = apply(first, inputs, training=True)
    assert noisy.std(0).min() > 0.02
    assert_allclose(noisy.mean(0), exact, atol=0.04)
    assert_array_equal(apply(twin, inputs, training=True), noisy)
    assert not np.allclose(apply(first, inputs, training=True), noisy)


def test_one_row_of_learned_queries_serves_every_row():
    layer, (query, value) = layers.MultiHeadAttention(2, 3, dropout=0.5), HEADS.arrays()
    x, constant = pynet.Input((None, 3)), graph.constant(query[:1])
    model = pynet.Model(x, layers.Lambda(lambda x: layer(constant, x))(x))
    assert_allclose(model(value), layer(np.repeat(query[:1], 5, 0), value), atol=1e-6)
    assert model(value, training=True).shape == (5, 4, 3)


@pytest.mark.parametrize("build", TRANSFORMERS)
def test_a_transformer_trains_on_from_its_file(build, tmp_path):
    (model, own), x = build(pynet), TRANSFORMERS[build]
    model.compile("adam", "mse")
    y = np.ones_like(model.predict(x))
    first = model.train_on_batch(x, y)
    model.save(path := tmp_path / "model.pynet")
    loaded = pynet.models.load_model(path, own)
    assert loaded.train_on_batch(x, y) == model.train_on_batch(x, y) < first


@pytest.mark.parametrize("one", [HEADS, DOT], ids=str)
def test_a_block_is_traced_again_only_if_its_arguments_change(one, monkeypatch):
    layer, settings, (x, _) = one.make(pynet), {"use_causal_mask": False}, one.arrays()
    model = pynet.Sequential([layers.Lambda(lambda x: apply(layer, [x, x], **settings))])
    first = model.predict(x)
    with monkeypatch.context() as patch:
        patch.setattr("pynet.layers.attention.attend", None)
        assert_array_equal(model.predict(x), first)
    settings["use_causal_mask"] = True
    assert not np.allclose(model.predict(x), first)


def test_a_layer_that_is_frozen_before_it_is_built_stays_so():
    layer = layers.MultiHeadAttention(2, 3, trainable=False)
    layer(*HEADS.arrays())
    assert (len(layer.weights), layer.trainable_weights) == (8, [])
    with pytest.raises(AttributeError, match="cannot be changed"):
        layer.kernel_regularizer = pynet.regularizers.L2()


X, Y = np.ones((2, 4, 3)), np.ones((2, 6, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HEADS.make(pynet)(X), "pass x twice"),
        (lambda: HEADS.make(pynet)([X, X], X), "one input"),
        (lambda: HEADS.make(pynet)(X, X, mask=X[..., 0]), "value_mask"),
        (lambda: HEADS.make(pynet)(X, X, Y), "differ in their steps"),
        (lambda: HEADS.make(pynet)(X, X[0]), "as many axes"),
        (lambda: HEADS.make(pynet)(X, Y, key_mask=X[..., 0]), "doesn't suit"),
        (lambda: HEADS.make(pynet)(X, Y, attention_mask=np.ones((2, 6, 4))), "doesn't broadcast"),
        (lambda: layers.MultiHeadAttention(2, 3, attention_axes=0)(X, X), "attention_axes"),
        (lambda: HEADS.make(pynet)(X[0], X[0]), "rows, steps, features"),
        (lambda: type("Own", (layers.Attention,), {"_apply_scores": 0}), "only Keras would call"),
        (lambda: layers.Softmax(1)(X[..., :1], mask=X[..., 0]), "broadcast"),
        (lambda: layers.GroupQueryAttention(2, 3, 2), "must divide"),
        (lambda: layers.Attention()(X), r"\[query, value\]"),
        (lambda: layers.Attention()([X[0], X[0]]), "rows, steps, features"),
        (lambda: layers.AdditiveAttention()([X, X[..., :1]]), "as many features"),
        (lambda: layers.GroupNormalization(2)(X), "3 channels"),
        (lambda: layers.EinsumDense("abc,cd", 2), "equation must be"),
        (lambda: layers.EinsumDense("abc,cd->abd", (5, 2))(X), "output_shape"),
        (lambda: layers.EinsumDense("abc,cd->abd", (4, None))(X), "size of 'd'"),
        (lambda: layers.EinsumDense("abc,cd->abd", (4, 2), bias_axes="c")(X), "bias_axes"),
        (lambda: ops.einsum("...a->a", X), "needs an ellipsis"),
        (lambda: ops.einsum("...a...", X), "one ellipsis"),
        (lambda: ops.image.extract_patches(X, 3), "doesn't fit"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
