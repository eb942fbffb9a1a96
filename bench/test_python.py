"""Small calls around a user's own Python, where the time goes to the library and not to kernels."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pynet
from bench.torch_peer import stepper
from pynet import layers, ops

X = np.random.default_rng(0).standard_normal((32, 16), np.float32)
Y = X[:, :1].copy()
TENSORS = torch.from_numpy(X), torch.from_numpy(Y)


class Subclassed(pynet.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = layers.Dense(32), layers.Dense(32), layers.Dense(1)

    def call(self, inputs):
        return self.last(ops.relu(self.second(ops.relu(self.first(inputs)))))


def built_in():
    stack = [layers.Dense(32, "relu"), layers.Dense(32, "relu"), layers.Dense(1)]
    return pynet.Sequential([pynet.Input((16,)), *stack])


class Peer(nn.Module):
    """A model's twin. It calls functions on a plain list, which is faster than calling modules."""

    def __init__(self, model):
        super().__init__()
        self.weights = [torch.tensor(w.T.copy(), requires_grad=True) for w in model.get_weights()]

    def parameters(self):
        return self.weights

    def forward(self, x):
        w1, b1, w2, b2, w3, b3 = self.weights
        return F.linear(F.linear(F.linear(x, w1, b1).relu_(), w2, b2).relu_(), w3, b3)


MODELS = {"built in": built_in, "subclassed": Subclassed}


@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("case", MODELS)
def test_one_row(measure, case, contender):
    """One row of predict on three dense layers. PyTorch is given a tensor, and returns one."""
    model, row = MODELS[case](), X[:1].copy()
    expected = model.predict(row)
    peer, tensor = Peer(model), torch.from_numpy(row)
    with torch.inference_mode():
        calls = {"pynet": lambda: model.predict(row), "torch": lambda: peer(tensor)}
        np.testing.assert_allclose(measure(calls[contender]), expected, atol=1e-5)


class Penalized:
    """A user's loss, for either library. It reads a coefficient that the user may change."""

    def __init__(self, library):
        self.library, self.coefficient = library, 0.1

    def loss(self, y_true, y_pred):
        mean, penalty = self.library.mean, self.library.abs(y_pred)
        return mean((y_true - y_pred) ** 2) + self.coefficient * mean(penalty)


def trainer(contender, loss):
    """Return a function that takes a step, and one that sets whether the first layer trains."""
    model = built_in()
    if contender == "pynet":
        model.compile("adam", loss or "mse")
        first = model.layers[0]
        return lambda: model.train_on_batch(X, Y), lambda on: setattr(first, "trainable", on)
    peer = Peer(model)
    step = stepper(peer, loss or F.mse_loss)
    return lambda: step(*TENSORS), lambda on: [w.requires_grad_(on) for w in peer.weights[:2]]


@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("case", ["built-in loss", "user's loss", "annealed at each batch"])
def test_train_on_batch(measure, case, contender):
    """One call of train_on_batch on three dense layers, with Adam."""
    penalized = Penalized(ops if contender == "pynet" else torch)
    step, _ = trainer(contender, None if case == "built-in loss" else penalized.loss)

    def anneal():
        penalized.coefficient *= 0.9999
        return step()

    assert np.isfinite(measure(anneal if case == "annealed at each batch" else step))


@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("case", ["left alone", "toggled"])
def test_trainable(measure, case, contender):
    """Two calls of train_on_batch. Toggling freezes a layer for the first, as a GAN does."""
    step, set_trainable = trainer(contender, None)

    def toggle():
        set_trainable(False)
        step()
        set_trainable(True)
        return step()

    assert np.isfinite(measure(toggle if case == "toggled" else lambda: step() + step()))


@pytest.mark.parametrize("contender", ["pynet", "torch", "torch_foreach"])
@pytest.mark.parametrize("case", ["six weights"])
def test_moving_average(measure, case, contender):
    """a.assign(0.99 * a + 0.01 * b) for each weight. PyTorch's foreach does all in one call."""
    models = built_in(), built_in()
    ours, theirs = [model.weights for model in models], [Peer(model).weights for model in models]

    def assign():
        for a, b in zip(*ours, strict=True):
            a.assign(0.99 * a + 0.01 * b)

    def copy():
        for a, b in zip(*theirs, strict=True):
            a.copy_(0.99 * a + 0.01 * b)

    def foreach():
        torch._foreach_lerp_(*theirs, 0.01)

    with torch.no_grad():
        measure({"pynet": assign, "torch": copy, "torch_foreach": foreach}[contender])
