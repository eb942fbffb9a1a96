"""A job is a pynet model with its data. Each contender turns it into calls that can be timed."""

import math
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

import pynet
from bench.objectives import LOSSES, OPTIMIZERS, Loss, Optimizer
from pynet import layers

PREDICTION_BATCH = 256


@dataclass
class Job:
    shape: tuple[int, ...]
    layers: list
    batch: int
    steps: int
    loss: Loss = LOSSES["sparse_categorical_crossentropy"]
    optimizer: Optimizer = OPTIMIZERS["adam"]
    model: pynet.Sequential = field(init=False)
    x: np.ndarray = field(init=False)
    y: np.ndarray = field(init=False)

    def __post_init__(self):
        rng, first = np.random.default_rng(0), self.layers[0]
        size = (self.batch * self.steps, *self.shape)
        if isinstance(first, layers.Embedding):
            # A few ids are common and most are rare, as with words.
            self.x = (first.input_dim ** rng.random(size)).astype(np.int64) - 1
        else:
            self.x = rng.standard_normal(size, np.float32)
        if isinstance(first, layers.Masking):  # peers may ignore masks, so the first batch has none
            for row in self.x[self.batch :]:
                row[rng.integers(len(row) // 2, len(row)) + 1 :] = 0
        pynet.utils.set_random_seed(0)
        self.model = pynet.Sequential([pynet.Input(self.shape, dtype=self.x.dtype), *self.layers])
        self.model.compile(self.optimizer.pynet(), self.loss.pynet)
        *steps, width = self.model.output_shape[1:]
        targets = self.loss.targets(rng, len(self.x) * math.prod(steps), width)
        self.y = targets.reshape(len(self.x), *steps, *targets.shape[1:])

    def sample_loss(self):
        """Return the loss of the first batch. A peer must agree, or it is doing another job."""
        return self.model.evaluate(self.x[: self.batch], self.y[: self.batch], verbose=0)


class Pynet:
    def __init__(self, job):
        self.job = job

    def fit(self):
        job = self.job
        return job.model.fit(job.x, job.y, batch_size=job.batch, verbose=0).history["loss"][-1]

    def predict(self):
        return self.job.model.predict(self.job.x, batch_size=PREDICTION_BATCH, verbose=0)

    def evaluate(self):
        job = self.job
        return job.model.evaluate(job.x, job.y, batch_size=PREDICTION_BATCH, verbose=0)


class Branches(pynet.Layer):
    """Two dense layers on one input, joined by a merging layer."""

    def __init__(self, merge, units):
        super().__init__()
        self.left, self.right, self.merge = layers.Dense(units), layers.Dense(units), merge

    def call(self, inputs):
        return self.merge([self.left(inputs), self.right(inputs)])


class Residual(pynet.Layer):
    """The ReLU of the sum of two chains of layers on one input."""

    def __init__(self, main, shortcut):
        super().__init__()
        self.main, self.shortcut = main, shortcut

    def call(self, inputs):
        main, shortcut = (
            reduce(lambda x, layer: layer(x), chain, inputs) for chain in (self.main, self.shortcut)
        )
        return pynet.ops.relu(main + shortcut)


class Places(pynet.Layer):
    """Adds a learned vector for each step."""

    def build(self, input_shape):
        self.table = self.add_weight(input_shape[1:], "random_normal")

    def call(self, inputs):
        return inputs + self.table


class Transformer(pynet.Layer):
    """Self-attention and a GELU network, each behind a layer normalization."""

    def __init__(self, heads, head_size, hidden, causal=False):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.first = layers.LayerNormalization()
        self.attention = layers.MultiHeadAttention(heads, head_size)
        self.second = layers.LayerNormalization()
        self.widen, self.narrow = layers.Dense(hidden, "gelu"), layers.Dense(heads * head_size)

    def call(self, x):
        y = self.first(x)
        x = x + self.attention(y, y, use_causal_mask=self.causal)
        return x + self.narrow(self.widen(self.second(x)))


def dense_stack(*widths, activation="relu", output=None):
    *hidden, last = widths
    return [*(layers.Dense(units, activation) for units in hidden), layers.Dense(last, output)]
