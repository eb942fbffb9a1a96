"""Trains a classifier with Adam in JAX, as one compiled `scan` over the whole epoch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.jobs import Places, Transformer
from pynet import layers

RATE, BETA_1, BETA_2, EPSILON = 1e-3, 0.9, 0.999, 1e-7
ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
}


def recurrent(layer, weights, x):
    """Return a layer's outputs in the order of the inputs. It runs over any padding."""
    kernel, recurrent_kernel, bias = weights

    def simple(states, given):
        h = jnp.tanh(given + states[0] @ recurrent_kernel)
        return [h], h

    def gru(states, given):
        z, r, n = jnp.split(given, 3, -1)
        h_z, h_r, h_n = jnp.split(states[0] @ recurrent_kernel + bias[1], 3, -1)
        z = jax.nn.sigmoid(z + h_z)
        h = z * states[0] + (1 - z) * jnp.tanh(n + jax.nn.sigmoid(r + h_r) * h_n)
        return [h], h

    def lstm(states, given):
        i, f, candidate, o = jnp.split(given + states[0] @ recurrent_kernel, 4, -1)
        c = jax.nn.sigmoid(f) * states[1] + jax.nn.sigmoid(i) * jnp.tanh(candidate)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return [h, c], h

    cell = {layers.SimpleRNN: simple, layers.GRU: gru, layers.LSTM: lstm}[type(layer)]
    starts = [jnp.zeros((len(x), layer.units))] * (1 + (cell is lstm))
    given = x.swapaxes(0, 1) @ kernel + (bias[0] if cell is gru else bias)
    states, outputs = jax.lax.scan(cell, starts, given, reverse=layer.go_backwards)
    return outputs.swapaxes(0, 1) if layer.return_sequences else states[0]


def transformer(block, weights, x):
    def normalized(x, scale, offset):
        return jax.nn.standardize(x, epsilon=block.first.epsilon) * scale + offset

    y = normalized(x, *weights[:2])
    heads = (jnp.tensordot(y, weights[i], 1) + weights[i + 1] for i in (2, 4, 6))
    y = jax.nn.dot_product_attention(*heads, is_causal=block.causal)
    x = x + jnp.tensordot(y, weights[8], 2) + weights[9]
    y = jax.nn.gelu(normalized(x, *weights[10:12]) @ weights[12] + weights[13], approximate=False)
    return x + y @ weights[14] + weights[15]


def apply(layer, weights, x, training):
    match layer:
        case layers.RNN():
            return recurrent(layer, weights, x)
        case layers.Bidirectional():
            pairs = (layer.forward_layer, weights[:3]), (layer.backward_layer, weights[3:])
            return jnp.concatenate([recurrent(*pair, x) for pair in pairs], -1)
        case Transformer():
            return transformer(layer, weights, x)
        case Places():
            return x + weights[0]
        case layers.Masking():
            return x
        case layers.Embedding():
            return weights[0][x]
        case layers.GlobalAveragePooling1D():
            return x.mean(1)
        case layers.BatchNormalization():  # JAX is spared the running averages
            mean, variance = (x.mean(0), x.var(0)) if training else weights[2:]
            return (x - mean) * jax.lax.rsqrt(variance + layer.epsilon) * weights[0] + weights[1]
        case layers.Activation():
            return ACTIVATIONS[layer.activation.__name__](x)
        case layers.Dense():
            return ACTIVATIONS[layer.activation.__name__](x @ weights[0] + weights[1])
    raise TypeError(f"{type(layer).__name__} has no translation into JAX")


def cross_entropy(network, weights, x, labels, training=True):
    for layer, own in zip(network, weights, strict=True):
        x = apply(layer, own, x, training)
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[..., None], axis=-1).mean()


def adam(state, gradients):
    weights, means, squares, step = state
    means = jax.tree.map(lambda m, g: m + (1 - BETA_1) * (g - m), means, gradients)
    squares = jax.tree.map(lambda s, g: s + (1 - BETA_2) * (g * g - s), squares, gradients)
    rate = RATE * jnp.sqrt(1 - BETA_2**step) / (1 - BETA_1**step)
    weights = jax.tree.map(
        lambda w, m, s: w - rate * m / (jnp.sqrt(s) + EPSILON), weights, means, squares
    )
    return weights, means, squares, step + 1


def epoch(network, state, batches, x, y):
    loss_and_gradients = jax.value_and_grad(partial(cross_entropy, network))

    def step(state, rows):
        loss, gradients = loss_and_gradients(state[0], x[rows], y[rows])
        return adam(state, gradients), loss

    state, losses = jax.lax.scan(step, state, batches)
    return state, losses.mean()


class Jax:
    def __init__(self, job):
        self.job, self.rng = job, np.random.default_rng(0)
        self.x, self.y = jnp.asarray(job.x), jnp.asarray(job.y)
        weights = jax.tree.map(jnp.array, [layer.get_weights() for layer in job.layers])
        means, squares = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
        self.state = weights, means, squares, jnp.float32(1)
        self.epoch = jax.jit(partial(epoch, job.layers), donate_argnums=0)
        sample = job.x[: job.batch], job.y[: job.batch]
        loss = jax.jit(partial(cross_entropy, job.layers, training=False))(weights, *sample)
        assert float(loss) == pytest.approx(job.sample_loss(), rel=1e-4)

    def fit(self):
        batches = self.rng.permutation(len(self.x)).astype(np.int32).reshape(self.job.steps, -1)
        self.state, loss = self.epoch(self.state, batches, self.x, self.y)
        return float(loss)
