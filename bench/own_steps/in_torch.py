"""Runs a case in eager PyTorch, with the batches already in tensors.

Networks are plain functions, which are faster than modules. Images are viewed channels-first once,
on the way in, so that no views stand between the layers.
"""

import itertools
from functools import partial

import torch
from torch.nn import functional as F

from bench.own_steps.cases import Library
from bench.own_steps.timing import fastest
from bench.torch_layers import activation_of, chain
from pynet import get_num_threads, layers


def _weights(model, layout):
    """Return a list of tensors for each layer, with the axes in PyTorch's order."""

    def convert(variable):
        tensor = torch.tensor(variable.numpy())
        if tensor.ndim == 4:
            tensor = tensor.permute(3, 2, 0, 1).clone(memory_format=layout)
        elif tensor.ndim == 2:
            tensor = tensor.T.clone(memory_format=torch.contiguous_format)
        return tensor.requires_grad_(variable.trainable)

    return [list(map(convert, layer.weights)) for layer in model.layers]


def _function(layer, weights, layout):
    match layer:
        case layers.Dense():
            return lambda x: F.linear(x, *weights)
        case layers.Conv2D() | layers.Conv2DTranspose():
            convolve = F.conv_transpose2d if isinstance(layer, layers.Conv2DTranspose) else F.conv2d
            padding = (layer.kernel_size[0] - layer.strides[0]) // 2 * (layer.padding == "same")
            return lambda x: convolve(x, *weights, stride=layer.strides, padding=padding)
        case layers.BatchNormalization():
            arguments = *weights[2:], *weights[:2], True, 1 - layer.momentum, layer.epsilon
            return lambda x: F.batch_norm(x, *arguments)
        case layers.ReLU():
            return torch.relu_
        case layers.LeakyReLU():
            return partial(F.leaky_relu_, negative_slope=layer.negative_slope)
        case layers.Flatten():
            return lambda x: x.permute(0, 2, 3, 1).flatten(1)
        case layers.Reshape():
            return lambda x: _channels_first(x.view(-1, *layer.target_shape), layout)
    raise TypeError(f"{type(layer).__name__} has no translation into PyTorch")


def _channels_first(images, layout):
    return images.permute(0, 3, 1, 2).contiguous(memory_format=layout)


def _network(model, weights, layout):
    functions = [partial(_channels_first, layout=layout)] if len(model.input_shape) == 4 else []
    for layer, own in zip(model.layers, weights, strict=True):
        functions.append(_function(layer, own, layout))
        if hasattr(layer, "activation") and layer.activation.__name__ != "linear":
            functions.append(activation_of(layer))
    if len(model.output_shape) == 4:
        functions.append(lambda x: x.permute(0, 2, 3, 1))
    return chain(*functions)


class Torch(Library):
    """Autograd records only within `minimize`, and derives only the gradients that it applies."""

    array, concatenate, exp = torch.from_numpy, torch.cat, torch.exp
    normal, uniform = torch.randn, torch.rand
    softmax = staticmethod(partial(torch.softmax, dim=1))
    norm = staticmethod(partial(torch.linalg.vector_norm, dim=1))
    largest = staticmethod(partial(torch.amax, dim=1))
    binary = staticmethod(F.binary_cross_entropy_with_logits)
    sparse = soft = staticmethod(F.cross_entropy)
    squared, huber = staticmethod(F.mse_loss), staticmethod(F.huber_loss)

    def __init__(self, case, threads=1, adam="fused", layout=torch.channels_last):
        super().__init__(case)
        self.step, self.threads, self.networks, self.weights = case.step, threads, {}, {}
        self.settings = f"{threads} thread{'s' * (threads > 1)}, {adam}"
        self.settings += ", channels first" * (layout != torch.channels_last)
        for name, model in case.networks.items():
            weights = _weights(model, layout)
            self.networks[name] = _network(model, weights, layout)
            self.weights[name] = [w for own in weights for w in own if w.requires_grad]
        self.optimizers = {
            names: torch.optim.Adam(
                [w for name in names for w in self.weights[name]], eps=1e-7, **{adam: True}
            )
            for names in case.optimized
        }
        self.batches = [tuple(map(self.array, batch)) for batch in case.batches()]

    def minimize(self, loss, *names):
        optimizer = self.optimizers[names]
        weights = optimizer.param_groups[0]["params"]
        for weight in weights:  # zero_grad does the same, more slowly
            weight.grad = None
        with torch.enable_grad():
            value = loss()
        value.backward(inputs=weights)
        optimizer.step()
        return value

    def slope(self, function, x):
        x = x if x.requires_grad else x.detach().requires_grad_()
        results = function(x)
        ones = torch.ones_like(results[0])
        return *torch.autograd.grad(results[0], x, ones, create_graph=True), *results

    def follow(self, name, leader, rate):
        torch._foreach_lerp_(self.weights[name], self.weights[leader], rate)

    def pick(self, x, columns):
        return x.gather(1, columns[:, None]).squeeze(1)

    @torch.no_grad()
    def run(self, steps):
        threads = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(True)  # Adam's averages for idle units decay into that slow range
        try:
            for batch in self.batches[:steps]:
                loss = self.step(self, *batch)
            return loss.item()
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)


def torch_finalists(case):
    """Return the fastest kind of Adam and layout of images on one thread, and on all threads."""
    has_images = any(len(model.input_shape) == 4 for model in case.networks.values())
    layouts = [torch.channels_last, torch.contiguous_format][: 1 + has_images]
    settings = list(itertools.product(["fused", "foreach"], layouts))
    return [
        fastest([Torch(case, threads, *each) for each in settings], case.steps)
        for threads in {1, get_num_threads()}
    ]
