"""The perceptron: first by its own rule, then as a one-unit network trained on the hinge loss."""

import matplotlib.pyplot as plt
import numpy as np

import pynet
from pynet import layers, ops, optimizers, plot
from pynet.estimators import Perceptron

x = np.random.default_rng(0).uniform(-3, 3, (100, 2))
y = np.where(x[:, 1] >= x[:, 0], 1, -1)

# The rule moves the weights only at a mistake, so an epoch that leaves them alone made none.
perceptron = Perceptron(eta0=2)  # the classical rule, w -= (sign(x·w) - y) x
accuracies, before, after = [], None, ()
while after != before:
    perceptron.partial_fit(x, y, classes=[-1, 1])
    before, after = after, (*perceptron.coef_[0], *perceptron.intercept_)
    accuracies.append(perceptron.score(x, y))
    print(f"Epoch {len(accuracies)}: accuracy {accuracies[-1]:.0%}")

# The sign has no slope to follow. Softsign has, and so gradient descent can train the same unit.
pynet.utils.set_random_seed(0)
model = pynet.Sequential()
model.add(layers.Dense(1, input_shape=(2,), activation="softsign"))
model.compile(optimizers.SGD(), "hinge")
history = model.fit(x, y, epochs=300, verbose=0)
losses = history.history["loss"]
print(f"Hinge loss: from {losses[0]:.2f} to {losses[-1]:.2f}")

figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
plot.curves({"training": accuracies}, xlabel="epoch", ylabel="accuracy", start=1, ax=axes[0, 0])
axes[0, 0].set_title("The perceptron rule")
plot.decision_boundary(perceptron, x, y, ax=axes[0, 1]).set_title("Its boundary")
plot.activations([ops.sign, "softsign"], limits=(-5, 5), derivatives=False, ax=axes[1, 0])
axes[1, 0].set_title("A smooth stand-in for the sign")
plot.history(history, ax=axes[1, 1]).set_title("A softsign unit on the hinge loss")
figure.savefig("perceptron.png")
