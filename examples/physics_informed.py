"""A network solves Burgers' equation, u_t + u u_x = ν u_xx, from the equation alone."""

import matplotlib.pyplot as plt
import numpy as np

import pynet
from pynet import layers, ops, optimize, optimizers, plot

VISCOSITY = 0.03

pynet.utils.set_random_seed(0)
hidden = [layers.Dense(20, "tanh") for _ in range(3)]
network = pynet.Sequential([pynet.Input((2,)), *hidden, layers.Dense(1)])


def solution(x, t):
    """Whatever the weights are, this starts as -sin(πx) and stays 0 at x = ±1."""
    return t * (1 - x**2) * network(ops.stack([x, t], axis=-1))[:, 0] - ops.sin(np.pi * x)


def loss(x, t):
    with pynet.GradientTape() as outer:
        outer.watch(x)
        with pynet.GradientTape() as inner:
            inner.watch([x, t])
            u = solution(x, t)
        u_x, u_t = inner.gradient(u, [x, t])
    u_xx = outer.gradient(u_x, x)
    return ops.mean((u_t + u * u_x - VISCOSITY * u_xx) ** 2)


def exact(x, t):
    """Return Cole and Hopf's solution, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    angles = np.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t[..., None]) * nodes)
    weights = weights * np.exp(-np.cos(angles) / (2 * np.pi * VISCOSITY))
    return -np.average(np.sin(angles), axis=-1, weights=weights)


points = tuple(np.random.default_rng(0).uniform((-1, 0), (1, 1), (2000, 2)).astype("float32").T)
x, t = np.meshgrid(np.linspace(-1, 1, 201), np.linspace(0, 1, 101))
truth, curves = exact(x, t), {}

# Adam finds the rough shape, and L-BFGS makes it precise.
for name, method in {"Adam": optimizers.Adam(0.01), "L-BFGS": optimize.LBFGS(50)}.items():
    curves[name] = optimize.minimize(loss, network.weights, method, 1000, data=points).values
    u = solution(x.ravel(), t.ravel()).reshape(x.shape)
    print(f"{name}: loss {curves[name].min():.1e}, largest error {abs(u - truth).max():.4f}")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
plot.curves({"Adam": curves["Adam"]}, ax=left)
plot.curves({"L-BFGS": curves["L-BFGS"]}, start=1000, ax=left)
left.set(title="Training", xlabel="step", ylabel="mean squared residual", yscale="log")
figure.colorbar(middle.contourf(x, t, u, np.linspace(-1.1, 1.1, 12), cmap="RdBu_r"))
middle.set(title="The wave steepens into a front", xlabel="x", ylabel="t")
for row in 0, 30, 100:
    right.plot(x[row], u[row], label=f"t = {t[row, 0]:.1f}")
    dots = right.plot(x[row, ::4], truth[row, ::4], "k.", markersize=3)
dots[0].set_label("exact")
right.set(title="Beside the exact solution", xlabel="x", ylabel="u")
right.legend()
figure.savefig("physics_informed.png")
