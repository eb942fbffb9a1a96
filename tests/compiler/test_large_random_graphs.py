"""Random graphs that are large in one way: in their branches, their layers or their sums."""

import resource

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import graph, layers, ops
from tests.ops import reference
from tests.robustness.common import memory_use, run_apart

JOINS = {
    "concatenate": lambda xp, parts: xp.concatenate(parts, -1),
    "one after another": lambda xp, parts: xp.concatenate([x[..., :1] for x in parts], 1),
    "stack": lambda xp, parts: xp.stack([x[..., -1] for x in parts], 1),
    "add": lambda xp, parts: sum(x[..., :1] * x[..., -1:] for x in parts),
}
BRANCHES = [
    lambda xp, x, w: xp.tanh(x @ w),
    lambda xp, x, w: xp.relu(x[..., :1] * w[0]),
    lambda xp, x, w: xp.take(w, xp.argmax(x, -1), 0),
]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)
@pytest.mark.parametrize("seed", range(3))
def test_dozens_of_branches(join, seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(24, 80)
    branches, widths = rng.choice(BRANCHES, count), rng.integers(1, 40, count)
    weights = [rng.normal(size=(5, width)) for width in widths]
    data = rng.normal(size=(3, 45, 5))

    def loss(xp, x, weights):
        parts = [branch(xp, x, w) for branch, w in zip(branches, weights, strict=True)]
        return xp.mean(xp.tanh(join(xp, [*parts, x]) / 4))

    x = graph.placeholder((None, [45, None][seed % 2], 5), "float64")
    variables = list(map(graph.Variable, weights))
    total = loss(ops, x, variables)
    value, *gradients = graph.function([x], [total, *graph.grad(total, variables)])(data)
    assert value == pytest.approx(loss(reference, data, weights))
    direction = [rng.normal(size=w.shape) for w in weights]
    above, below = (
        loss(reference, data, [w + h * v for w, v in zip(weights, direction, strict=True)])
        for h in (1e-7, -1e-7)
    )
    slope = sum(np.sum(g * v) for g, v in zip(gradients, direction, strict=True))
    assert slope == pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-7)


def train_wide_flattened_layers():
    pynet.set_num_threads(4)
    ops.matmul(np.ones((999, 999)), np.ones((999, 999)))  # starts the threads
    cap = memory_use("VmSize") + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for seed in range(4):
        rng = np.random.default_rng(seed)
        side, filters, units, rows = (
            rng.integers(*r) for r in [(200, 400), (4, 20), (1, 9), (1, 4)]
        )
        front = [layers.Conv2D(filters, rng.integers(1, 4), activation="relu"), layers.Flatten()]
        model = pynet.Sequential(
            [pynet.Input((side, side, 2)), *front, last := layers.Dense(units)]
        )
        model.compile(pynet.optimizers.SGD(1.0), lambda y, p: ops.sum(p, -1))
        x, kernel = rng.random((rows, side, side, 2), "float32"), last.kernel.numpy()
        features = np.asarray(front[1](front[0](x)), float)
        assert_allclose(model.predict(x), features @ kernel, atol=1e-4)
        model.train_on_batch(x, np.zeros(rows))
        assert_allclose((kernel - last.kernel.numpy())[:, 0], features.mean(0), atol=1e-5)


def test_wide_flattened_layers_under_a_memory_cap():
    run_apart(train_wide_flattened_layers)


SUMS = {
    "sum": lambda a, b: ops.sum(a * b),
    "columns": lambda a, b: ops.sum(ops.sum(a * b, 0)),
    "rows": lambda a, b: ops.sum(ops.sum(a * b, 1)),
    "dot": lambda a, b: ops.dot(ops.ravel(a), ops.ravel(b)),
    "product over rows": lambda a, b: ops.trace(a.T @ b),
    "einsum": lambda a, b: ops.einsum("ij,ij", a, b),
    "lookups": lambda a, b: graph.grad(
        ops.sum(ops.take(table := graph.Variable([1.0]), ops.zeros_like(a, "int32")) * a * b),
        [table],
    )[0][0],
}


@pytest.mark.parametrize(("seed", "formula"), list(enumerate(SUMS.values())), ids=SUMS)
def test_sums_of_over_2_to_the_24_terms(seed, formula):
    rng = np.random.default_rng(seed)
    width = rng.choice([1, 2, 3])
    rows = (2**24 + rng.integers(2**22)) // width + 1
    x, y = (graph.placeholder((None, width)) for _ in "xy")
    a = rng.random((rows, width), "float32")
    b = np.broadcast_to(np.float32(rng.uniform(0.5, 1)), a.shape)
    function = graph.function([x, y], formula(x, y))
    assert function(a, b) == pytest.approx(a.sum(dtype=float) * b[0, 0], rel=1e-4)
    assert function(b, b) == pytest.approx(b.size * float(b[0, 0]) ** 2, rel=1e-4)
