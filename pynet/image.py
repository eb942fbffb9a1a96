"""Convolution, pooling and ReLU on plain arrays: one image, or a stack along the leading axes."""

import functools
from collections.abc import Sequence

import numpy as np

from pynet import config, graph, ops
from pynet._typing import Array, TensorLike
from pynet.graph import Tensor

# SciPy's name for each way to continue an image, and NumPy's.
_PADDINGS = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}


def convolve(image, kernel, mode="reflect", cval=0):
    """Convolve as `scipy.ndimage.convolve` does."""
    image, kernel = np.asarray(image), np.asarray(kernel)
    return _program(image.shape, kernel.shape, mode, cval)(image, kernel)


@functools.lru_cache(64)
def _program(shape, size, mode, cval):
    x, k = graph.placeholder(shape, "float64"), graph.placeholder(size, "float64")
    stack = ops.reshape(x, (-1, *shape[-2:], 1))
    margins = [(0, 0), *(((n - 1) // 2, n // 2) for n in size), (0, 0)]
    padded = ops.pad(stack, margins, _PADDINGS[mode], cval)
    y = ops.conv(padded, k[::-1, ::-1, None, None], data_format="channels_last")
    return graph.function([x, k], ops.reshape(y, shape))


def max_pool(image, size=2):
    """Return the maximum of each block, ragged ones included."""
    image = np.asarray(image)
    down, across = np.broadcast_to(size, 2).tolist()
    *stack, h, w = image.shape
    x = ops.pad(image, [(0, 0)] * len(stack) + [(0, -h % down), (0, -w % across)], "edge")
    return ops.max(x.reshape(*stack, -(-h // down), down, -(-w // across), across), axis=(-3, -1))


def relu(image):
    """Return the image with zeros for its negative pixels."""
    return ops.relu(image)
