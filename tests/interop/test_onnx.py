"""Exported models pass ONNX's checker, and give pynet's results in onnxruntime."""

import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import graph, layers, ops
from pynet.interop.onnx_export import export
from tests.interop.common import LAYER_CASES, randomize, subclassed
from tests.layers.cases import apply, unwrap
from tests.transformers import TRANSFORMERS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def open_session(model, path):
    export(model, path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def check(model, path, *batches, atol=1e-5):
    """Compare on each batch, a list with an array for each input. Return the operators' counts."""
    session = open_session(model, path)
    for arrays in batches:
        feeds = {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)}
        wanted = model(unwrap(arrays))
        wanted = wanted if isinstance(wanted, list) else [wanted]
        for ours, theirs in zip(wanted, session.run(None, feeds), strict=True):
            assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
            assert_allclose(theirs, ours, rtol=2e-5, atol=atol, equal_nan=False)
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def wrapping(function, shape, dtype=None):
    x = pynet.Input(shape, dtype=dtype)
    return pynet.Model(x, layers.Lambda(function)(x))


@pytest.mark.parametrize("case", LAYER_CASES, ids=str)
def test_layer(case, path):
    inputs = [pynet.Input(shape) for shape in case.shapes]
    model = randomize(
        pynet.Model(unwrap(inputs), apply(case.make(pynet), unwrap(inputs), training=False))
    )
    check(model, path, case.arrays(1), case.arrays(5))


SLIDING = "Conv", "Depthwise", "Separable", "Pooling", "Padding", "Cropping", "UpSampling"


@pytest.mark.parametrize(
    "case", [case for case in LAYER_CASES if any(word in case.name for word in SLIDING)], ids=str
)
def test_layer_on_free_sizes(case, path):
    (shape,) = case.shapes
    channels = 0 if "data_format" in case.kwargs else len(shape) - 1
    x = pynet.Input([size if axis == channels else None for axis, size in enumerate(shape)])
    model = randomize(pynet.Model(x, case.make(pynet)(x)))
    shapes = [[n + more * (axis != channels) for axis, n in enumerate(shape)] for more in range(3)]
    check(model, path, *([noise(2, *shape)] for shape in shapes))


@pytest.mark.parametrize("build", TRANSFORMERS)
def test_a_transformer_takes_any_rows_and_length(build, path):
    model, x = randomize(build(pynet)[0]), TRANSFORMERS[build]
    check(model, path, [x], [x[1:, 1:4] if model.input_shape[1] is None else x[1:]])


@pytest.mark.parametrize("name", sorted(set(pynet.activations.__all__) - {"get"}))
def test_activation(name, path):
    check(wrapping(pynet.activations.get(name), (9,)), path, [4 * noise(20, 9)])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "formula",
    [
        ops.cumsum,
        lambda x, axis: ops.roll(x, 2, axis),
        lambda x, axis: ops.concatenate(ops.split(x, 2, axis)[::-1], axis),
    ],
)
def test_order_along_a_free_axis(formula, axis, path):
    check(wrapping(lambda x: formula(x, axis), (None,)), path, [noise(4, 6)], [noise(2, 2)])


def whole(x):
    return ops.cast(x * 5, "int32")


EXPRESSIONS = {
    "trigonometry": lambda x: ops.sin(x) + ops.cos(x) * ops.sinh(x),
    "powers": lambda x: ops.abs(x) ** 1.5 + ops.log(x * x + 1) + ops.sqrt(ops.exp(x)),
    "rounding": lambda x: ops.floor(x) + ops.ceil(x) + ops.round(x) + ops.sign(x),
    "remainders": lambda x: x % 0.7 + x % -0.7 + x // 0.3 + x // -0.3,
    "integers": lambda x: whole(x) % -3 + whole(x) // 2 + ops.relu(whole(x)) ** 2,
    "small integers": lambda x: ops.maximum(ops.cast(ops.abs(x), "uint8"), 1),
    "logic": lambda x: ((x > 0) & (x <= 1)) | ((x != x) ^ ~(x < -1)),
    "booleans moved": lambda x: ops.pad(ops.max(x > 1, 1), 1)[1:-1],
    "extremes": lambda x: ops.min(x, (1, 3)) + ops.argmax(x, 1)[..., 0],
    "moments": lambda x: ops.std(x, (0, 2), keepdims=True) + ops.logsumexp(x, 1, keepdims=True),
    "across rows": lambda x: x - ops.mean(x),
    "slices": lambda x: x[:, ::-1, 1:-1, ::2] + x[:, None, -1, 3:0:-1, :2],
    "empty slice": lambda x: ops.concatenate([x[:, -9::-1], x], 1),
    "padding": lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 0), (2, 0)], "reflect"),
    "padding by a value": lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], constant_values=3),
    "sequences": lambda x: ops.cumsum(x, 1) + ops.roll(x, 2, 2) + ops.prod(x, 3, keepdims=True),
    "tiles": lambda x: ops.tile(x, (1, 2, 1, 2)) + ops.repeat(ops.repeat(x, 2, 1), 2, 3),
    "reshapes": lambda x: ops.reshape(ops.reshape(x, (-1, 20, 3)), (-1, 2, 10, 3, 1)),
    "rows merged": lambda x: ops.reshape(ops.reshape(x, (-1, 3)) @ noise(3, 2), (-1, 40)),
    "lookups": lambda x: ops.take(x, [2, -1], 2) + ops.one_hot(ops.argmax(x[:, :, :2], -1), 3),
    "picks": lambda x: ops.take_along_axis(x, ops.argmin(x, 1, keepdims=True), 1),
    "attention": lambda x: ops.softmax(x @ ops.swapaxes(x, 2, 3), 1) @ x,
    "transposed products": lambda x: ops.swapaxes(x, 2, 3) @ x @ ops.transpose(x[0, 0, :2]),
    "transposed kernel": lambda x: x @ ops.transpose(graph.constant(noise(2, 3), "float32")),
    "outer sum": lambda x: x @ (ops.transpose(x[:, 0, 0]) @ x[:, 1, 1]),
    "einsum": lambda x: ops.einsum("nabc,nadc->nbd", x, x),
    "seeded noise": lambda x: x * pynet.random.normal((5, 3), seed=1),
    "row numbers": lambda x: x + ops.arange(1, 2 * ops.shape(x)[0], 2)[:, None, None, None],
    "other rows": lambda x: (1 - ops.eye(ops.shape(x)[0])) @ x[:, 0, 0],
    "log of a sum": lambda x: ops.log(ops.sum(ops.exp(100 * x), 1)) / 100,
    "lower rank": lambda x: x * x[0, 0] + ops.zeros_like(x),
    "gradient": lambda x: graph.grad(ops.sum(ops.relu(x[:, 1:])), [x])[0],
}


@pytest.mark.parametrize("after_pooling", [False, True], ids=["channels last", "channels first"])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_users_own_expression(name, after_pooling, path):
    def function(x):
        return EXPRESSIONS[name](ops.max_pool(x, 1) if after_pooling else x)

    check(wrapping(function, (4, 5, 3)), path, [noise(1, 4, 5, 3)], [noise(3, 4, 5, 3)])


@pytest.mark.parametrize("function", [ops.expm1, ops.log1p])
def test_functions_for_small_numbers_keep_their_digits(function, path):
    x = np.array([[1e-12, -1e-7, 1e-3, -0.4, 0.6, 30, np.inf]], "float32")
    check(wrapping(function, (7,)), path, [x], atol=0)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "bool", "float64"])
def test_inputs_keep_their_type(dtype, path):
    x = pynet.Input((3,), dtype=dtype)
    y = layers.Dense(2, dtype="float64")(layers.Embedding(2, 4)(x))
    check(pynet.Model(x, [y, x]), path, [(noise(4, 3) > 0).astype(dtype)])


def test_a_convolutional_network_is_transposed_only_at_its_ends(path):
    x = pynet.Input((8, 8, 3))
    skip = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same", activation="elu")(x))
    y = layers.SeparableConv2D(4, 3, depth_multiplier=2)(layers.ZeroPadding2D()(skip))
    gates = layers.Dense(4, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    y = layers.UpSampling2D()(layers.MaxPooling2D()(layers.LayerNormalization()(y * gates)))
    y = layers.Conv2DTranspose(2, 3, 2, activation="softmax")(layers.concatenate([y, skip]))
    counts = check(randomize(pynet.Model(x, y)), path, [noise(2, 8, 8, 3)])
    assert counts["Transpose"] == 2


@pytest.mark.parametrize("shape", [(3, 9), (3, 9, 9), (3, None), (3, None, None)])
def test_channels_first_needs_no_transposes(shape, path):
    conv = layers.Conv1D if len(shape) == 2 else layers.Conv2D
    stack = [conv(4, 3, activation="relu", data_format="channels_first") for _ in range(2)]
    model = randomize(pynet.Sequential([pynet.Input(shape), *stack]))
    assert check(model, path, [noise(2, *(size or 7 for size in shape))])["Transpose"] == 0


def test_inputs_and_outputs_have_the_models_names_and_free_sizes(path):
    words, image = pynet.Input((None,), dtype="int32"), pynet.Input((2,))
    outputs = {"vectors": layers.Embedding(5, 3)(words), "score": layers.Dense(1)(image)}
    session = open_session(pynet.Model({"words": words, "image": image}, outputs), path)
    assert [(port.name, port.shape) for port in session.get_inputs() + session.get_outputs()] == [
        ("image", ["batch", 2]),
        ("words", ["batch", "words_axis_1"]),
        ("score", ["batch", 1]),
        ("vectors", ["batch", "vectors_axis_1", 3]),
    ]


def test_a_trained_model_with_dropout_and_no_input_layer(path):
    stack = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1)]
    model = pynet.Sequential(stack)
    model.compile("adam", "mse")
    model.fit(noise(64, 3), noise(64), verbose=0)
    check(model, path, [noise(7, 3)])


def test_noise_in_inference_keeps_its_distribution(path):
    x = pynet.Input((2,), name="x")
    noisy = [layer(x, training=True) for layer in (layers.Dropout(0.25), layers.GaussianNoise(2))]
    session = open_session(pynet.Model(x, noisy), path)
    dropped, shaken = session.run(None, {"x": np.ones((20000, 2), "float32")})
    assert_allclose([(dropped == 0).mean(), dropped.mean()], [0.25, 1], atol=0.02)
    assert_allclose([shaken.mean(), shaken.std()], [1, 2], atol=0.06)


class Counting(layers.Layer):
    def build(self, input_shape):
        self.calls = self.add_weight((), "zeros", trainable=False, name="calls")

    def call(self, x):
        self.calls.assign_add(1)
        return x * self.calls


@pytest.mark.parametrize(
    ("stack", "cause"),
    [
        ([pynet.Input((1,)), Counting(name="counting")], "counting/calls"),
        ([layers.Dense(1)], "not built"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_by_name(stack, cause, path):
    with pytest.raises(ValueError, match=cause):
        export(pynet.Sequential(stack), path)
    assert not path.exists()


def test_a_missing_package_is_named(monkeypatch, path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match="pip install onnx"):
        export(wrapping(ops.exp, (1,)), path)


def test_a_model_subclass_takes_the_shapes_that_it_was_built_for(path):
    check(subclassed(pynet)[0], path, [noise(5, 3)])


def test_an_output_that_is_renamed_takes_no_other_outputs_name(path):
    x = pynet.Input((3,), name="a")
    model = pynet.Model(x, [layers.Dense(2, name="a_output")(x), x])
    check(model, path, [noise(4, 3)])
    assert [y.name for y in onnx.load(path).graph.output] == ["a_output", "a_output_output"]
