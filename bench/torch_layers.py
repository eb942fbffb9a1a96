"""Translates the benchmarks' pynet layers, weights included, into PyTorch functions.

Tensors keep their channels last in memory, where PyTorch's CPU kernels are fastest, and are viewed
channels-first around the calls that need it.
"""

from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from bench.jobs import Branches, Places, Residual, Transformer
from pynet import layers

ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": F.relu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=0.2),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softsign": F.softsign,
    "softplus": F.softplus,
    "elu": F.elu,
    "selu": F.selu,
    "gelu": F.gelu,
    "silu": F.silu,
    "exponential": torch.exp,
    "softmax": partial(F.softmax, dim=-1),
    "log_softmax": partial(F.log_softmax, dim=-1),
}


def chain(*functions):
    def apply(x):
        for function in functions:
            x = function(x)
        return x

    return apply


def channels_first(function):
    return lambda x: function(x.movedim(x.ndim - 1, 1)).movedim(1, x.ndim - 1)


def activation_of(layer):
    name = layer.activation.__name__
    return torch.relu_ if name == "relu" else ACTIVATIONS[name]


def as_parameter(array):
    tensor = torch.tensor(array).contiguous()
    if tensor.ndim == 4:
        tensor = tensor.contiguous(memory_format=torch.channels_last)
    return tensor.requires_grad_()


def flip(images):
    for axis in 1, 2:
        images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(axis), images)
    return images


def shift(images, fraction):
    transforms = torch.eye(2, 3).repeat(len(images), 1, 1)
    transforms[:, :, 2].uniform_(-2 * fraction, 2 * fraction)
    grid = F.affine_grid(transforms, images.shape, align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _recurrent_weights(layer):
    kernel, recurrent, bias = weights = layer.get_weights()
    if not isinstance(layer, layers.GRU):
        return kernel.T, recurrent.T, bias, 0 * bias
    order = np.arange(3 * layer.units).reshape(3, -1)[[1, 0, 2]].ravel()  # the reset gate is first
    kernel, recurrent, bias = (x[:, order] for x in weights)
    return kernel.T, recurrent.T, *bias


class Translator:
    """Collects the `parameters` of what it translates. Its functions obey `training`."""

    def __init__(self):
        self.parameters = []
        self.training = False

    def translate(self, layer):
        match layer:
            case layers.Dense():
                kernel, bias = layer.get_weights()
                linear = partial(F.linear, weight=self._own(kernel.T), bias=self._own(bias))
                return chain(linear, activation_of(layer))
            case layers.Embedding():
                return partial(F.embedding, weight=self._own(*layer.get_weights()))
            case layers.BatchNormalization():
                return self._batch_normalization(layer)
            case layers.LayerNormalization():
                scale, offset = map(self._own, layer.get_weights())
                return lambda x: F.layer_norm(x, scale.shape, scale, offset, layer.epsilon)
            case layers.RNN():
                return self._recurrent(layer)
            case layers.Bidirectional():
                return self._recurrent(layer.forward_layer, layer.backward_layer)
            case Places():
                return partial(torch.add, other=self._own(*layer.get_weights()))
            case Transformer():
                return self._transformer(layer)
            case Branches():
                left, right, merge = map(self.translate, [layer.left, layer.right, layer.merge])
                return lambda x: merge(left(x), right(x))
            case Residual():
                main, shortcut = (
                    chain(*map(self.translate, c)) for c in (layer.main, layer.shortcut)
                )
                return lambda x: (main(x) + shortcut(x)).relu_()
        if hasattr(layer, "kernel_size"):
            return chain(channels_first(self._convolution(layer)), activation_of(layer))
        if perturb := _random(layer):
            return lambda x: perturb(x) if self.training else x
        return _spatial(layer) or _plain(layer)

    def _own(self, array):
        self.parameters.append(as_parameter(array))
        return self.parameters[-1]

    def _recurrent(self, *directions):
        """Return PyTorch's fused layer. It runs over any padding, which is faster than packing."""
        first, weights = directions[0], [x for y in directions for x in _recurrent_weights(y)]
        kind = getattr(torch.nn, type(first).__name__.removeprefix("Simple"))
        sizes = weights[0].shape[1], first.units
        module = kind(*sizes, batch_first=True, bidirectional=len(directions) == 2)
        for parameter, value in zip(module.parameters(), weights, strict=True):
            parameter.data = torch.tensor(value).contiguous()
            self.parameters.append(parameter)

        def apply(x):
            sequences, states = module(x)
            last = states[0] if kind is torch.nn.LSTM else states
            return sequences if first.return_sequences else last.transpose(0, 1).flatten(1)

        return apply

    def _transformer(self, block):
        *projections, kernel, bias = block.attention.get_weights()
        stacked = np.stack(projections[::2], 1).reshape(len(bias), -1), np.ravel(projections[1::2])
        project, merge = (
            partial(F.linear, weight=self._own(w.T), bias=self._own(b))
            for w, b in (stacked, (kernel.reshape(-1, len(bias)), bias))
        )
        first = self.translate(block.first)
        network = chain(*map(self.translate, [block.second, block.widen, block.narrow]))

        def apply(x):
            heads = project(first(x)).unflatten(-1, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
            y = F.scaled_dot_product_attention(*heads, is_causal=block.causal)
            x = x + merge(y.transpose(1, 2).flatten(2))
            return x + network(x)

        return apply

    def _batch_normalization(self, layer):
        scale, offset = map(self._own, layer.get_weights()[:2])
        averages = [torch.tensor(array) for array in layer.get_weights()[2:]]
        settings = 1 - layer.momentum, layer.epsilon
        return channels_first(
            lambda x: F.batch_norm(x, *averages, scale, offset, self.training, *settings)
        )

    def _convolution(self, layer):
        kernel, *pointwise = layer.get_weights()
        bias = self._own(pointwise.pop()) if layer.use_bias else None
        size, *_ = layer.kernel_size
        padding = size // 2 if layer.padding == "same" else 0
        groups = getattr(layer, "groups", 1)
        if hasattr(layer, "depth_multiplier"):
            kernel, groups = kernel.swapaxes(-1, -2), kernel.shape[-2]
        convolve = F.conv1d if kernel.ndim == 3 else F.conv2d
        if isinstance(layer, layers.Conv2DTranspose):
            convolve = F.conv_transpose2d

        def bind(kernel, bias=None, **geometry):
            weight = self._own(kernel.transpose(-1, -2, *range(kernel.ndim - 2)))
            return partial(convolve, weight=weight, bias=bias, **geometry)

        geometry = {
            "stride": layer.strides,
            "padding": padding,
            "dilation": layer.dilation_rate,
            "groups": groups,
        }
        if pointwise:
            return chain(bind(kernel, **geometry), bind(*pointwise, bias))
        convolution = bind(kernel, bias, **geometry)
        if padding and layer.strides == (2, 2):
            # Keras pads even sizes at the end alone. Training pads both sides, which spares a copy.
            exact = chain(partial(F.pad, pad=(0, 1, 0, 1)), partial(convolution, padding=0))
            return lambda x: convolution(x) if self.training else exact(x)
        if layer.padding == "causal":
            return chain(partial(F.pad, pad=(size - 1, 0)), convolution)
        return convolution


def _random(layer):
    match layer:
        case layers.Dropout():
            return partial(F.dropout, p=layer.rate)
        case layers.SpatialDropout2D():
            return channels_first(partial(F.dropout2d, p=layer.rate))
        case layers.GaussianNoise():
            return lambda x: x.add(torch.randn_like(x), alpha=layer.stddev)
        case layers.RandomFlip():
            return flip
        case layers.RandomTranslation():
            return channels_first(partial(shift, fraction=layer.height_factor[1]))
    return None


def _spatial(layer):
    match layer:
        case layers.MaxPooling1D():
            return channels_first(partial(F.max_pool1d, kernel_size=layer.pool_size))
        case layers.MaxPooling2D():
            return channels_first(partial(F.max_pool2d, kernel_size=layer.pool_size))
        case layers.AveragePooling1D():
            return channels_first(partial(F.avg_pool1d, kernel_size=layer.pool_size))
        case layers.AveragePooling2D():
            return channels_first(partial(F.avg_pool2d, kernel_size=layer.pool_size))
        case layers.GlobalMaxPooling1D() | layers.GlobalMaxPooling2D():
            return lambda x: x.flatten(1, -2).amax(1)
        case layers.GlobalAveragePooling1D() | layers.GlobalAveragePooling2D():
            return lambda x: x.flatten(1, -2).mean(1)
        case layers.UpSampling2D():
            return channels_first(partial(F.interpolate, scale_factor=layer.size))
        case layers.ZeroPadding2D():
            rows, columns = layer.padding
            return partial(F.pad, pad=(0, 0, *columns, *rows))
        case layers.Cropping2D():
            (top, bottom), (left, right) = layer.cropping
            return lambda x: x[:, top:-bottom, left:-right]
    return None


def _plain(layer):
    match layer:
        case layers.Activation():
            return activation_of(layer)
        case layers.ReLU():
            return torch.relu_
        case layers.Masking():
            return lambda x: x
        case layers.Flatten():
            return lambda x: x.flatten(1)
        case layers.Reshape():
            return lambda x: x.reshape(x.shape[0], *layer.target_shape)
        case layers.Permute():
            return lambda x: x.permute(0, *layer.dims)
        case layers.Rescaling():
            return lambda x: x * layer.scale + layer.offset
        case layers.Normalization():
            mean, variance = map(torch.tensor, layer.get_weights()[:2])
            scale = variance.rsqrt()
            return lambda x: (x - mean) * scale
        case layers.Lambda():
            return layer.function
        case layers.Add():
            return torch.add
        case layers.Multiply():
            return torch.mul
        case layers.Concatenate():
            return lambda *pair: torch.cat(pair, -1)
        case layers.Dot():
            return lambda a, b: (a * b).sum(-1, keepdim=True)
    raise TypeError(f"{type(layer).__name__} has no translation into PyTorch")
