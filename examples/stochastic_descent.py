"""Descent on batches, and the running average that momentum and Adam are made of."""

import matplotlib.pyplot as plt
import numpy as np

from pynet import ops, optimize, plot
from pynet.optimizers import SGD, Adam

rng = np.random.default_rng(0)
points = rng.uniform(-3, 3, (100, 2))
x = np.c_[np.ones(100), points]  # the first weight is the offset
y = np.where(points[:, 1] >= points[:, 0], 1, -1)
start = 20 * np.random.default_rng(1).normal(size=3)


def mean_loss(w, x, y):
    return ops.mean(ops.log(1 + ops.exp(-y * (x @ w))))


# Each is an optimizer and a batch size. Summing all 100 gradients multiplies the rate by 100.
METHODS = {
    "full batch, summed": (SGD(0.1 * len(x)), None),
    "one sample": (SGD(0.1), 1),
    "batches of 10": (SGD(0.1), 10),
    "momentum": (SGD(0.1, momentum=0.5), 10),
    "Nesterov": (SGD(0.1, momentum=0.5, nesterov=True), 10),
    "Adam": (Adam(0.1), 10),
}
losses = {}
for name, (method, size) in METHODS.items():
    result = optimize.minimize(mean_loss, start, method, 200, data=(x, y), batch_size=size, seed=0)
    losses[name] = result.values
    print(f"{name}: loss from {result.values[0]:.2f} to {result.fun:.3f}")

# A moving average forgets an impulse all at once. An exponential one lets it fade.
impulse = np.eye(21)[0]
averages = {
    "impulse": impulse,
    "EWMA, a = 0.5": optimize.ewma(impulse, 0.5),
    "debiased EWMA": optimize.ewma(impulse, 0.5, debias=True),
    "moving average of 3": optimize.moving_average(impulse, 3),
}
for name, series in averages.items():
    print(f"{name}:", *series[:5].round(4))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
plot.curves(losses, ylabel="mean logistic loss", ax=left).set_title("Six kinds of descent")
left.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
plot.curves(averages, xlabel="n", ylabel="value", ax=right).set_title("Running averages")
figure.savefig("stochastic_descent.png")
