"""How time grows with the number of batch shapes, the steps of a Python loop, and the layers."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pynet
from bench.torch_peer import stepper
from pynet import layers, ops

BATCH, WORDS, WIDTH = 32, 1000, 32
LENGTHS = {"one length": [100] * 100, "100 lengths": range(50, 150)}
STEPS = {"100 steps": 100, "1,000 steps": 1000}
DEPTHS = {"100 layers": 100, "1,000 layers": 1000}


def sentences(length):
    rng = np.random.default_rng(length)
    return rng.integers(WORDS, size=(BATCH, length)), rng.standard_normal((BATCH, 1), np.float32)


def text_model(length, *middle):
    start = [pynet.Input((length,), dtype="int64"), layers.Embedding(WORDS, WIDTH)]
    model = pynet.Sequential([*start, *middle, layers.Dense(1)])
    model.compile("adam", "mse")
    return model


class TextPeer(nn.Module):
    def __init__(self, middle, width):
        super().__init__()
        self.table, self.middle, self.last = nn.Embedding(WORDS, WIDTH), middle, nn.Linear(width, 1)

    def forward(self, words):
        return self.last(self.middle(self.table(words)))


class ConvolutionsPeer(nn.Module):
    """Images of one row stay channels-last, as the embedding leaves them. Conv1d would copy."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(WIDTH, 64, (1, 5)), nn.Conv2d(64, 64, (1, 3))
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        x = self.second(self.first(x[:, None].permute(0, 3, 1, 2)).relu_()).relu_()
        return F.max_pool2d(x, x.shape[2:]).flatten(1)


@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("case", LENGTHS)
def test_lengths(measure, case, contender):
    """A step of a text network after its first epoch, on batches of about 100 words."""
    batches = list(map(sentences, LENGTHS[case]))
    convolutions = [layers.Conv1D(64, size, activation="relu") for size in (5, 3)]
    model = text_model(None, *convolutions, layers.GlobalMaxPooling1D())
    step = stepper(TextPeer(ConvolutionsPeer(), 64), F.mse_loss)
    tensors = [tuple(map(torch.from_numpy, batch)) for batch in batches]
    epochs = {
        "pynet": lambda: model.fit(batches, verbose=0).history["loss"],
        "torch": lambda: list(itertools.starmap(step, tensors)),
    }
    assert np.isfinite(measure(epochs[contender], len(batches))).all()


class Loop(layers.Layer):
    def build(self, input_shape):
        self.kernel, self.recurrent = (self.add_weight((WIDTH, WIDTH)) for _ in range(2))

    def call(self, inputs):
        state = ops.tanh(inputs[:, 0] @ self.kernel)
        for time in range(1, inputs.shape[1]):
            state = ops.tanh(inputs[:, time] @ self.kernel + state @ self.recurrent)
        return state


class LoopPeer(nn.Module):
    """It unbinds the steps, because the gradient of each slice would be as large as the whole."""

    def __init__(self):
        super().__init__()
        self.kernel, self.recurrent = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(WIDTH, WIDTH))) for _ in range(2)
        )

    def forward(self, inputs):
        (first, *others), kernel, recurrent = inputs.unbind(1), self.kernel, self.recurrent
        state = torch.tanh(first @ kernel)
        for x in others:
            state = torch.addmm(x @ kernel, state, recurrent).tanh_()
        return state


@pytest.mark.usefixtures("own_heap", "no_subnormals")
@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("case", STEPS)
def test_loop(measure, case, contender):
    """One call of train_on_batch on an RNN that is a Python loop, behind an embedding."""
    batch = sentences(STEPS[case])
    model, tensors = text_model(STEPS[case], Loop()), tuple(map(torch.from_numpy, batch))
    step = stepper(TextPeer(LoopPeer(), WIDTH), F.mse_loss)
    calls = {"pynet": lambda: model.train_on_batch(*batch), "torch": lambda: step(*tensors)}
    assert np.isfinite(measure(calls[contender]))


def deepen_with_pynet(depth, x, trains):
    model = pynet.Sequential([pynet.Input(x.shape[1:])])
    for _ in range(depth):
        model.add(layers.Dense(x.shape[1], "tanh"))
    if trains:
        model.compile("adam", "mse")
        model.train_on_batch(x, x)


def deepen_with_torch(depth, x, trains):
    network, x = nn.Sequential(), torch.from_numpy(x)
    for _ in range(depth):
        network.extend([nn.Linear(x.shape[1], x.shape[1]), nn.Tanh()])
    if trains:
        stepper(network, F.mse_loss)(x, x)


@pytest.mark.usefixtures("own_heap", "no_subnormals")
@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("stage", ["add", "add and first step"])
@pytest.mark.parametrize("case", DEPTHS)
def test_depth(measure, case, stage, contender):
    """Adding dense layers to a Sequential model, for each layer: level if time follows depth."""
    deepen = {"pynet": deepen_with_pynet, "torch": deepen_with_torch}[contender]
    x = np.random.default_rng(0).standard_normal((BATCH, 16), np.float32)
    measure(lambda: deepen(DEPTHS[case], x, stage != "add"), DEPTHS[case])
