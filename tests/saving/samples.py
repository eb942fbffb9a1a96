"""The scripts behind the stored samples. Each ran as it is on the release that wrote its file."""

import numpy as np
import pandas as pd

import pynet
from pynet import graph, layers, ops

WAVE = np.sin(np.arange(12 * 20).reshape(12, 20) ** 2 % 97)
KERNEL = np.array([0.5, -0.75, 0.25, 1.0]).reshape(2, 2, 1, 1)


class Head(pynet.Model):
    def __init__(self, sizes, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.gain = layers.Dense(sizes[0], use_bias=False), 1.0

    def call(self, inputs):
        return self.dense(inputs) * self.gain


def cubed(x):
    return x**3


CUSTOM_OBJECTS = {"Head": Head, "cubed": cubed}


def data(model):
    """Return the inputs and the targets that a sample has."""
    x = {
        "table": pd.DataFrame(WAVE[:, :2], columns=["height", "width"]),
        "image": WAVE[:, 2:18].reshape(12, 4, 4, 1),
        "word": np.arange(12) % 3,
    }
    y = {"kind": np.arange(12) % 2, "size": WAVE[:, 19], "noisy": WAVE[:, 17:19]}
    return {name: x[name] for name in model.input}, {name: y[name] for name in model.output}


def dense(name, activation=None):
    """All have one shape, so only the values can tell that two were swapped."""
    return layers.Dense(2, activation, name=name)


def version_1_operations():
    """Branches of plain operations, which together make every kind of step of version 1."""
    table, image = pynet.Input((2,), name="table"), pynet.Input((4, 4, 1), name="image")
    root = dense("root", "tanh")(table)

    # A gradient is the only way to the steps gate, mask and sum_to, and to a transposed product.
    hidden = ops.relu(root @ KERNEL[:, :, 0, 0]) * root[:, :1]
    (slope,) = graph.grad(ops.sum(ops.where(root > 0, hidden, 0.5)), [root])

    curved = dense("curved")(root)
    for name in "sin", "exp", "sqrt", "log1p", "log", "erf", "expm1", "cos", "softplus", "sigmoid":
        curved = getattr(ops, name)(curved)

    stepped = dense("stepped")(root)
    stepped = ops.floor(stepped) + stepped // 0.7 - stepped % 0.9 / 3 + 1.5 ** ops.abs(stepped)
    stepped = ops.minimum(ops.maximum(stepped, -1), ops.stop_gradient(root) + 2)
    stepped = ops.where((root != 0) == (root <= 0.5), stepped, ops.max(root, 1, True))

    maps = ops.conv_transpose(ops.conv(image, KERNEL, 2), KERNEL, (1, 2))
    maps = ops.average_pool(ops.pad(maps, ((0, 0), (1, 0), (0, 0), (0, 0))), 2)
    maps = ops.max_pool(ops.transpose(maps, (0, 2, 1, 3)), (2, 1))
    seen = dense("seen")(ops.reshape(maps, (ops.shape(image)[0], 2)))

    tied = dense("tied")
    picked = ops.take(tied(-slope)[:, ::-1], ops.argmax(table, 1)[:2], 1) * ops.sum(tied.kernel)
    picked += ops.softmax_cross_entropy(ops.argmax(root, 1), seen)[:, None]
    picked += ops.arange(ops.shape(root)[0])[:, None] * graph.Variable([0.1, 0.2], trainable=False)

    # Softmax is one step and GELU is many, so version 1 stored these in another order than Keras's.
    near = ops.gelu(dense("near")(root))
    far = ops.softmax(ops.log_softmax(dense("far")(root)))

    joined = ops.concatenate([curved, stepped, picked, near, far], 1)
    noisy = pynet.random.dropout(root, 0.25) + pynet.random.normal(ops.shape(root), seed=3)
    outputs = {"size": layers.Dense(1, name="size")(joined), "noisy": noisy}
    return pynet.Model({"table": table, "image": image}, outputs, name="operations")


def version_2():
    """Every kind of step and of argument, around layers that are shared, nested and frozen."""
    table, image = pynet.Input((2,), name="table"), pynet.Input((4, 4, 1), name="image")
    word = pynet.Input((), dtype="int32", name="word")

    start = pynet.Input((2,), name="start")
    normalized = layers.BatchNormalization(momentum=0.5, name="normalized")(start)
    dropped = layers.Dropout(0.25, name="dropped")(dense("inner", cubed)(normalized / 2))
    nested = pynet.Model(start, dropped + start, name="nested")

    head, frozen, tied = Head((2,), name="head"), dense("frozen"), dense("tied", "tanh")
    head.gain, frozen.trainable = 0.5, False
    embedded = layers.Embedding(3, 2, name="embedded")(word)
    left, right = ops.split(ops.conv(image, KERNEL, strides=2)[..., ::-1, 0], 2, axis=1)
    seen = ops.reshape(ops.einsum("bij,bik->bj", left, right), (ops.shape(image)[0], -1))

    root = tied(nested(table) + nested(embedded) * np.array([0.5, -1.0], "float32"))
    (slope,) = graph.grad(ops.sum(root**2), [table])
    mixed = ops.clip(frozen(seen) @ tied.kernel, -np.inf, 0.5) + ops.cast(word[:, None] > 0, float)
    mixed = mixed * graph.Variable([0.1, 0.2], trainable=False) + ops.ones((2,)) * slope

    noisy = pynet.random.dropout(root, 0.25, seed=pynet.random.SeedGenerator(5))
    outputs = {
        "kind": head(mixed),
        "size": layers.Dense(1, name="size")(ops.concatenate([root, mixed], axis=-1)),
        "noisy": noisy + pynet.random.normal(ops.shape(root), stddev=0.1, seed=3),
    }
    return pynet.Model({"table": table, "image": image, "word": word}, outputs, name="sample")
