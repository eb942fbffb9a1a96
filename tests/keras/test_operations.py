"""An operation between layers goes into a .keras file as the one that Keras has for it."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import activations, layers, ops
from pynet.ir.dispatch import OPERATIONS

X = np.random.default_rng(0).uniform(0.1, 0.9, (5, 4, 4, 2)).astype("float32")
KERNEL = np.random.default_rng(1).normal(size=(3, 2, 2, 2)).astype("float32")
ARGUMENTS = {
    "argmax": (2,), "argmin": (1,), "average_pool": (2,), "cast": ("int32",), "clip": (0.4, 0.5),
    "conv": (KERNEL, 2, "same"), "conv_transpose": (KERNEL,), "cumsum": (1,), "cumprod": (1,),
    "diagonal": (1, 1, 2), "extract_patches": ((3, 2), 2, 1, "same"),
    "layer_normalization": (KERNEL[0, 0, 0], KERNEL[0, 0, 1]),
    "rms_normalization": (KERNEL[0, 0, 0],),
    "depthwise_conv": (KERNEL,), "dot": (KERNEL[0, 0],), "expand_dims": (2,), "flip": (1,),
    "full_like": (3,), "matmul": (KERNEL[0, 0],), "max_pool": (2,), "moveaxis": (1, 3),
    "pad": (((0, 0), (1, 2), (0, 0), (0, 1)),), "repeat": (2, 1), "reshape": ((-1, 8, 4),),
    "roll": (1, 2), "swapaxes": (1, 3), "take": (np.array([1, 0, 3]), 2), "trace": (0, 1, 2),
    "tensordot": (KERNEL[0], [[3], [1]]), "tile": ((1, 2, 1, 1),), "transpose": ((0, 2, 3, 1),),
    **dict.fromkeys(["all", "any", "logsumexp", "max", "mean", "min"], ((1, 3),)),
    **dict.fromkeys(["prod", "std", "sum", "var"], ((1, 3),)),
}  # fmt: skip
FORMULAS = {
    "arccosh": lambda x: ops.arccosh(x + 1),
    "broadcast_to": lambda x: x + ops.broadcast_to(ops.mean(x, (0, 1, 2)), (4, 2)),
    "concatenate": lambda x: ops.concatenate([x, 2 * x], 2),
    "convert_to_tensor": ops.convert_to_tensor,
    "diag": lambda x: x * ops.diag(ops.mean(x, (0, 3)))[:, None],
    "dot_product_attention": lambda x: ops.dot_product_attention(x, 1 - x, x, is_causal=True),
    "attention with a mask": lambda x: ops.dot_product_attention(
        x, 1 - x, x, mask=np.eye(4)[None, None] == 0, scale=3.0
    ),
    "an ellipsis": lambda x: ops.einsum("...jc,...kc->...jk", x, x),
    "einsum": lambda x: ops.einsum("bijc,bjkc->bik", x, x),
    "get_item": lambda x: x[:, 1, ::-2, None][..., 1:],
    "moments": lambda x: ops.subtract(*ops.moments(x, [1, 2])),
    "norm": lambda x: ops.norm(x, axis=1),
    "one_hot": lambda x: ops.one_hot(ops.argmax(x, 1), 4),
    "outer": lambda x: x + ops.outer(ops.mean(x, (0, 2, 3)), ops.mean(x, (0, 1, 2))),
    "ravel": lambda x: ops.reshape(ops.ravel(x), (-1, 32)),
    "scatter": lambda x: x + ops.scatter([[1], [3], [1]], ops.mean(x, (0, 1))[1:], (4, 2)),
    "scatter_update": lambda x: ops.scatter_update(x, [[1, 2], [0, -1]], x[2, :2], "max"),
    "segment_sum": lambda x: x + ops.segment_sum(ops.mean(x, (0, 1)), np.array([1, -1, 3, 1]), 4),
    "slice": lambda x: ops.slice(x, (0, 1, 2, 0), (-1, 2, -1, 1)),
    "slice_update": lambda x: ops.slice_update(x, (0, 1, 2, 0), 2 * x[:, :2, :2]),
    "slice by data": lambda x: x + ops.slice(x, ops.argmax(x[0, 0, :, :], 1), (1, 1, 1, 1)),
    "top_k": lambda x: ops.add(*ops.top_k(ops.swapaxes(x, 2, 3), 3)),
    "split": lambda x: ops.subtract(*ops.split(x, 2, 1)),
    "squeeze": lambda x: ops.squeeze(x[:, :1], 1),
    "stack": lambda x: ops.stack([x, 2 * x], 2),
    "take_along_axis": lambda x: ops.take_along_axis(x, ops.argmax(x, 1, True), 1),
    "unstack": lambda x: ops.subtract(*ops.unstack(x, axis=3)),
    "where": lambda x: ops.where(x > 0.5, x, 1 - x),
    "a batched product": lambda x: ops.swapaxes(x, -1, -2) @ x,
    "a size": lambda x: ops.reshape(x, (ops.shape(x)[0], -1)),
    "numbers": lambda x: 1 - x**2 / np.float32(3) + [1.0, 2.0],
    "filled": lambda x: ops.pad(x, ((0, 0), (1, 0), (0, 0), (0, 0)), constant_values=2),
    "a loss": lambda x: pynet.losses.msle(x, 1 - x) + pynet.metrics.binary_accuracy(x, 1 - x),
    "picked columns": lambda x: x[:, :, [3, 0]] + x[:, np.array([1, 1, -1, 0]), :][:, :, :2],
    "a cross-entropy": lambda x: pynet.losses.binary_crossentropy(x, 2 * x, from_logits=True),
    "relu6": activations.relu6,
    "gelu": activations.gelu,
}
NAMES = [name for name, function in OPERATIONS.items() if function.operation.keras]


def formula(name):
    if name in FORMULAS:
        return FORMULAS[name]
    function = OPERATIONS[name]
    if name not in ARGUMENTS and function.operation.operands == 2:
        return lambda x: function(x, ops.flip(x, 1))
    return lambda x: function(x, *ARGUMENTS.get(name, ()))


@pytest.mark.parametrize("name", list(dict.fromkeys([*NAMES, *FORMULAS])))
def test_both_libraries_load_it_and_agree(name, tmp_path):
    images = pynet.Input((4, 4, 2))
    model = pynet.Model(images, formula(name)(layers.Dense(2, "sigmoid")(images)))
    model.save(path := tmp_path / "model.keras")
    expected = model.predict(X)
    for library in pynet, keras:
        found = library.models.load_model(path).predict(X, verbose=0)
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=library.__name__)


def test_a_file_from_keras_with_sorting_and_blocks(tmp_path):
    k, images = keras.ops, keras.Input((4, 4, 2))
    values, indices = k.top_k(k.sort(images, 1), 1)
    block = k.slice(k.arctan2(values, k.argsort(images, 2)), (0, 1, 2, 0), (-1, 2, 2, 2))
    y = k.scatter_update(k.slice_update(images, (0, 2, 0, 0), block), [[1, 2]], indices[0, 0])
    model = keras.Model(images, y)
    model.save(path := tmp_path / "model.keras")
    expected = model.predict(X, verbose=0)
    assert_allclose(pynet.models.load_model(path).predict(X), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        lambda k, x: k.sort(x, 0) * k.top_k(x, 1)[0],
        lambda k, x: k.slice_update(x, (0, 1), k.slice(x * x, (0, 3), (-1, 2))),
        lambda k, x: x * k.scatter(np.array([[1], [4], [1]]), k.mean(x[:, :3], 0), (6,)),
        lambda k, x: k.scatter_update(x, np.array([[1, 2], [0, 0]]), k.mean(x[:, :2], 0), "add"),
        lambda k, x: x * k.max(k.segment_sum(x, k.argmax(x, 1), 6), 0),
        lambda k, x: k.arctan2(k.arcsinh(x), k.arccos(k.tanh(x))),
    ],
)
def test_training_through_sorts_scatters_and_inverses_agrees(formula, rng):
    data, start = rng.standard_normal((2, 6, 6), "float32") / 2
    changes = []
    for library in keras, pynet:
        x = library.Input((6,))
        model = library.Model(x, formula(library.ops, library.layers.Dense(6, use_bias=False)(x)))
        model.set_weights([start])
        model.compile(library.optimizers.SGD(0.1), "mse")
        model.fit(data, data, epochs=3, shuffle=False, verbose=0)
        changes.append(model.get_weights()[0] - start)
    assert_allclose(*changes, rtol=1e-4, atol=1e-6)


def test_top_k_along_another_axis_is_refused(tmp_path):
    images = pynet.Input((4, 4, 2))
    with pytest.raises(ValueError, match="cannot hold the operation top_k"):
        pynet.Model(images, ops.top_k(images, 2, axis=1)[0]).save(tmp_path / "model.keras")
