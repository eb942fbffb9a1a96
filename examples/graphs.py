"""Under the models lies a graph: describe a computation, differentiate it, compile it, call it."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression

from pynet import graph, ops, optimizers, plot

rng = np.random.default_rng(0)
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")

# A tensor is a recipe. It gets a value when it is evaluated, with one for each placeholder.
print("Constants:", (graph.constant(2) + graph.constant(3)).eval())
a, b = graph.placeholder(dtype="int16"), graph.placeholder(dtype="int16")
print("Placeholders:", (a + b).eval({a: 2, b: 3}))
a, b, c = graph.placeholder((3, 5)), graph.placeholder((3, 5)), graph.placeholder((5, None))
flow = graph.function([a, b, c], (a + b) @ c)
print("Any number of columns:", flow(np.ones((3, 5)), np.ones((3, 5)), np.ones((5, 7))).shape)

# Least squares. A variable keeps its value between calls, and an optimizer writes its updates.
matrix = np.array([[6, 6, 4], [3, 4, 0], [7, 2, 2], [0, 2, 1], [1, 6, 3]])
wanted = np.arange(1, 6)
solution = graph.Variable(np.zeros(3))
cost = ops.sum((matrix @ solution - wanted) ** 2)
step = graph.function([], cost, updates=optimizers.SGD(0.001).minimize(cost))
costs = [step() for _ in range(500)]
print(f"Least squares: {solution.numpy().round(6)} at a cost of {cost:.5f}")
print("  exactly:", np.linalg.lstsq(matrix, wanted)[0].round(6))
plot.curves({"descent": costs}, ylabel="sum of squares", start=1, ax=left)
left.set(title="Least squares", xscale="log")

# Logistic regression with a penalty, on labels of which a tenth are wrong.
x = rng.uniform(0, 10, 500)
y = np.where(x >= 5, 1, -1) * np.where(rng.random(500) < 0.1, -1, 1)
w, bias = graph.Variable(0.1, "float64"), graph.Variable(0.1, "float64")
loss = ops.sum(ops.log(1 + ops.exp(-y * (bias + w * x)))) + w**2
step = graph.function([], updates=optimizers.SGD(0.0002).minimize(loss))
for _ in range(1000):
    step()
line = np.linspace(0, 10, 200)
ours = ops.sigmoid(bias + w * line).eval()
theirs = LogisticRegression().fit(x[:, None], y).predict_proba(line[:, None])[:, 1]
print(f"Logistic regression: within {np.abs(ours - theirs).max():.3f} of scikit-learn's curve")
middle.plot(x, y > 0, "|", color="0.5", label="labels")
middle.plot(line, ours, label="pynet")
middle.plot(line, theirs, "--", label="scikit-learn")
middle.set(title="Logistic regression", xlabel="x", ylabel="probability of +1")
middle.legend(fontsize="small", loc="center left")

# Updates written by hand. The formulas are typed as in a book, and are computed in a stable form.
points, labels = graph.placeholder((None, 2), "float64"), graph.placeholder((None,), "float64")
w, bias = graph.Variable(np.zeros(2)), graph.Variable(np.zeros(()))
p = 1 / (1 + ops.exp(-points @ w - bias))
loss = ops.mean(-labels * ops.log(p) - (1 - labels) * ops.log(1 - p))
w_slope, bias_slope = graph.grad(loss, [w, bias])
updates = {w: w - 0.1 * w_slope, bias: bias - 0.1 * bias_slope}
train = graph.function([points, labels], loss, updates=updates)

y = rng.integers(2, size=400)
x = rng.normal(size=(400, 2)) + 3 * y[:, None]
right.scatter(*x[y == 0].T, s=6, color="0.7")
right.scatter(*x[y == 1].T, s=6, color="0.4", marker="s")
for size, style in (400, "-"), (50, "--"), (1, ":"):  # one function serves any number of rows
    w.assign([0, 0])
    bias.assign(0)
    for _ in range(2000):
        rows = rng.choice(400, size, replace=False)
        train(x[rows].tolist(), y[rows].tolist())
    print(f"Batches of {size}: accuracy {np.mean((p > 0.5).eval({points: x}) == y):.1%}")
    (w0, w1), across = w.numpy(), np.array([-2, 5])
    right.plot(across, -(w0 * across + bias.numpy()) / w1, style, label=f"batches of {size}")
right.set(title="One function, three batch sizes", xlabel="x0", ylabel="x1", ylim=(-3.5, 8))
right.legend(fontsize="small", loc="upper left")

w.assign([1, 0])
bias.assign(0)
print("Loss of a mistake by a margin of 1,000:", train([[1000, 0]], [0]))
figure.savefig("graphs.png")
