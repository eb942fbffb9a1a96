"""A conditional GAN learns to write the digit that it is asked for, by its own `train_step`."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.svm import SVC

import pynet
from pynet import layers, losses, ops, optimizers, plot

NOISE, PIXELS = 16, 64


def network(inputs, outputs, activation=None):
    """Return a network that takes some numbers and, one-hot, the digit that they stand for."""
    hidden = [layers.Dense(128, "leaky_relu") for _ in range(2)]
    last = layers.Dense(outputs, activation)
    return pynet.Sequential([pynet.Input((inputs + 10,)), *hidden, last])


def cross_entropy(label, logits):
    return ops.mean(losses.binary_crossentropy(ops.full_like(logits, label), logits, True))


class GAN(pynet.Model):
    def __init__(self):
        super().__init__()
        self.generator = network(NOISE, PIXELS, "sigmoid")
        self.discriminator = network(PIXELS, 1)
        self.generator.compile(optimizers.Adam(1e-3, beta_1=0.5))
        self.discriminator.compile(optimizers.Adam(1e-3, beta_1=0.5))

    def call(self, digits):
        noise = pynet.random.normal((ops.shape(digits)[0], NOISE))
        return self.generator(ops.concatenate([noise, ops.one_hot(digits, 10)], axis=1))

    def judge(self, images, digits):
        return self.discriminator(ops.concatenate([images, ops.one_hot(digits, 10)], axis=1))

    def train_step(self, data):
        digits, images = data
        with pynet.GradientTape(persistent=True) as tape:
            real, fake = self.judge(images, digits), self.judge(self(digits), digits)
            logs = {
                "generator": cross_entropy(1, fake),
                "discriminator": cross_entropy(1, real) + cross_entropy(0, fake),
            }
        for player, loss in zip([self.generator, self.discriminator], logs.values(), strict=True):
            player.optimizer.apply(tape.gradient(loss, player.weights), player.weights)
        return logs


images, digits = load_digits(return_X_y=True)
images /= 16
pynet.utils.set_random_seed(0)
gan = GAN()
gan.compile()
history = gan.fit(digits, images, batch_size=64, epochs=300, verbose=0)

# A generator that had collapsed would write each digit legibly, but always in the same way.
fakes = gan.predict(digits, verbose=0)
legible = SVC().fit(images, digits).score(fakes, digits)
real_spread, fake_spread = (
    np.mean([x[digits == digit].std(axis=0) for digit in range(10)]) for x in (images, fakes)
)
print(f"An SVM reads {legible:.1%} of the generated digits as intended")
print(f"They vary {fake_spread / real_spread:.0%} as much as real ones")

figure, (left, *sheets) = plt.subplots(1, 3, figsize=(12, 3.2), layout="constrained")
plot.curves(history.history, xlabel="epoch", ylabel="loss", start=1, ax=left)
left.set_title("The two players")
shown = np.transpose([np.flatnonzero(digits == digit)[:6] for digit in range(10)]).ravel()
for ax, x, title in zip(sheets, (images, fakes), ("Real digits", "Generated digits"), strict=True):
    plot.images(x[shown].reshape(-1, 8, 8), columns=10, ax=ax).set_title(title)
figure.savefig("gan.png")
