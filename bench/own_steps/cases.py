"""Seven training steps in two sizes, written against the `Library` that each contender provides."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import pynet
from pynet import layers


class Library:
    """What a step may use, besides operators, indexing, `sum` and `mean`.

    `networks[name](x)`            a network in training mode, on channels-last data
    `minimize(loss, *names)`       one update by Adam; only what `loss()` computes is differentiated
    `slope(function, x)`           `function(x)` is a tuple; puts d sum(its first) / dx in front
    `follow(name, leader, rate)`   moves one network's weights towards another's
    `normal(shape)`, `uniform(shape)`, `array(values)`, `concatenate(pair)`, `exp`, `softmax`
    `norm(x)`, `largest(x)`, `pick(x, columns)`    one number for each row
    `binary`, `sparse`, `soft`     mean cross-entropies of (logits, targets)
    `squared`, `huber`             mean errors of (predictions, targets)
    """

    def __init__(self, case):
        self.constants = {name: self.array(x) for name, x in case.constants.items()}
        if case.fixed_noise:
            self.normal = lambda shape: self.array(_rng().standard_normal(shape, np.float32))
            self.uniform = lambda shape: self.array(_rng().random(shape, np.float32))


@dataclass
class Case:
    """A step with its networks, the names of those that each optimizer trains, and its data.

    With `fixed_noise`, every library draws the same numbers, so that their losses can be compared.
    """

    step: Callable
    networks: dict
    optimized: list
    data: tuple
    batch: int
    constants: dict
    fixed_noise: bool = False

    @property
    def steps(self):
        """The number of batches in the data."""
        return len(self.data[0]) // self.batch

    def batches(self):
        """Return the data as a list of tuples of arrays."""
        return list(zip(*(np.split(x, self.steps) for x in self.data), strict=True))


def _rng():
    return np.random.default_rng(0)


def _normal(*shape):
    return _rng().standard_normal(shape, np.float32)


def _network(shape, *stack):
    return pynet.Sequential([pynet.Input(shape), *stack])


def _perceptron(shape, *widths, activation="relu", convolutions=()):
    """Dense layers, after any convolutions of (filters, size, stride, padding)."""
    stack = [layers.Conv2D(*geometry, activation=activation) for geometry in convolutions]
    stack += [layers.Flatten()] if stack else []
    stack += [layers.Dense(units, activation) for units in widths[:-1]]
    return _network(shape, *stack, layers.Dense(widths[-1]))


def _halving(*filters):
    return [(count, 4, 2, "same") for count in filters]


def gan(batch, steps, image, latent, filters):
    """A DCGAN: the critic's update, then the generator's, each on new fakes."""
    side, channels = image[0] >> len(filters), image[-1]
    up = [layers.Dense(side * side * filters[-1], use_bias=False)]
    up += [layers.Reshape((side, side, filters[-1])), layers.BatchNormalization(), layers.ReLU()]
    for count in reversed(filters[:-1]):
        up += [layers.Conv2DTranspose(count, 4, 2, "same", use_bias=False)]
        up += [layers.BatchNormalization(), layers.ReLU()]
    up += [layers.Conv2DTranspose(channels, 4, 2, "same", activation="tanh")]
    down = [layers.Conv2D(filters[0], 4, 2, "same"), layers.LeakyReLU(0.2)]
    for count in filters[1:]:
        down += [layers.Conv2D(count, 4, 2, "same", use_bias=False)]
        down += [layers.BatchNormalization(), layers.LeakyReLU(0.2)]
    networks = {
        "generator": _network((latent,), *up),
        "critic": _network(image, *down, layers.Flatten(), layers.Dense(1)),
    }

    def step(lib, real):
        generator, critic = lib.networks["generator"], lib.networks["critic"]
        yes, no = lib.constants["yes"], lib.constants["no"]
        fake = generator(lib.normal((batch, latent)))
        loss = lib.minimize(
            lambda: lib.binary(critic(real), yes) + lib.binary(critic(fake), no), "critic"
        )
        noise = lib.normal((batch, latent))
        return loss + lib.minimize(lambda: lib.binary(critic(generator(noise)), yes), "generator")

    labels = {"yes": np.ones((batch, 1), np.float32), "no": np.zeros((batch, 1), np.float32)}
    data = (np.tanh(_normal(batch * steps, *image)),)
    return Case(step, networks, [("critic",), ("generator",)], data, batch, labels)


def wgan(batch, steps, features, latent, hidden):
    """A Wasserstein GAN with a gradient penalty, and one update of the critic for each step."""
    networks = {
        "generator": _perceptron((latent,), *hidden, features),
        "critic": _perceptron((features,), *hidden, 1),
    }

    def step(lib, real):
        generator, critic = lib.networks["generator"], lib.networks["critic"]
        fake = generator(lib.normal((batch, latent)))
        between = real + lib.uniform((batch, 1)) * (fake - real)

        def critic_loss():
            slope, _ = lib.slope(lambda x: (critic(x),), between)
            penalty = ((lib.norm(slope) - 1) ** 2).mean()
            return critic(fake).mean() - critic(real).mean() + 10 * penalty

        loss, noise = lib.minimize(critic_loss, "critic"), lib.normal((batch, latent))
        return loss + lib.minimize(lambda: -critic(generator(noise)).mean(), "generator")

    data = (_normal(batch * steps, features),)
    return Case(step, networks, [("critic",), ("generator",)], data, batch, {})


def vae(batch, steps, features, latent, hidden):
    """A variational autoencoder of values between 0 and 1."""
    networks = {
        "encoder": _perceptron((features,), *hidden, 2 * latent),
        "decoder": _perceptron((latent,), *hidden[::-1], features),
    }

    def step(lib, x):
        def loss():
            code = lib.networks["encoder"](x)
            mean, log_variance = code[:, :latent], code[:, latent:]
            z = mean + lib.exp(0.5 * log_variance) * lib.normal((batch, latent))
            divergence = (mean**2 + lib.exp(log_variance) - log_variance - 1).mean()
            return features * lib.binary(lib.networks["decoder"](z), x) + latent / 2 * divergence

        return lib.minimize(loss, "encoder", "decoder")

    data = (_rng().random((batch * steps, features), np.float32),)
    return Case(step, networks, [("encoder", "decoder")], data, batch, {})


def distillation(batch, steps, shape, hidden, filters=()):
    """A student learns ten classes from labels, and from a teacher twice as wide."""
    temperature = 4

    def classifier(scale):
        convolutions = _halving(*(scale * count for count in filters))
        return _perceptron(shape, *(scale * n for n in hidden), 10, convolutions=convolutions)

    def step(lib, x, labels):
        targets = lib.softmax(lib.networks["teacher"](x) / temperature)

        def loss():
            logits = lib.networks["student"](x)
            imitation = lib.soft(logits / temperature, targets)
            return 0.1 * lib.sparse(logits, labels) + 0.9 * temperature**2 * imitation

        return lib.minimize(loss, "student")

    networks = {"teacher": classifier(2), "student": classifier(1)}
    data = _normal(batch * steps, *shape), _rng().integers(10, size=batch * steps)
    return Case(step, networks, [("student",)], data, batch, {})


def simclr(batch, steps, shape, widths, filters=()):
    """Each of two noisy views of a row must find the other among all the views in the batch."""

    def step(lib, x):
        views = lib.concatenate([x, x]) + 0.1 * lib.normal((2 * batch, *shape))

        def loss():
            z = lib.networks["encoder"](views)
            z = z / lib.norm(z)[:, None]
            return lib.sparse(10 * (z @ z.T) + lib.constants["mask"], lib.constants["partners"])

        return lib.minimize(loss, "encoder")

    networks = {"encoder": _perceptron(shape, *widths, convolutions=_halving(*filters))}
    constants = {
        "mask": -1e9 * np.eye(2 * batch, dtype=np.float32),
        "partners": np.roll(np.arange(2 * batch), batch),
    }
    return Case(step, networks, [("encoder",)], (_normal(batch * steps, *shape),), batch, constants)


def dqn(batch, steps, shape, widths, convolutions=()):
    """Q-learning on replayed transitions, with a target network that follows at every step."""

    def step(lib, state, action, reward, following, alive):
        online, target = lib.networks["online"], lib.networks["target"]
        value = reward + 0.99 * alive * lib.largest(target(following))
        loss = lib.minimize(lambda: lib.huber(lib.pick(online(state), action), value), "online")
        lib.follow("target", "online", 0.005)
        return loss

    networks = {
        name: _perceptron(shape, *widths, convolutions=convolutions)
        for name in ("online", "target")
    }
    rng, rows = _rng(), batch * steps
    states, actions = _normal(rows + 1, *shape), rng.integers(widths[-1], size=rows)
    alive = (rng.random(rows) > 0.05).astype(np.float32)
    data = states[:-1], actions, rng.random(rows, np.float32), states[1:], alive
    return Case(step, networks, [("online",)], data, batch, {})


def pinn(batch, steps, points, hidden):
    """Burgers' equation for u(x, t) at random points, and its initial values from the data."""

    def step(lib, start, values):
        network, inside = lib.networks["u"], 2 * lib.uniform((points, 2)) - 1

        def first_order(points):
            slope, u = lib.slope(lambda points: (network(points),), points)
            return slope[:, 0], slope[:, 1], u[:, 0]

        def loss():
            curvature, u_x, u_t, u = lib.slope(first_order, inside)
            residual = u_t + u * u_x - 0.01 / np.pi * curvature[:, 0]
            return (residual**2).mean() + lib.squared(network(start), values)

        return lib.minimize(loss, "u")

    x = 2 * _rng().random((batch * steps, 1), np.float32) - 1
    data = np.hstack([x, -np.ones_like(x)]), -np.sin(np.pi * x)
    networks = {"u": _perceptron((2,), *hidden, 1, activation="tanh")}
    return Case(step, networks, [("u",)], data, batch, {})


def _seeded(make, *arguments):
    pynet.utils.set_random_seed(0)
    return make(*arguments)


ATARI = (32, 8, 4, "valid"), (64, 4, 2, "valid"), (64, 3, 1, "valid")
CASES = {
    name: partial(_seeded, *recipe)
    for name, recipe in {
        "gan-small": (gan, 16, 500, (8, 8, 1), 8, (8, 16)),
        "gan-large": (gan, 64, 10, (32, 32, 3), 100, (32, 64, 128)),
        "wgan-small": (wgan, 64, 1000, 8, 4, (32, 32)),
        "wgan-large": (wgan, 256, 20, 784, 64, (512, 512)),
        "vae-small": (vae, 32, 1000, 64, 4, (32,)),
        "vae-large": (vae, 256, 20, 784, 32, (1024, 512)),
        "distillation-small": (distillation, 64, 1000, (32,), (64, 32)),
        "distillation-large": (distillation, 128, 20, (32, 32, 3), (128,), (32, 64)),
        "simclr-small": (simclr, 32, 1000, (32,), (64, 64, 16)),
        "simclr-large": (simclr, 128, 10, (32, 32, 3), (256, 64), (32, 64, 128)),
        "dqn-small": (dqn, 64, 1000, (8,), (64, 64, 4)),
        "dqn-large": (dqn, 32, 20, (84, 84, 4), (512, 6), ATARI),
        "pinn-small": (pinn, 32, 1000, 128, (20, 20, 20)),
        "pinn-large": (pinn, 256, 20, 4096, (64, 64, 64, 64)),
    }.items()
}
