"""Naive NumPy versions of the kernels, which share no code with pynet.

Each operation returns its value and a pullback, which maps the gradient for that value to a list
with the gradient for each array argument. Images are NHWC.
"""

import itertools

import numpy as np


def finite_differences(function, arrays, step=1e-6):
    """Return the gradient of a scalar function with respect to each of its float64 arguments."""
    arrays = [np.array(array) for array in arrays]
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            middle = array[index]
            array[index] = middle + step
            above = function(*arrays)
            array[index] = middle - step
            below = function(*arrays)
            array[index] = middle
            gradient[index] = (above - below) / (2 * step)
    return gradients


def unbroadcast(gradient, shape):
    """Sum a gradient over the axes along which an array of this shape was repeated."""
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


def matmul(a, b):
    def pullback(g):
        return [unbroadcast(g @ b.mT, a.shape), unbroadcast(a.mT @ g, b.shape)]

    return a @ b, pullback


def add(a, b):
    return a + b, lambda g: [unbroadcast(g, a.shape), unbroadcast(g, b.shape)]


def relu(x):
    return np.maximum(x, 0), lambda g: [g * (x > 0)]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    y = powers / powers.sum(-1, keepdims=True)
    return y, lambda g: [y * (g - (g * y).sum(-1, keepdims=True))]


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    y = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return y, lambda g: [g - np.exp(y) * g.sum(-1, keepdims=True)]


def cross_entropy(logits, labels):
    logs, through_logs = log_softmax(logits)
    hot = labels[..., None] == np.arange(logits.shape[-1])
    return -(logs * hot).sum(-1), lambda g: through_logs(-g[..., None] * hot)


class Windows:
    """The cells that a sliding window covers in a padded image or volume."""

    def __init__(self, shape, size, strides, padding, dilation=1):
        lengths = np.array(shape[1:-1])
        size, strides, dilation, _ = np.broadcast_arrays(size, strides, dilation, lengths)
        reach = (size - 1) * dilation + 1
        counts = -(-lengths // strides) if padding == "same" else (lengths - reach) // strides + 1
        extra = np.maximum((counts - 1) * strides + reach - lengths, 0)
        before = extra // 2
        self._widths = [(0, 0), *zip(before, extra - before, strict=True), (0, 0)]
        self._inside = np.s_[:, *map(slice, before, before + lengths)]
        self._shape = shape
        self._taps = []
        for tap in itertools.product(*map(range, size)):
            first = tap * dilation
            self._taps.append(np.s_[:, *map(slice, first, first + counts * strides, strides)])

    def gather(self, x, fill=0.0):
        """Return an array of shape (cells of a window, images, down, across, channels)."""
        padded = np.pad(x, self._widths, constant_values=fill)
        return np.stack([padded[tap] for tap in self._taps])

    def scatter(self, cells):
        """Add each cell back to where `gather` found it."""
        padded = np.pad(np.zeros(self._shape), self._widths)
        for tap, values in zip(self._taps, cells, strict=True):
            padded[tap] += values
        return padded[self._inside]


def conv(x, kernel, strides=1, padding="valid", dilation_rate=1):
    *size, depth, filters = kernel.shape
    groups = x.shape[-1] // depth
    windows = Windows(x.shape, size, strides, padding, dilation_rate)
    cells = windows.gather(x)
    patches = cells.reshape(len(cells), -1, groups, depth)
    weights = kernel.reshape(len(cells), depth, groups, filters // groups)

    def pullback(g):
        g = g.reshape(-1, groups, filters // groups)
        for_cells = np.einsum("pgf,tcgf->tpgc", g, weights, optimize=True)
        for_kernel = np.einsum("tpgc,pgf->tcgf", patches, g, optimize=True)
        return [windows.scatter(for_cells.reshape(cells.shape)), for_kernel.reshape(kernel.shape)]

    y = np.einsum("tpgc,tcgf->pgf", patches, weights, optimize=True)
    return y.reshape(*cells.shape[1:-1], filters), pullback


def depthwise_conv(x, kernel, *arguments, **settings):
    y, grouped = conv(x, kernel.reshape(*kernel.shape[:-2], 1, -1), *arguments, **settings)

    def pullback(g):
        for_x, for_kernel = grouped(g)
        return [for_x, for_kernel.reshape(kernel.shape)]

    return y, pullback


def conv_transpose(x, kernel, strides=1, padding="valid", dilation_rate=1):
    """The adjoint of `conv`, with Keras's rule for the size of the result."""
    lengths = np.array(x.shape[1:-1]) * strides
    if padding == "valid":
        reach = (np.array(kernel.shape[:-2]) - 1) * dilation_rate + 1
        lengths += np.maximum(reach - strides, 0)
    settings = strides, padding, dilation_rate

    def pullback(g):
        for_x, adjoint = conv(g, kernel, *settings)
        return [for_x, adjoint(x)[1]]

    _, adjoint = conv(np.zeros((len(x), *lengths, kernel.shape[-2])), kernel, *settings)
    return adjoint(x)[0], pullback


def max_pool(x, pool_size, strides=None, padding="valid"):
    windows = Windows(x.shape, pool_size, strides or pool_size, padding)
    cells = windows.gather(x, -np.inf)
    is_first_maximum = np.equal.outer(np.arange(len(cells)), cells.argmax(0))
    return cells.max(0), lambda g: [windows.scatter(g * is_first_maximum)]


def average_pool(x, pool_size, strides=None, padding="valid"):
    windows = Windows(x.shape, pool_size, strides or pool_size, padding)
    inside = windows.gather(np.ones(x.shape))
    shares = inside / inside.sum(0)
    return (windows.gather(x) * shares).sum(0), lambda g: [windows.scatter(g * shares)]


def chain(x, *steps):
    """Apply each step, an oracle and its further arguments, to the result of the one before."""
    pullbacks = []
    for oracle, *arguments in steps:
        x, step_back = oracle(x, *arguments)
        pullbacks.append(step_back)

    def pullback(g):
        gradients = []
        for step_back in reversed(pullbacks):
            g, *others = step_back(g)
            gradients = others + gradients
        return [g, *gradients]

    return x, pullback
