"""Plain operations between layers go through a file, and pass the usual checks on the way back."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pynet
from pynet import graph, layers, ops
from pynet._restoring import Restoring
from pynet.models.description import carry_out
from tests.saving.models import assert_trains_alike

IMAGES = np.random.default_rng(0).uniform(0.1, 0.9, (7, 4, 4, 2)).astype("float32")
KERNEL = np.random.default_rng(1).normal(size=(3, 2, 2, 2))
UNARY = [
    "abs", "ceil", "cos", "erf", "exp", "expm1", "log", "log1p", "log_softmax", "negative", "relu",
    "round", "sigmoid", "sign", "sin", "softmax", "softplus", "sqrt", "tanh",
]  # fmt: skip


def slope(x):
    """The input gradient of a small network, as a physics-informed model has it."""
    hidden = layers.Dense(3, "relu")(x[:, 1:3]) * layers.Dense(1, "tanh")(x[:, :2])
    return graph.grad(ops.sum(ops.where(hidden > 0, hidden, 0.1 * hidden)), [x])[0]


def tied_early(x):
    dense = layers.Dense(2)
    y = dense(x)
    return ops.sum(dense.kernel) * y


def noise_from_one_generator(x):
    seed = pynet.random.SeedGenerator(5)
    return pynet.random.dropout(x, 0.5, seed=seed) + pynet.random.uniform(ops.shape(x), seed=seed)


FORMULAS = {
    "unary": lambda x: sum(getattr(ops, name)(x + 0.1) for name in UNARY),
    "binary": lambda x: (x - 2) * x / 3 + x // 0.2 + x % 0.3 + 1.5**x + ops.stop_gradient(x),
    "choices": lambda x: ops.maximum(x, 0.2) + ops.minimum(x, 0.7) * ((x <= 0.5) | (x != 0.1)),
    "reductions": lambda x: x * ops.mean(x, 0) + ops.max(x, (1, 2), True) + ops.min(x) + ops.std(x),
    "indices": lambda x: x + ops.one_hot(ops.argmax(x, -1), 2) + ops.take(x, [1, -2], -1),
    "shapes": lambda x: ops.tile(ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, 32)), (1, 2)),
    "slices": lambda x: ops.concatenate([x[:, ::-2, 1], x[:, 1:, -1]], 1),
    "padding": lambda x: ops.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), constant_values=3),
    "products": lambda x: ops.swapaxes(x, -1, -2) @ x @ KERNEL[0, 0] @ (x[:, 0, 0].T @ x[:, 1, 1]),
    "convolutions": lambda x: ops.conv_transpose(ops.conv(x, KERNEL, 2, "same"), KERNEL, (1, 2)),
    "sequences": lambda x: ops.depthwise_conv(x[:, 0], KERNEL[0], 1, "same", dilation_rate=2),
    "pooling": lambda x: ops.max_pool(x, 2) + ops.average_pool(x, (3, 1), 2, "same"),
    "inverses": lambda x: ops.arctan2(ops.arcsin(x), ops.arccosh(x + 1)) + ops.arctanh(x),
    "sorting": lambda x: ops.sort(x, 1) * ops.argsort(x, 2) + ops.top_k(x, 1, axis=2)[0],
    "blocks": lambda x: ops.slice_update(
        x, [0, 1, ops.argmax(x[0, 0, 0]), 0], ops.slice(x, (0, 2, 1, 0), (-1, 2, 2, 2))
    ),
    "scatters": lambda x: (
        ops.scatter_update(x, [[0, 1], [0, 1]], ops.scatter([[1]], x[0, 0, :1], (4, 2)), "mul")
        + ops.segment_sum(x, ops.argmax(x[:, 0, 0], 1), 2)[0]
    ),
    "samples": lambda x: (
        pynet.random.shuffle(x, 2, seed=1) * pynet.random.truncated_normal(ops.shape(x), seed=2)
        + pynet.random.categorical(x[:, 0, 0], 2, seed=3)[:, None, None]
    ),
    "cross_entropy": lambda x: ops.softmax_cross_entropy(ops.argmin(x, -1), x),
    "noise": lambda x: pynet.random.dropout(x, 0.5) + pynet.random.normal(ops.shape(x), seed=3),
    "positions": lambda x: x + ops.arange(ops.shape(x)[0])[:, None, None, None],
    "variables": lambda x: x * graph.Variable([1.0, 2.0], trainable=False),
    "slope": slope,
    "tied": tied_early,
    "pooled slope": lambda x: graph.grad(ops.sum(ops.max_pool(x, 2) ** 2), [x])[0],
    "identity": lambda x: graph.grad(ops.sum((y := ops.cast(x, "float32")) ** 2 * x), [y])[0],
    "pieces": lambda x: ops.stack([*ops.split(x, [1], 3), *ops.moments(x, [3], True)], 1),
    "indexing": lambda x: x[..., None, np.array([1, 0, 1])] * np.float32(2) + np.ones(3, "int8"),
    "ranges": lambda x: ops.sum(ops.cast(x, float), range(1, 3), keepdims=True),
    "einsum": lambda x: ops.einsum("bijc,kc->bikj", x, KERNEL[0, 0]),
    "generator": noise_from_one_generator,
    "loss": lambda x: pynet.losses.binary_crossentropy(ops.round(x), x, label_smoothing=0.1),
    "losses": lambda x: sum(
        loss(ops.argmax(x, -1) if "sparse" in loss.__name__ else ops.round(x), ops.softmax(x))
        for loss in (
            pynet.losses.sparse_categorical_crossentropy,
            pynet.losses.categorical_crossentropy,
            pynet.losses.mse,
        )
    ),
    "fixed noise": lambda x: pynet.random.normal((2,), mean=x, stddev=0.1, seed=2),
    "activation": lambda x: pynet.activations.hard_silu(x) + pynet.activations.relu(x, 0.1),
}


def around(formula):
    images = pynet.Input((4, 4, 2))
    return pynet.Model(images, formula(layers.Dense(2, "sigmoid")(images)))


@pytest.mark.parametrize("name", FORMULAS)
def test_operations_give_the_same_values_and_gradients_after_loading(name, reloaded):
    model = around(FORMULAS[name])
    model.compile(pynet.optimizers.SGD(1e-5), "mae")
    loaded, expected = reloaded(model), model.predict(IMAGES)
    assert_array_equal(loaded.predict(IMAGES), expected, strict=True)
    assert_trains_alike(loaded, model, IMAGES, np.zeros_like(expected))


@pytest.mark.parametrize("name", [x for x in FORMULAS if x != "noise"])  # that of a new model
def test_a_config_is_json_and_gives_the_same_model(name):
    model = around(FORMULAS[name])
    again = pynet.Model.from_config(json.loads(json.dumps(model.get_config())))
    again.set_weights(model.get_weights())
    assert_array_equal(again.predict(IMAGES), model.predict(IMAGES), strict=True)


def test_a_call_is_one_step_with_its_arguments_as_they_were():
    axes = [1, 2]
    model = around(lambda x: ops.var(x, axes) * KERNEL[0, 0, 0])
    axes.pop()
    _, variance, product = model.get_config()["steps"]
    assert variance == {"op": "var", "args": [{"tensor": 1}, [1, 2]], "kwargs": {}}
    assert product["op"] == "multiply"
    assert model.predict(IMAGES).shape == (7, 2)


def test_a_tensor_from_inside_a_layer_is_refused(path):
    inner = []
    layer = layers.Lambda(lambda x: inner.append(x + 1) or x)
    images = pynet.Input((2,))
    model = pynet.Model(images, layer(images) * inner[0])
    assert model.predict(np.array([[1, 2]])).tolist() == [[2, 6]]
    with pytest.raises(ValueError, match="made inside a layer's call"):
        model.get_config()


@pytest.mark.parametrize(
    ("name", "shapes", "settings", "cause"),
    [
        ("Transpose", [(2, 3)], {"axes": [0, 0]}, "unknown operation"),
        ("transpose", [(2, 3)], {"axes": [0, 0]}, "repeated"),
        ("broadcast_to", [], {"x": 1, "shape": [9]}, "needs tensors"),
        ("matmul", [(2, 3), (2, 3)], {}, "don't align"),
        ("conv", [(1, 4, 4, 3), (2, 2, 2, 1)], {}, "doesn't suit 3 channels"),
        ("look_up", [(), (2,)], {"owner": "x"}, "out of range"),
        ("draw", [(2,)], {"shape": [3], "normal": True, "stream": 0}, "not the state"),
        ("pad", [(2,)], {"pad_width": [[-1, 0]]}, "non-negative"),
        ("pad", [(2,)], {"pad_width": 10**10, "mode": "edge"}, "more than the file holds"),
        ("one_hot", [(2,)], {"num_classes": 10**10}, "more than the file holds"),
        ("tril", [(10**6, 10**6)], {}, "more than the file holds"),
        ("split", [(10**10,)], {"indices_or_sections": 10**10}, "more than the file holds"),
        ("repeat", [(2,)], {"repeats": [10**10, 1]}, "more than the file holds"),
        ("diff", [(None,)], {"n": 10**10}, "more than the file holds"),
    ],
)
def test_a_description_is_checked_as_a_program_is_and_cannot_ask_for_much(
    name, shapes, settings, cause
):
    with pytest.raises(ValueError, match=cause), Restoring(1000 - 2**24):
        carry_out({"op": name}, list(map(graph.placeholder, shapes)), settings)


@pytest.mark.parametrize(
    "deeper",
    [
        lambda x: pynet.random.dropout(x, 0.5),
        lambda x: pynet.random.normal(ops.shape(x), stddev=x),
    ],
)
def test_a_random_function_counts_as_its_operations_in_the_order_of_layers(deeper):
    """Files of weights go by this order, as in Keras: the layer farthest from the output first."""
    x = pynet.Input((2,))
    near, far = layers.Dense(2), layers.Dense(2)
    assert pynet.Model(x, ops.tanh(near(x)) + deeper(far(x))).layers[1:] == [far, near]


@pytest.mark.parametrize("loss", [pynet.losses.huber, pynet.losses.binary_crossentropy])
def test_a_loss_counts_as_one_step_in_the_order_of_layers(loss):
    x = pynet.Input((2,))
    near, far = layers.Dense(2, "sigmoid"), layers.Dense(2)
    outputs = [loss(x, near(x)), ops.tanh(ops.tanh(far(x)))]
    assert pynet.Model(x, outputs).layers[1:] == [far, near]
