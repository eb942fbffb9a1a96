"""What each function of `pynet.ops` means. Names that are not defined here are NumPy's."""

from types import SimpleNamespace

import numpy as np
from scipy import special

from tests import oracles


def __getattr__(name):
    return getattr(np, name)


def _value_of(oracle):
    return lambda *arguments, **settings: oracle(*arguments, **settings)[0]


conv = _value_of(oracles.conv)
conv_transpose = _value_of(oracles.conv_transpose)
depthwise_conv = _value_of(oracles.depthwise_conv)
max_pool = _value_of(oracles.max_pool)
average_pool = _value_of(oracles.average_pool)
relu = _value_of(oracles.relu)
erf = special.erf
sigmoid = special.expit
log_sigmoid = special.log_expit
logsumexp = special.logsumexp
softmax = special.softmax
log_softmax = special.log_softmax
norm = np.linalg.norm
convert_to_tensor = np.asarray
amax, amin = np.max, np.min


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * (np.exp(x) - 1))


def selu(x):
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def gelu(x, approximate=True):
    if approximate:
        return x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))
    return x * special.ndtr(x)


def leaky_relu(x):
    return np.maximum(x, 0.2 * x)


def silu(x):
    return x / (1 + np.exp(-x))


swish = silu


def softsign(x):
    return x / (1 + np.abs(x))


def moments(x, axes):
    return x.mean(axes), x.var(axes)


def normalize(x, axis=-1, order=2):
    return x / np.linalg.norm(x, order, axis, keepdims=True)


def rms_normalization(x, scale=None, axis=-1, epsilon=1e-7):
    x = np.moveaxis(x, axis, -1)
    unit = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + epsilon)
    return np.moveaxis(unit if scale is None else unit * scale, -1, axis)


def layer_normalization(x, gamma=None, beta=0, axis=-1, epsilon=1e-7):
    scaled = rms_normalization(x - x.mean(axis, keepdims=True), gamma, axis, epsilon)
    return np.moveaxis(np.moveaxis(scaled, axis, -1) + beta, -1, axis)


def dot_product_attention(query, key, value, bias):
    key, value = (np.repeat(x, query.shape[2] // x.shape[2], 2) for x in (key, value))
    scores = np.einsum("bqhw,bkhw->bhqk", query, key) / np.sqrt(query.shape[3]) + bias
    return np.einsum("bhqk,bkhw->bqhw", softmax(scores, -1), value)


def _extract_patches(x, size, strides=None, dilation_rate=1, padding="valid"):
    """Each output channel of this convolution picks one cell and channel of the window."""
    shape = *np.broadcast_to(size, 2), x.shape[-1]
    picks = np.eye(np.prod(shape)).reshape(*shape, -1)
    return conv(x, picks, strides or size, padding, dilation_rate=dilation_rate)


image = SimpleNamespace(extract_patches=_extract_patches)


def cast(x, dtype):
    return x.astype(dtype)


def divide_no_nan(a, b):
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b != 0)


def one_hot(x, num_classes, axis=-1):
    return np.moveaxis(np.eye(num_classes)[x], -1, axis)


def rsqrt(x):
    return x**-0.5


def softplus(x):
    return np.logaddexp(0, x)


def softmax_cross_entropy(labels, logits):
    return oracles.cross_entropy(logits, labels)[0]


def unstack(x, axis=0):
    return list(np.moveaxis(x, axis, 0))


def argsort(x, axis=-1):
    return np.argsort(x, axis, kind="stable")


def top_k(x, k, axis=-1):
    """The last k of a stable sort from the other end are the largest, with the first tie last."""
    order = x.shape[axis] - 1 - np.flip(argsort(np.flip(x, axis), axis), axis)
    order = np.take(order, np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


def _block(x, starts, sizes):
    starts = [start + n * (start < 0) for start, n in zip(starts, x.shape, strict=True)]
    return tuple(np.s_[a : None if n == -1 else a + n] for a, n in zip(starts, sizes, strict=True))


def slice(x, starts, sizes):
    return x[_block(x, starts, sizes)]


def slice_update(x, starts, updates):
    result = x.copy()
    result[_block(x, starts, updates.shape)] = updates
    return result


def scatter(indices, values, shape):
    return scatter_update(np.zeros(shape, values.dtype), indices, values, "add")


def scatter_update(x, indices, updates, reduction=None):
    combine = {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}
    result, indices = x.copy(), np.asarray(indices)
    updates = np.broadcast_to(updates, indices.shape[:-1] + x.shape[indices.shape[-1] :])
    for i in np.ndindex(indices.shape[:-1]):
        at = tuple(indices[i])
        result[at] = combine[reduction](result[at], updates[i]) if reduction else updates[i]
    return result


def segment_sum(data, ids, count):
    return np.stack([data[np.equal(ids, i)].sum(0, data.dtype) for i in range(count)])
