"""Trains a model beside copies of its networks in PyTorch, which computes in float64."""

import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

from pynet import layers

ROWS, BATCH_SIZE = 44, 8  # six steps, of which the last is short
TOLERANCES = {"float32": 1e-6, "float64": 1e-13}
LEAST_CHANGE = 1e-3  # of each array of weights that is trained

ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class Twin:
    """A Sequential model in PyTorch. Images and weights keep Keras's order of axes."""

    def __init__(self, network):
        self.network, self.start, self.training_calls = network, network.get_weights(), 0
        self.by_layer = {
            layer: [
                torch.tensor(weight.numpy(), dtype=torch.float64, requires_grad=weight.trainable)
                for weight in layer.weights
            ]
            for layer in network.layers
        }
        self.weights = [weight for weights in self.by_layer.values() for weight in weights]
        self.parameters = [weight for weight in self.weights if weight.requires_grad]

    def __call__(self, x, training=False):
        self.training_calls += training
        for layer, weights in self.by_layer.items():
            if isinstance(layer, layers.BatchNormalization):
                x = self._normalize(layer, x, training, *weights)
            else:
                x = _apply(layer, x, *weights)
        return x

    def _normalize(self, layer, x, training, gamma, beta, mean, variance):
        rows = x.flatten(0, -2)
        if training:  # PyTorch's own averages aren't debiased, and divide the variance by n - 1
            rate = (1 - layer.momentum) / (1 - layer.momentum**self.training_calls)
            mean.lerp_(rows.detach().mean(0), rate)
            variance.lerp_(rows.detach().var(0, correction=0), rate)
            mean = variance = None
        y = functional.batch_norm(rows, mean, variance, gamma, beta, training, eps=layer.epsilon)
        return y.reshape(x.shape)


def _apply(layer, x, kernel=None, bias=0):
    match layer:
        case layers.Flatten():
            return x.flatten(1)
        case layers.Reshape():
            return x.reshape(-1, *layer.target_shape)
        case layers.GlobalAveragePooling2D():
            return x.mean((1, 2))
        case layers.LeakyReLU():
            return functional.leaky_relu(x, layer.negative_slope)
        case layers.Dense():
            y = x @ kernel
        case layers.Conv2DTranspose():
            y = _convolve(functional.conv_transpose2d, layer, x, kernel)
        case layers.Conv2D():
            y = _convolve(functional.conv2d, layer, x, kernel)
    return ACTIVATIONS[layer.get_config()["activation"]](y + bias)


def _convolve(function, layer, x, kernel):
    """Convolve as Keras does, for windows whose "same" padding is equal on both sides."""
    padding = (len(kernel) - layer.strides[0]) // 2 if layer.padding == "same" else 0
    y = function(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), None, layer.strides, padding)
    return y.permute(0, 2, 3, 1)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def batches_of(data):
    for start in range(0, ROWS, BATCH_SIZE):
        yield {name: column[start : start + BATCH_SIZE] for name, column in data.items()}


def _as_type(column, dtype):
    return column.astype(dtype) if column.dtype.kind == "f" else column


def compare(train, dtype, model, torch_step, data, trained, frozen=()):
    """Give both libraries each batch of a dict of arrays, and compare the losses and weights.

    `torch_step` takes a batch as keywords and returns its loss. `trained` and `frozen` are twins.
    """
    data = {name: _as_type(column, dtype) for name, column in data.items()}
    total, tolerance = 0, TOLERANCES[dtype]
    for batch in batches_of(data):
        tensors = {name: torch.tensor(_as_type(x, "float64")) for name, x in batch.items()}
        total += torch_step(**tensors).item() * len(batch["x"])
    assert_allclose(train(model, data), total / ROWS, rtol=tolerance)

    for twin in trained:
        for weight, start, expected in zip(
            twin.network.weights, twin.start, twin.weights, strict=True
        ):
            assert weight.dtype == dtype
            assert_allclose(weight.numpy(), expected.detach(), 0, tolerance, err_msg=repr(weight))
            assert np.abs(weight.numpy() - start).max() > LEAST_CHANGE, weight
    for twin in frozen:
        for weight, start in zip(twin.network.get_weights(), twin.start, strict=True):
            assert_array_equal(weight, start)
