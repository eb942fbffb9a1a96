"""Generative models train as they do in PyTorch. Their noise comes with the data."""

import torch
from torch.nn import functional

import pynet
from pynet import GradientTape, Input, Sequential, layers, losses, ops
from pynet.optimizers import SGD
from tests.pytorch.comparison import ROWS, Twin, descend

LATENT = 3


def upsampler(*normalization, activation):
    """Return a network from codes to 8 by 8 images."""
    return Sequential(
        [
            Input((LATENT,)),
            layers.Dense(2 * 2 * 6, "tanh"),  # ReLU's zeros would land on LeakyReLU's kink
            layers.Reshape((2, 2, 6)),
            layers.Conv2DTranspose(5, 4, strides=2, padding="same", use_bias=not normalization),
            *normalization,
            layers.LeakyReLU(0.2),
            layers.Conv2DTranspose(1, 4, strides=2, padding="same", activation=activation),
        ]
    )


def downsampler(*normalization, last):
    """Return a network from 8 by 8 images to what its last layer gives."""
    return Sequential(
        [
            Input((8, 8, 1)),
            layers.Conv2D(4, 4, strides=2, padding="same", activation="tanh"),
            layers.Conv2D(6, 4, strides=2, padding="same", use_bias=not normalization),
            *normalization,
            layers.LeakyReLU(0.2),
            layers.Flatten(),
            last,
        ]
    )


class Adversaries(pynet.Model):
    def __init__(self, generator, critic):
        super().__init__()
        self.generator, self.critic = generator, critic

    def compile(self, generator_optimizer, critic_optimizer):
        super().compile()
        self.generator_optimizer, self.critic_optimizer = generator_optimizer, critic_optimizer


class GAN(Adversaries):
    """Both networks learn from one forward pass, which two tapes record."""

    def train_step(self, data):
        cross_entropy = losses.BinaryCrossentropy(from_logits=True)
        with GradientTape() as generator_tape, GradientTape() as critic_tape:
            fakes = self.generator(data["noise"], training=True)
            on_real = self.critic(data["x"], training=True)
            on_fake = self.critic(fakes, training=True)
            generator_loss = cross_entropy(ops.ones_like(on_fake), on_fake)
            critic_loss = cross_entropy(ops.ones_like(on_real), on_real)
            critic_loss += cross_entropy(ops.zeros_like(on_fake), on_fake)
        for network, optimizer, tape, loss in [
            (self.critic, self.critic_optimizer, critic_tape, critic_loss),
            (self.generator, self.generator_optimizer, generator_tape, generator_loss),
        ]:
            weights = network.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {"loss": generator_loss + critic_loss}


def test_a_convolutional_gan_with_batch_normalization(assert_trains_alike, rng):
    model = GAN(
        upsampler(layers.BatchNormalization(momentum=0.8), activation="tanh"),
        downsampler(layers.BatchNormalization(), last=layers.Dense(1)),
    )
    model.compile(SGD(0.05), SGD(0.1))
    generator, critic = twins = Twin(model.generator), Twin(model.critic)
    optimizer = torch.optim.SGD(
        [{"params": generator.parameters, "lr": 0.05}, {"params": critic.parameters, "lr": 0.1}]
    )

    def step(x, noise):
        on_real, on_fake = critic(x, True), critic(generator(noise, True), True)
        generator_loss = -functional.logsigmoid(on_fake).mean()
        critic_loss = -(functional.logsigmoid(on_real) + functional.logsigmoid(-on_fake)).mean()
        optimizer.zero_grad()
        generator_loss.backward(inputs=generator.parameters, retain_graph=True)
        critic_loss.backward(inputs=critic.parameters)
        optimizer.step()
        return generator_loss + critic_loss

    data = {"x": rng.uniform(-1, 1, (ROWS, 8, 8, 1)), "noise": rng.normal(size=(ROWS, LATENT))}
    assert_trains_alike(model, step, data, twins)


class WGAN(Adversaries):
    """The critic takes two turns, and the generator then meets the critic as they left it."""

    def gradient_penalty(self, real, fakes, mix):
        between = real + ops.reshape(mix, (-1, 1, 1, 1)) * (fakes - real)
        with GradientTape() as tape:
            tape.watch(between)
            scores = self.critic(between, training=True)
        slopes = tape.gradient(scores, [between])[0]
        norms = ops.sqrt(ops.sum(ops.square(slopes), axis=[1, 2, 3]))
        return ops.mean((norms - 1) ** 2)

    def train_step(self, data):
        real, noise = data["x"], data["noise"]
        for turn in range(2):
            with GradientTape() as tape:
                fakes = self.generator(noise[:, turn], training=True)
                gap = ops.mean(self.critic(fakes)) - ops.mean(self.critic(real))
                critic_loss = gap + 10 * self.gradient_penalty(real, fakes, data["mix"][:, turn])
            weights = self.critic.trainable_weights
            self.critic_optimizer.apply(tape.gradient(critic_loss, weights), weights)
        with GradientTape() as tape:
            loss = -ops.mean(self.critic(self.generator(noise[:, 2], training=True)))
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": critic_loss}


def test_a_wasserstein_gan_with_a_gradient_penalty(assert_trains_alike, rng):
    model = WGAN(upsampler(activation="tanh"), downsampler(last=layers.Dense(1, use_bias=False)))
    model.compile(SGD(0.05), SGD(0.01))
    generator, critic = twins = Twin(model.generator), Twin(model.critic)
    generator_optimizer = torch.optim.SGD(generator.parameters, 0.05)
    critic_optimizer = torch.optim.SGD(critic.parameters, 0.01)

    def step(x, noise, mix):
        for turn in range(2):
            fakes = generator(noise[:, turn]).detach()
            between = torch.lerp(x, fakes, mix[:, turn, None, None, None]).requires_grad_()
            (slopes,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            penalty = (slopes.flatten(1).norm(dim=1) - 1).square().mean()
            critic_loss = (critic(fakes) - critic(x)).mean() + 10 * penalty
            descend(critic_optimizer, critic_loss)
        descend(generator_optimizer, -critic(generator(noise[:, 2])).mean())
        return critic_loss

    data = {
        "x": rng.uniform(-1, 1, (ROWS, 8, 8, 1)),
        "noise": rng.normal(size=(ROWS, 3, LATENT)),
        "mix": rng.uniform(size=(ROWS, 2)),
    }
    assert_trains_alike(model, step, data, twins)


class Sampling(layers.Layer):
    """Draws a code, and adds its distribution's divergence from the prior as a loss."""

    def call(self, moments, noise):
        mean, log_variance = ops.split(moments, 2, axis=1)
        divergence = (ops.square(mean) + ops.exp(log_variance) - log_variance - 1) / 2
        self.add_loss(ops.mean(ops.sum(divergence, axis=1)))
        return mean + ops.exp(log_variance / 2) * noise


class VAE(pynet.Model):
    def __init__(self):
        super().__init__()
        self.encoder = downsampler(last=layers.Dense(2 * LATENT))
        self.sampling = Sampling()
        self.decoder = upsampler(activation="sigmoid")

    def call(self, data):
        return self.decoder(self.sampling(self.encoder(data["x"]), data["noise"]))

    def train_step(self, data):
        with GradientTape() as tape:
            by_pixel = losses.binary_crossentropy(data["x"], self(data, training=True))
            loss = ops.mean(ops.sum(by_pixel, axis=(1, 2))) + sum(self.losses)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def test_a_variational_autoencoder(assert_trains_alike, rng):
    model = VAE()
    model.compile(SGD(0.02, momentum=0.9))
    encoder, decoder = twins = Twin(model.encoder), Twin(model.decoder)
    optimizer = torch.optim.SGD(encoder.parameters + decoder.parameters, 0.02, momentum=0.9)

    def step(x, noise):
        mean, log_variance = encoder(x).chunk(2, dim=1)
        posterior = torch.distributions.Normal(mean, log_variance.exp().sqrt())
        divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
        decoded = decoder(mean + posterior.stddev * noise)
        mismatch = functional.binary_cross_entropy(decoded, x, reduction="sum")
        loss = (mismatch + divergence.sum()) / len(x)
        descend(optimizer, loss)
        return loss

    data = {"x": rng.uniform(size=(ROWS, 8, 8, 1)) ** 2, "noise": rng.normal(size=(ROWS, LATENT))}
    assert_trains_alike(model, step, data, twins)
