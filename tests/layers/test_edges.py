"""Padding, ties, bad settings, and the unusual programs that must still be accepted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers

pytestmark = pytest.mark.usefixtures("device")

ONES = {"padding": "same", "kernel_initializer": "ones"}


@pytest.mark.parametrize(
    ("layer", "x", "expected"),
    [
        (layers.Conv1D(1, 2, **ONES), [1, 2, 3, 4], [3, 5, 7, 4]),
        (layers.Conv1D(1, 3, 2, **ONES), [1, 2, 3, 4], [6, 7]),
        (layers.Conv1D(1, 2, 1, "causal", kernel_initializer="ones"), [1, 2, 3, 4], [1, 3, 5, 7]),
        (layers.MaxPooling1D(2, 1, "same"), [-1, -2, -3, -4], [-1, -2, -3, -4]),
        (layers.AveragePooling1D(3, 1, "same"), [1, 2, 3, 4], [1.5, 2, 3, 3.5]),
        (layers.ReLU(), [np.nan, -2, 3], [np.nan, 0, 3]),
        (layers.MaxPooling1D(), [np.nan, 1, 1, np.nan], [np.nan, np.nan]),
    ],
)
def test_the_ends_of_a_sequence(layer, x, expected):
    assert_allclose(layer(np.reshape(x, (1, -1, 1))).ravel(), expected)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [(layers.MaxPooling2D(), [1, 0, 0, 0]), (layers.GlobalMaxPooling2D(), [0.25] * 4)],
)
def test_the_gradient_at_a_tie(layer, expected):
    model = pynet.Sequential([pynet.Input((2, 2, 1)), layer])
    assert_array_equal(model.jacobian(np.ones((1, 2, 2, 1))).ravel(), expected)


def test_flatten_moves_the_channels_last():
    assert_array_equal(layers.Flatten("channels_first")([[[[1, 2]], [[3, 4]]]]), [[1, 3, 2, 4]])


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("Dense", (0,), {}, "units .* not 0"),
        ("Dense", (2.5,), {}, "units .* not 2.5"),
        ("Dense", (2, "rleu"), {}, "unknown activation 'rleu'.*relu"),
        ("Dense", (2,), {"unit": 3}, "Dense got an unexpected argument 'unit'"),
        ("Dense", (2,), {"lora_rank": 3}, "Dense: lora_rank=3 is not supported"),
        ("Dense", (2,), {"dtype": "int32"}, "dtype .* not 'int32'"),
        ("Conv2D", (2, (3, 3, 3)), {}, r"kernel_size .* not \(3, 3, 3\)"),
        ("Conv2D", (2, 3, 1, "causal"), {}, "padding .* not 'causal'"),
        ("Conv2D", (5, 3), {"groups": 2}, "5 filters .* 2 groups"),
        ("Conv2DTranspose", (2, 3, 2), {"output_padding": 2}, "output_padding 2 .* strides"),
        ("Dropout", (1.0,), {}, r"rate .* \[0, 1\), not 1.0"),
        ("BatchNormalization", (), {"renorm": True}, "renorm=True is not supported"),
        ("Permute", ((0, 1),), {}, r"dims .* not \(0, 1\)"),
        ("ZeroPadding2D", (-1,), {}, "padding .* not -1"),
        ("UpSampling2D", (2, None, "bicubic"), {}, "interpolation .* not 'bicubic'"),
        ("Input", ((3,),), {"sparse": True}, "sparse=True is not supported"),
    ],
)
def test_a_bad_setting_is_named_with_its_value(name, args, kwargs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(layers, name)(*args, **kwargs)


@pytest.mark.parametrize(
    ("layer", "shapes", "message"),
    [
        (layers.Dense(1, "softmax"), [(3,)], "sigmoid"),
        (layers.Conv2D(1, 1, activation="softmax"), [(3, 3, 2)], "sigmoid"),
        (layers.Activation("softmax"), [(1,)], "sigmoid"),
        (layers.Softmax(), [(1,)], "sigmoid"),
        (layers.Dense(2), [(None,)], "axis -1 must be known"),
        (layers.Dense(2), [(3,), (3,)], "one input"),
        (layers.Conv2D(2, 3), [(8, 8)], "4 axes"),
        (layers.Conv2D(2, 5), [(4, 8, 1)], "5×5 doesn't fit .* 4×8"),
        (layers.Conv3D(2, 3), [(2, 8, 7, 1)], "3×3×3 doesn't fit .* 2×8×7"),
        (layers.MaxPooling3D(), [(4, 1, 7, 1)], "2×2×2 doesn't fit .* 4×1×7"),
        (layers.MaxPooling1D(), [(8, 8, 1)], "3 axes"),
        (layers.Reshape((5, 2)), [(3, 4)], "12 elements"),
        (layers.Cropping1D(2), [(4, 1)], "leaves nothing"),
        (layers.Add(), [(3,), (4,)], "3.*4"),
        (layers.Subtract(), [(3,)] * 3, "list of 2"),
        (layers.Dot(1), [(3,), (4,)], "differ"),
    ],
)
def test_an_unsuitable_input_is_named_with_its_layer(layer, shapes, message):
    inputs = [pynet.Input(shape) for shape in shapes]
    with pytest.raises(ValueError, match=rf'layer "{layer.name}", given shapes? .*{message}'):
        layer(inputs if len(inputs) > 1 else inputs[0])


@pytest.mark.parametrize(
    "layer",
    [
        layers.Dense(2),
        layers.Conv1D(2, 1),
        layers.DepthwiseConv1D(1),
        layers.BatchNormalization(),
        layers.LayerNormalization(),
        layers.Normalization(),
    ],
    ids=lambda layer: type(layer).__name__,
)
@pytest.mark.parametrize("channels", [1, 6])
def test_a_built_layer_refuses_other_channels(layer, channels):
    layer(pynet.Input((4, 3)))
    with pytest.raises(ValueError, match=f"{layer.name}.*built for .*3"):
        layer(pynet.Input((4, channels)))


@pytest.mark.parametrize("index", [5, -1, 1.5])
def test_an_embedding_refuses_a_bad_index(index):
    with pytest.raises(ValueError, match=rf"words.*{index} .* 0\.\.4"):
        layers.Embedding(5, 2, name="words")(np.array([[0, index]]))


def test_softmax_over_time_accepts_a_sequence_of_one_step():
    model = pynet.Sequential([pynet.Input((None, 2)), layers.Dense(1), layers.Softmax(axis=1)])
    assert_array_equal(model.predict(np.ones((3, 1, 2))), np.ones((3, 1, 1)))


def test_an_embedding_starts_from_given_weights():
    table = np.arange(6.0).reshape(3, 2)
    assert_array_equal(layers.Embedding(3, 2, weights=[table])([[2, 0]]), table[None, [2, 0]])


def test_a_second_build_adds_no_weights():
    layer = layers.Dense(2)
    layer.build((None, 3))
    with pytest.raises(ValueError, match="already built"):
        layer.build((None, 3))
    assert len(layer.weights) == 2


@pytest.mark.parametrize(
    "make", [lambda: layers.Dense(3), layers.LayerNormalization, layers.Normalization, layers.PReLU]
)
def test_a_bare_sample_is_not_taken_for_a_batch_whose_rows_are_the_features(make):
    model, sample = pynet.Sequential([make()]), np.arange(3.0)
    model.compile("sgd", "mse")
    model.predict(sample[None])
    for call in model.predict, lambda x: model.evaluate(x, x):
        with pytest.raises(ValueError, match=r"For one sample, pass x\[None\]"):
            call(sample)


def test_one_image_without_its_channel_gets_advice():
    model = pynet.Sequential([pynet.Input((4, 5, 1)), layers.Flatten()])
    with pytest.raises(ValueError, match=r"For one sample, pass x\[None\]"):
        model.predict(np.ones((4, 5)))
