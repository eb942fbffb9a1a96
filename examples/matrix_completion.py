"""Fill in a matrix from a few of its entries, with Hogwild: the problem of the original paper.

Each entry is the dot product of a vector for its row and one for its column. A step touches only
the vectors of the entries in its batch, so threads seldom collide and need no lock.
"""

import time

import matplotlib.pyplot as plt
import numpy as np

import pynet
from pynet import layers
from pynet.parallel import Hogwild

SIZE, RANK, ENTRIES = 10_000, 4, 600_000
rng = np.random.default_rng(0)
left, right = rng.normal(size=(2, SIZE, RANK)) / RANK**0.25
rows, columns = rng.integers(SIZE, size=(2, ENTRIES))
values = (left[rows] * right[columns]).sum(1) + rng.normal(0, 0.1, ENTRIES)


def train(strategy):
    """Return the seconds that training takes, and the error on entries that it never saw."""
    pynet.utils.set_random_seed(0)
    inputs = [pynet.Input((), dtype="int32"), pynet.Input((), dtype="int32")]
    start_values = pynet.initializers.RandomNormal(stddev=0.1)
    vectors = [layers.Embedding(SIZE, RANK + 1, start_values)(index) for index in inputs]
    model = pynet.Model(inputs, layers.Dot(axes=1)(vectors))
    model.compile(pynet.optimizers.SGD(0.8), "mse", metrics=["rmse"])
    seen, unseen = slice(50_000, None), slice(50_000)
    start = time.perf_counter()
    model.fit([rows[seen], columns[seen]], values[seen], epochs=15, verbose=0, strategy=strategy)
    seconds = time.perf_counter() - start
    return seconds, model.evaluate([rows[unseen], columns[unseen]], values[unseen], verbose=0)[1]


counts = [count for count in (1, 2, 4, 8, 16) if count <= max(pynet.get_num_threads(), 4)]
figure, (timing, error) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
for name, lock, style in ("no lock", False, "o-"), ("locked", True, "s--"):
    seconds, errors = zip(*(train(Hogwild(count, lock)) for count in counts), strict=True)
    for count, time_taken, rmse in zip(counts, seconds, errors, strict=True):
        print(f"{name}, {count} threads: {time_taken:.2f} s, error {rmse:.4f}")
    timing.plot(counts, seconds, style, label=name)
    error.plot(counts, errors, style, label=name)
for axes, label in (timing, "seconds"), (error, "root mean squared error"):
    axes.set(xlabel=f"threads, on {pynet.get_num_threads()} cores", ylabel=label, xticks=counts)
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
timing.legend()
figure.savefig("matrix_completion.png")
