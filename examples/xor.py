"""No single unit computes XOR. Two hidden units do, with weights that can be set by hand."""

import matplotlib.pyplot as plt
import numpy as np

import pynet
from pynet import backend, layers, plot

corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
xor = np.array([0, 1, 1, 0])

# Both hidden units see a + b. One switches on at "either", and the other cancels it at "both".
WEIGHTS = {
    "tanh": [np.ones((2, 2)), [-0.5, -1.5], [[1], [-1]], [-0.5]],
    "relu": [np.ones((2, 2)), [0, -1], [[1], [-2]], [0]],
}

a, b = np.meshgrid(np.linspace(-0.25, 1.25, 100), np.linspace(-0.25, 1.25, 100))
figure, axes = plt.subplots(2, 2, figsize=(8.5, 6.5), layout="constrained")
for (activation, weights), (left, right) in zip(WEIGHTS.items(), axes, strict=True):
    hidden = layers.Dense(2, activation=activation, name="hidden")
    model = pynet.Sequential([pynet.Input((2,)), hidden, layers.Dense(1, activation=activation)])
    model.set_weights(weights)
    print(f"{activation}:", *(f"{value:.4f}" for value in model.predict(corners)[:, 0]))

    surface = model.predict(np.c_[a.ravel(), b.ravel()]).reshape(a.shape)
    bar = figure.colorbar(left.contourf(a, b, surface, 8, cmap="cividis"))
    bar.ax.set_title("output", size=10)
    for corner, answer in zip(corners, xor, strict=True):
        left.text(*corner, answer, ha="center", va="center", bbox={"boxstyle": "circle", "fc": "w"})
    left.set(title=f"The {activation} network, and XOR", xlabel="a", ylabel="b")
    left.set(xticks=[0, 1], yticks=[0, 1])

    # The hidden layer folds (0, 1) and (1, 0) onto one point, which a line can cut off.
    plot.embedding(model, hidden, corners, xor, ax=right).set_title("Its hidden layer")
    print("  hidden:", *backend.function(model.input, hidden.output)(corners).round(2))
figure.savefig("xor.png")
