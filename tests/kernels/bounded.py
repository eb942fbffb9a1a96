"""The oracles again, on values that carry the size of their terms.

Rounding errs by a share of the terms that a sum adds up, however much they cancel. So each element
has a bound of its own, which a large result elsewhere in the array does not widen.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tests import oracles

TILE = 8
"""The most pixels along a side of a tile of Winograd's method."""

DOUBT = 1e-4
"""Within this share of its terms, rounding may move a value across a corner or a tie."""


class Sum(NamedTuple):
    value: np.ndarray
    terms: np.ndarray  # for each element, the sum of the absolute values of its terms


def as_sum(x):
    """Take a plain array's elements as sums of one term."""
    return x if isinstance(x, Sum) else Sum(x, np.abs(x))


def linear(oracle, operands=1):
    """Bound an oracle that adds up its first operands, or their products, and subtracts nothing."""

    def bounded(*arguments, **settings):
        values, terms = zip(*map(as_sum, arguments[:operands]), strict=True)
        y, pullback = oracle(*values, *arguments[operands:], **settings)
        y_terms, terms_back = oracle(*terms, *arguments[operands:], **settings)
        return Sum(y, y_terms), lambda g: list(map(Sum, pullback(g.value), terms_back(g.terms)))

    return bounded


matmul = linear(oracles.matmul, 2)
add = linear(oracles.add, 2)
depthwise_conv = linear(oracles.depthwise_conv, 2)
average_pool = linear(oracles.average_pool)


def through(pullback):
    """Bound a pullback that only routes the gradient."""
    return lambda g: list(map(Sum, pullback(g.value), pullback(g.terms)))


def relu(x):
    value, terms = as_sum(x)
    y, pullback = oracles.relu(value)
    return Sum(y, terms * (value >= -DOUBT * terms)), through(pullback)


def max_pool(x, pool_size, strides=None, padding="valid"):
    value, terms = as_sum(x)
    y, pullback = oracles.max_pool(value, pool_size, strides, padding)
    windows = oracles.Windows(value.shape, pool_size, strides or pool_size, padding)
    cells, doubts = windows.gather(value, -np.inf), DOUBT * windows.gather(terms)
    may_win = cells + doubts >= (cells - doubts).max(0)
    return Sum(y, (windows.gather(terms) * may_win).max(0)), through(pullback)


def softmax(x):
    y, pullback = oracles.softmax(x)

    def bounded(g):
        return [Sum(*pullback(g.value), y * (g.terms + (g.terms * y).sum(-1, keepdims=True)))]

    return as_sum(y), bounded


def log_softmax(x):
    y, pullback = oracles.log_softmax(x)

    def bounded(g):
        return [Sum(*pullback(g.value), g.terms + np.exp(y) * g.terms.sum(-1, keepdims=True))]

    # A logarithm turns the relative error of the sum of exponentials into an absolute one.
    return Sum(y, abs(y) + 1), bounded


def cross_entropy(logits, labels):
    y, pullback = oracles.cross_entropy(logits, labels)
    hot = labels[..., None] == np.arange(logits.shape[-1])
    terms = oracles.softmax(logits)[0] + hot
    return Sum(y, y + 1), lambda g: [Sum(*pullback(g.value), g.terms[..., None] * terms)]


def suits_winograd(kernel, channels, strides, dilation_rate):
    """Say whether docs/architecture.md allows the method, once strides are folded into channels."""
    *size, depth, filters = kernel.shape
    taps = -(-np.array(size) // strides)
    is_plain = depth == channels and np.all(np.equal(dilation_rate, 1))
    overlaps = np.all((strides == 1) | (taps > 1))
    is_wide = min(depth * strides.prod(), filters) >= 8
    return is_plain and overlaps and is_wide and 2 <= taps.max() <= 7


def nearby(terms, strides=(1, 1)):
    """Return the largest terms of the same image and channel that can share a tile with each."""
    return ndimage.maximum_filter(terms, [2 * TILE * step - 1 for step in strides], axes=(1, 2))


def convolution(oracle, is_transposed):
    """Bound a convolution. If it may be `tiled`, an element answers for its neighbours' terms."""

    def bounded(x, kernel, strides=1, padding="valid", dilation_rate=1, *, tiled=False):
        x, kernel, settings = as_sum(x), as_sum(kernel), (strides, padding, dilation_rate)
        y, pullback = linear(oracle, 2)(x, kernel, *settings)
        steps, channels = np.broadcast_to(strides, 2), (y if is_transposed else x).value.shape[3]
        if not (tiled and suits_winograd(kernel.value, channels, steps, dilation_rate)):
            return y, pullback
        x_steps, y_steps = ((1, 1), steps) if is_transposed else (steps, (1, 1))

        def over_tiles(g):
            for_x, for_kernel = pullback(g)
            _, mixed = oracle(nearby(x.terms, x_steps), kernel.terms, *settings)[1](g.terms)
            any_tap = np.broadcast_to(mixed.max((0, 1)), mixed.shape)
            return [Sum(for_x.value, nearby(for_x.terms, x_steps)), Sum(for_kernel.value, any_tap)]

        return Sum(y.value, nearby(y.terms, y_steps)), over_tiles

    return bounded


conv = convolution(oracles.conv, is_transposed=False)
conv_transpose = convolution(oracles.conv_transpose, is_transposed=True)
