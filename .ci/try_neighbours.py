"""Runs pynet beside other users of OpenMP: `python -I try_neighbours.py pynet sklearn torch`.

A repaired wheel brings a copy of libgomp, as do scikit-learn's and PyTorch's. Which copy serves
whom depends on the order of the imports, which the arguments give.
"""

# ruff: noqa: E402
import importlib
import multiprocessing
import sys

for name in sys.argv[1:]:
    importlib.import_module(name)

import numpy as np
import threadpoolctl
import torch
from sklearn.cluster import KMeans

import pynet
from pynet import layers

ROWS = np.random.default_rng(0).normal(size=(2048, 256)).astype("float32")


def train():
    """Return a kernel, after steps that are large enough for two threads."""
    pynet.utils.set_random_seed(0)
    model = pynet.Sequential([layers.Dense(512, "relu"), layers.Dense(256)])
    model.compile("adam", "mse")
    model.fit(ROWS, ROWS, batch_size=256, verbose=0)
    return model.get_weights()[0]


def threads():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("Threads:"))


assert pynet.get_num_threads() > 1, "this check needs two cores"
before = threads()
with threadpoolctl.threadpool_limits(1, "openmp"):
    assert pynet.get_num_threads() == 1
    expected = train()
assert threads() == before, "pynet overlooked the limit"
assert np.array_equal(train(), expected)
assert threads() > before, "pynet started no thread"

KMeans(4, random_state=0).fit(ROWS)
torch.from_numpy(ROWS).exp().sum()
assert np.array_equal(train(), expected)

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert np.array_equal(pool.apply_async(train).get(timeout=60), expected)
assert np.array_equal(train(), expected)
print(f"pynet works after importing {', '.join(sys.argv[1:])}")
