"""Models with steps of their own, for several tests."""

import numpy as np

import pynet
from pynet import GradientTape, layers, ops


class WrittenOut(pynet.Model):
    """The default step, as Keras's guide writes it."""

    def train_step(self, data):
        x, y, sample_weight = pynet.utils.unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred, sample_weight=sample_weight)
        weights = self.trainable_variables
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        for metric in self.metrics:
            if metric.name == "loss":
                metric.update_state(loss)
            else:
                metric.update_state(y, y_pred, sample_weight=sample_weight)
        return {metric.name: metric.result() for metric in self.metrics}


def classifier(kind=pynet.Model, **options):
    pynet.utils.set_random_seed(0)
    inputs = pynet.Input((4,))
    x = layers.Dense(8, "relu", kernel_regularizer="l2", activity_regularizer="l1", name="a")(
        inputs
    )
    x = layers.Dropout(0.2)(layers.BatchNormalization(name="b")(x))
    model = kind(inputs, layers.Dense(3, "softmax", name="c")(x))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def labelled(rows=64):
    x = np.random.default_rng(0).normal(size=(rows, 4))
    return x, x[:, :3].argmax(1)


class Adversaries(pynet.Model):
    """A model with only a step, two optimizers, noise, a metric and a running average."""

    def __init__(self):
        super().__init__()
        self.generator = pynet.Sequential(
            [pynet.Input((2,)), layers.Dense(8, "tanh"), layers.Dense(4)]
        )
        self.critic = pynet.Sequential(
            [pynet.Input((4,)), layers.Dense(8, "tanh"), layers.Dense(1)]
        )
        self.noise = pynet.random.SeedGenerator(1)
        self.gap = self.add_weight((), "zeros", trainable=False)
        self.critic_loss = pynet.metrics.Mean(name="critic_loss")

    def compile(self, for_critic, for_generator, turns=2, **kwargs):
        super().compile(**kwargs)
        self.for_critic, self.for_generator, self.turns = for_critic, for_generator, turns

    def fakes(self, real):
        return self.generator(pynet.random.normal((ops.shape(real)[0], 2), seed=self.noise))

    def train_step(self, real):
        for _ in range(self.turns):
            with GradientTape() as tape:
                gap = ops.mean(self.critic(self.fakes(real))) - ops.mean(self.critic(real))
            weights = self.critic.trainable_weights
            self.for_critic.apply(tape.gradient(gap, weights), weights)
        with GradientTape() as tape:
            loss = -ops.mean(self.critic(self.fakes(real)))
        weights = self.generator.trainable_weights
        self.for_generator.apply(tape.gradient(loss, weights), weights)
        self.gap.assign(0.9 * self.gap + 0.1 * gap)
        self.critic_loss.update_state(gap)
        return {"critic_loss": self.critic_loss.result(), "generator_loss": loss}


def adversaries(**options):
    pynet.utils.set_random_seed(0)
    model = Adversaries()
    model.compile(pynet.optimizers.RMSprop(0.01), pynet.optimizers.Adam(0.01), **options)
    return model
