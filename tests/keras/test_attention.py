"""Attention under each kind of mask, and whole Transformers, beside Keras."""

import jax
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from tests.interop.common import randomize
from tests.keras.test_layers import assert_same
from tests.layers.cases import apply, case
from tests.transformers import WORDS, of_built_in_layers, text_classifier

RNG = np.random.default_rng(0)
PAIR, GRID = [(4, 3), (6, 3)], [(2, 4, 3), (2, 5, 3)]
HEADS, GROUPS = case("MultiHeadAttention", PAIR, 2, 3), case("GroupedQueryAttention", PAIR, 2, 4, 2)
CAUSAL = {"use_causal_mask": True}


def mask(*shape):
    return RNG.random((5, *shape)) < 0.6


CALLS = [
    (HEADS, CAUSAL | {"value_mask": mask(6), "key_mask": mask(6)}),
    (HEADS, CAUSAL | {"attention_mask": mask(2, 4, 6)}),
    (GROUPS, CAUSAL | {"query_mask": mask(4), "value_mask": mask(6)}),
    (GROUPS._replace(kwargs={"sliding_window": 3}), CAUSAL | {"attention_mask": mask(4, 6)}),
    (case("MultiHeadAttention", GRID, 2, 3), {"attention_mask": mask(2, 4, 1, 5)}),
    (case("MultiHeadAttention", GRID, 2, 3, attention_axes=-2), {"attention_mask": mask(2, 4, 5)}),
    (case("Attention", PAIR, True), CAUSAL | {"mask": [mask(4), mask(6)]}),
    (case("AdditiveAttention", PAIR, False), CAUSAL | {"mask": [mask(4), mask(6)]}),
]


@pytest.mark.parametrize(("one", "kwargs"), CALLS, ids=[f"{x}{[*y]}" for x, y in CALLS])
def test_outputs_and_scores_under_masks(one, kwargs):
    layer, other = one.make(pynet), one.make(keras)
    for library, each in (pynet, layer), (keras, other):
        apply(each, [library.Input(shape) for shape in one.shapes])
        randomize(each)
    with_scores = kwargs | {"return_attention_scores": True}
    theirs = jax.jit(lambda x: apply(other, x, **with_scores))(one.arrays())  # as one program
    assert_same(apply(layer, one.arrays(), **with_scores), theirs)
    assert_same(apply(layer, one.arrays(), **kwargs), theirs[0])


def test_projections_start_with_the_spread_of_keras():
    def deviations(library):
        library.utils.set_random_seed(0)
        layer = library.layers.MultiHeadAttention(8, 16, use_bias=False)
        layer.build((None, 5, 64), (None, 5, 64))
        return [weight.std() for weight in layer.get_weights()]

    assert_allclose(deviations(pynet), deviations(keras), rtol=0.03)


@pytest.mark.parametrize("build", [text_classifier, of_built_in_layers])
def test_a_transformer_trains_as_in_keras_and_its_files_go_both_ways(build, tmp_path):
    results = []
    for library in pynet, keras:
        model = randomize(build(library)[0])
        model.compile(library.optimizers.SGD(0.02), "mse")
        loss = model.train_on_batch(WORDS, np.ones((3, model.output_shape[1]), "float32"))
        results.append([loss, *model.get_weights()])
        model.save(tmp_path / f"{library.__name__}.keras")
        model.save_weights(tmp_path / f"{library.__name__}.weights.h5")
    assert_same(*results)
    predictions = []
    for source, target in ("pynet", keras), ("keras", pynet):
        loaded = target.models.load_model(tmp_path / f"{source}.keras", build(target)[1], False)
        predictions.append(loaded.predict_on_batch(WORDS))
        randomize(loaded).load_weights(tmp_path / f"{source}.weights.h5")
        assert_same(loaded.get_weights(), model.get_weights())
    assert_same(*predictions, 1e-4)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((2, 7, 6, 3), (3,)),
        ((3, 7, 6), ((2, 3), 1, 2, "same", "channels_first")),
        ((2, 4, 5, 6, 2), ((2, 3, 2), (2, 1, 3), 1, "same")),
    ],
)
def test_extract_patches(shape, arguments, rng):
    x = rng.normal(size=shape).astype("float32")
    assert_same(*([k.ops.image.extract_patches(x, *arguments)] for k in (pynet, keras)))


@pytest.mark.parametrize(
    "make",
    [
        lambda layers, x: layers.GroupNormalization(1, name="last")(x),
        lambda layers, x: layers.MultiHeadAttention(1, 2, name="last")(x, value=x + 1),
        lambda layers, x: layers.GlobalAveragePooling1D(name="last")(
            layers.Add()([x, layers.MultiHeadAttention(1, 2)(x, x)])
        ),
        lambda layers, x: layers.Attention(name="last")([x, layers.RMSNormalization()(x)]),
    ],
)
def test_saving_warns_where_keras_would_attend_to_padding(make, tmp_path):
    words = pynet.Input((None,), dtype="int32")
    x = pynet.layers.Embedding(3, 2, mask_zero=True)(words)
    with pytest.warns(UserWarning, match=r"padding in the layers \['last'\]"):
        pynet.Model(words, make(pynet.layers, x)).save(tmp_path / "model.keras")
