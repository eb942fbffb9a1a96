"""Plain operations between layers go through a file, and pass the usual checks on the way back."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pynet
from pynet import graph, layers, ops
from pynet.ir.tensor import Primitive, in_order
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
    "cross_entropy": lambda x: ops.softmax_cross_entropy(ops.argmin(x, -1), x),
    "noise": lambda x: pynet.random.dropout(x, 0.5) + pynet.random.normal(ops.shape(x), seed=3),
    "positions": lambda x: x + ops.arange(ops.shape(x)[0])[:, None, None, None],
    "variables": lambda x: x * graph.Variable([1.0, 2.0], trainable=False),
    "slope": slope,
    "tied": tied_early,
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


def test_the_formulas_cover_the_vocabulary():
    steps = [
        step for formula in FORMULAS.values() for step in around(formula).get_config()["steps"]
    ]
    assert {step["op"] for step in steps if "op" in step} == set(operations.VOCABULARY)


def test_only_gradients_make_primitives_that_the_formulas_lack():
    def kinds(base):
        inner = [kind for subclass in base.__subclasses__() for kind in kinds(subclass)]
        return inner or [base]

    used = {type(x.op) for formula in FORMULAS.values() for x in in_order(around(formula).outputs)}
    lacking = set(kinds(Primitive)) - used
    assert {kind.__name__ for kind in lacking if kind.__module__.startswith("pynet.ops.")} == {
        "AverageUnpool", "ConvKernelGradient", "MaxUnpool", "Part", "PickWinners", "Residual",
        "ScatterAdd", "Standardized", "Winners",
    }  # fmt: skip


def test_an_operation_outside_the_vocabulary_is_refused_by_name(path):
    model = around(lambda x: graph.grad(ops.sum(ops.max_pool(x, 2)), [x])[0])
    with pytest.raises(ValueError, match=r"operation Winners .* a layer of your own"):
        model.save(path)


@pytest.mark.parametrize(
    ("name", "shapes", "settings", "cause"),
    [
        ("Transpose", [(2, 3)], {"axes": [0, 0]}, "unknown operation"),
        ("transpose", [(2, 3)], {"axes": [0, 0]}, "repeated"),
        ("broadcast_to", [], {"shape": [9]}, "needs tensors"),
        ("reshape", [(2, 3)], {"shape": [None, 3]}, "doesn't suit 0 sizes"),
        ("matmul", [(2, 3), (2, 3)], {"transposed": [False, False]}, "don't align"),
        ("conv", [(1, 4, 4, 3), (2, 2, 2, 1)], {}, "doesn't suit 3 channels"),
        ("lookup", [(), (2,)], {}, "out of range"),
        ("sum_to", [(2, 3)], {"shape": [2]}, "cannot broadcast"),
        ("random", [(2,)], {"shape": [3], "normal": True, "stream": 0}, "not the state"),
        ("pad", [(2,)], {"widths": [[-1, 0]]}, "non-negative"),
    ],
)
def test_a_description_cannot_build_what_a_program_could_not(name, shapes, settings, cause):
    with pytest.raises(ValueError, match=cause):
        operations.apply(name, list(map(graph.placeholder, shapes)), settings)
