"""Four ways downhill: fixed steps, Newton's method, backtracking and exact line search."""

import matplotlib.pyplot as plt
import numpy as np

from pynet import optimize, optimizers, plot


def f(x):
    return 2 - 3 * x**3 + x**4  # lowest at 2.25


def bowl(x):
    return x[0] ** 2 + 5 * x[1] ** 2


def show(name, values):
    print(f"{name}:", *(f"{value:.6f}" for value in values))


figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")

# A fixed step crawls over the plateau, and then is too long for the valley.
fixed = optimize.minimize(f, 0.1, optimizers.SGD(0.1), max_iter=20)
show("Fixed steps end with", fixed.path[-5:])
print(f"  It {fixed.message}.")
plot.curves({"step 0.1": fixed.path}, ylabel="x", ax=axes[0]).set_title("Fixed steps oscillate")
plot.descent(f, fixed, tangents=True, xlim=(-0.5, 3.1), ylim=(-8.5, 4), ax=axes[1])
axes[1].set_title("The tangents that they follow")

# Newton divides the slope by the curvature. Where that is negative, as at 1, it still descends.
newton = {f"from {x0:g}": optimize.minimize(f, x0, optimize.Newton()) for x0 in (2.0, 1.0)}
for name, result in newton.items():
    show(f"Newton {name}", result.path[1:5])
plot.descent(f, newton, xlim=(-0.5, 3.1), ax=axes[2]).set_title("Newton's method")
figure.savefig("descent.png")

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")

# A step α goes to the bottom of a parabola with curvature 1 / α. Backtracking shrinks α until f
# is under the parabola there.
search = optimize.minimize(f, 1.0, optimize.Backtracking(step=0.5, shrink=0.8), max_iter=1)
value, slope = optimize.value_and_grad(f)(1.0)
accepted = (1 - search.x) / slope
print(f"Backtracking: α = {accepted:.2f}, x = {search.x:.2f}")
ax = plot.descent(f, search, xlim=(0.5, 3.9), ylim=(-8, 6), ax=axes[0])
x = np.linspace(0.5, 3.9, 100)
for step, style in (0.5, ":"), (0.4, "-."), (accepted, "--"):
    parabola = value + slope * (x - 1) + (x - 1) ** 2 / (2 * step)
    ax.plot(x, parabola, style, color="#d55e00", lw=1, label=f"α = {step:.2f}")
ax.set_title("Backtracking and its surrogates")
ax.legend(fontsize="small", loc="upper left", ncols=2)

# An exact search stops where its line touches a contour, so each step is square to the last.
exact = optimize.minimize(bowl, [5, 1], optimize.ExactLineSearch(), max_iter=12)
steps = np.diff(exact.path, axis=0)
steps /= np.linalg.norm(steps, axis=1, keepdims=True)
angles = np.degrees(np.arccos(np.sum(steps[:-1] * steps[1:], axis=1)))
print(f"Exact line search turns by {angles.min():.3f} to {angles.max():.3f} degrees")
view = {"xlim": (-1, 6), "ylim": (-3, 3)}
plot.descent(bowl, exact, **view, ax=axes[1]).set_title("Exact line search")

rivals = {
    "fixed steps": optimize.minimize(bowl, [5, 1], optimizers.SGD(0.18), max_iter=12),
    "Newton": optimize.minimize(bowl, [5, 1], optimize.Newton()),
}
plot.descent(bowl, rivals, **view, ax=axes[2]).set_title("Newton needs one step on a quadratic")
figure.savefig("line_search.png")
