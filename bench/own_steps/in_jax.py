"""Runs a case in JAX, as one `jit` of the whole step with its state donated."""

from functools import partial

import jax
import jax.numpy as jnp

from bench import jax_peer
from bench.own_steps.cases import Library
from pynet import layers

AXES = "NHWC", "HWIO", "NHWC"


def _apply(layer, weights, x):
    match layer:
        case layers.Dense():
            x = x @ weights[0]
        case layers.Conv2DTranspose():
            geometry = layer.strides, layer.padding.upper(), None, AXES
            x = jax.lax.conv_transpose(x, weights[0], *geometry, transpose_kernel=True)
        case layers.Conv2D():
            geometry = layer.strides, layer.padding.upper(), None, None, AXES
            x = jax.lax.conv_general_dilated(x, weights[0], *geometry)
        case layers.BatchNormalization():  # JAX is spared the running averages
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            return (x - mean) * (jax.lax.rsqrt(variance + layer.epsilon) * weights[0]) + weights[1]
        case layers.ReLU():
            return jax.nn.relu(x)
        case layers.LeakyReLU():
            return jax.nn.leaky_relu(x, layer.negative_slope)
        case layers.Flatten():
            return x.reshape(len(x), -1)
        case layers.Reshape():
            return x.reshape(len(x), *layer.target_shape)
        case _:
            raise TypeError(f"{type(layer).__name__} has no translation into JAX")
    return jax_peer.ACTIVATIONS[layer.activation.__name__](x + weights[1] if layer.use_bias else x)


class Traced(Library):
    """Holds the state while a step is traced, so that the step can be written as statements."""

    array, concatenate = staticmethod(jnp.asarray), staticmethod(jnp.concatenate)
    exp, softmax = staticmethod(jnp.exp), staticmethod(jax.nn.softmax)
    norm = staticmethod(partial(jnp.linalg.norm, axis=1))
    largest = staticmethod(partial(jnp.max, axis=1))

    def __init__(self, case, weights, moments, key):
        super().__init__(case)
        self.weights, self.moments, self.key = dict(weights), dict(moments), key
        self.networks = {name: partial(self._call, name, m) for name, m in case.networks.items()}

    def _call(self, name, model, x):
        for layer, own in zip(model.layers, self.weights[name], strict=True):
            x = _apply(layer, own, x)
        return x

    def _draw(self, distribution, shape):
        self.key, key = jax.random.split(self.key)
        return distribution(key, shape)

    def normal(self, shape):
        return self._draw(jax.random.normal, shape)

    def uniform(self, shape):
        return self._draw(jax.random.uniform, shape)

    def minimize(self, loss, *names):
        def loss_at(weights):
            self.weights.update(weights)
            return loss(), self.key

        weights = {name: self.weights[name] for name in names}
        (value, self.key), gradients = jax.value_and_grad(loss_at, has_aux=True)(weights)
        weights, *self.moments[names] = jax_peer.adam((weights, *self.moments[names]), gradients)
        self.weights.update(weights)
        return value

    def slope(self, function, x):
        def total(x):
            results = function(x)
            return results[0].sum(), results

        slope, results = jax.grad(total, has_aux=True)(x)
        return slope, *results

    def follow(self, name, leader, rate):
        pair = self.weights[name], self.weights[leader]
        self.weights[name] = jax.tree.map(lambda own, other: own + rate * (other - own), *pair)

    def pick(self, x, columns):
        return jnp.take_along_axis(x, columns[:, None], axis=1, mode="promise_in_bounds")[:, 0]

    def binary(self, logits, targets):
        return (jax.nn.softplus(logits) - logits * targets).mean()

    def sparse(self, logits, labels):
        return (jax.nn.logsumexp(logits, axis=1) - self.pick(logits, labels)).mean()

    def soft(self, logits, targets):
        return -(targets * jax.nn.log_softmax(logits)).sum(1).mean()

    def squared(self, predictions, targets):
        return ((predictions - targets) ** 2).mean()

    def huber(self, predictions, targets):
        error = jnp.abs(predictions - targets)
        return jnp.where(error < 1, error**2 / 2, error - 0.5).mean()


class Jax:
    """Calls the step from Python on device arrays, and waits only for the last loss."""

    def __init__(self, case, generator="threefry2x32"):
        weights = {
            name: [[jnp.array(w.numpy()) for w in layer.trainable_weights] for layer in m.layers]
            for name, m in case.networks.items()
        }

        def zeros(names):
            return jax.tree.map(jnp.zeros_like, {name: weights[name] for name in names})

        moments = {names: [zeros(names), zeros(names), jnp.float32(1)] for names in case.optimized}
        # Calls are quickest with a flat list of plain arrays, so the key travels as its bits.
        bits = jax.random.key_data(jax.random.key(0, impl=generator))
        self.state, structure = jax.tree.flatten((weights, moments, bits))

        def step(state, *batch):
            weights, moments, bits = structure.unflatten(state)
            lib = Traced(case, weights, moments, jax.random.wrap_key_data(bits, impl=generator))
            loss = case.step(lib, *batch)
            return jax.tree.leaves((lib.weights, lib.moments, jax.random.key_data(lib.key))), loss

        self.step, self.settings = jax.jit(step, donate_argnums=0), generator
        self.batches = jax.device_put(case.batches())

    def run(self, steps):
        for batch in self.batches[:steps]:
            self.state, loss = self.step(self.state, *batch)
        return float(loss)


def jax_finalists(case):
    """Return a contender with JAX's default generator of random numbers, and one with XLA's."""
    return [Jax(case, name) for name in ("threefry2x32", "unsafe_rbg")]
