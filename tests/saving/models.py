"""Small models, with their data, that between them hold every kind of state."""

import numpy as np
from numpy.testing import assert_array_equal

import pynet
from pynet import layers, ops


class Noisy(layers.Layer):
    """A user's layer with a weight, a generator, a metric and a loss of its own."""

    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units
        self.generator = pynet.random.SeedGenerator()
        self.size = pynet.metrics.Mean(name="size")

    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1], self.units))

    def call(self, inputs, training=False):
        y = inputs @ self.kernel
        self.add_loss(0.01 * ops.mean(y**2))
        self.size.update_state(ops.abs(y))
        return y + pynet.random.normal(ops.shape(y), 0, 0.1, seed=self.generator) if training else y


class Residual(pynet.Model):
    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.inner = [layers.Dense(width, "relu"), layers.Dropout(0.2), layers.Dense(5)]
        self.head = layers.Dense(3, "softmax")

    def call(self, inputs):
        x = inputs
        for layer in self.inner:
            x = layer(x)
        return self.head(x + inputs)


class Sign(pynet.optimizers.Optimizer):
    def update(self, weight, gradient, rate):
        mean = self.slot(weight, "mean")
        new_mean = 0.5 * mean + gradient
        return {mean: new_mean, weight: weight - rate * ops.sign(new_mean)}


def quartic(y_true, y_pred):
    return ops.mean((y_true - y_pred) ** 4, -1)


def doubled(x):
    return 2 * x


OWN = {thing.__name__: thing for thing in (Noisy, Residual, Sign, quartic, doubled)}

_rng = np.random.default_rng(0)
X = _rng.normal(size=(70, 5)).astype("float32")
LABELS = _rng.integers(3, size=70)
VALUES = _rng.normal(size=(70, 2)).astype("float32")


def stack():
    model = pynet.Sequential(
        [
            pynet.Input((5,)),
            layers.Dense(8, "relu", kernel_regularizer="l2"),
            layers.BatchNormalization(),
            layers.Dropout(0.3),
            layers.GaussianNoise(0.1, seed=4),
            layers.Dense(3, "softmax", kernel_constraint="unit_norm"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, X, LABELS


def branches():
    left, right = pynet.Input((5,), name="left"), pynet.Input((5,), name="right")
    shared = pynet.Sequential([layers.Dense(4, "tanh"), layers.Dropout(0.2)])
    joined = ops.concatenate([shared(left) - shared(right), left[:, 1:3] * 0.5], -1)
    outputs = {"kind": layers.Dense(3)(joined), "size": layers.Dense(2)(joined)}
    model = pynet.Model({"left": left, "right": right}, outputs)
    rate = pynet.optimizers.schedules.ExponentialDecay(0.01, 4, 0.5)
    model.compile(
        pynet.optimizers.Nadam(rate, clipnorm=1.0),
        {"kind": pynet.losses.SparseCategoricalCrossentropy(from_logits=True), "size": "mse"},
        loss_weights={"kind": 1.0, "size": 0.25},
        metrics={"kind": ["accuracy"], "size": [pynet.metrics.R2Score(), pynet.losses.mae]},
    )
    return model, {"left": X, "right": X[::-1]}, {"kind": LABELS, "size": VALUES}


def own_parts():
    model = pynet.Sequential([Noisy(4), layers.Lambda(doubled), layers.Dense(2, doubled)])
    model.compile(Sign(0.01), quartic, metrics=[quartic])
    return model, X, VALUES


def subclass():
    model = Residual(6)
    optimizer = pynet.optimizers.AdamW(0.01, 0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return model, X, LABELS


RECIPES = [stack, branches, own_parts, subclass]


def trained(recipe, epochs):
    pynet.utils.set_random_seed(0)
    model, x, y = recipe()
    model.fit(x, y, epochs=epochs, verbose=0)
    return model, x, y


def assert_same_weights(actual, expected):
    for a, b in zip(actual.get_weights(), expected.get_weights(), strict=True):
        assert_array_equal(a, b, strict=True)


def assert_trains_alike(copy, original, x, y):
    logs = [model.fit(x, y, epochs=2, verbose=0).history for model in (copy, original)]
    assert logs[0] == logs[1]
    assert_same_weights(copy, original)
