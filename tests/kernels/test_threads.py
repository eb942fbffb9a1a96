"""Results have the same bits on any number of threads."""

import numpy as np
import pytest

from pynet import _core, graph, ops
from pynet.compiler import Computation

pytestmark = [
    pytest.mark.usefixtures("cpu_isa"),
    pytest.mark.skipif(not _core.HAS_OPENMP, reason="this build has one thread"),
]


def dense(x, w1, b1, w2):
    return ops.log_softmax(ops.relu(x @ w1 + b1) @ w2)


def convolutional(x, k1, b1, k2):
    hidden = ops.max_pool(ops.relu(ops.conv(x, k1, padding="same") + b1), 2)
    return ops.average_pool(ops.relu(ops.conv(hidden, k2)), 2)


def strided(x, k1, k2):
    return ops.conv(ops.max_pool(ops.conv(x, k1, 2, "same"), 2), k2, 2)


def depthwise(x, kernel):
    return ops.depthwise_conv(x, kernel, padding="same")


def normalized(x, scale):
    return ops.tanh((x - ops.mean(x, 0)) / ops.std(x, 0)) * scale


CASES = {
    "many rows": (dense, [(1001, 70), (70, 130), (130,), (130, 10)]),
    "heavy weights": (dense, [(33, 600), (600, 500), (500,), (500, 10)]),
    "many images": (convolutional, [(37, 20, 20, 3), (3, 3, 3, 32), (32,), (3, 3, 32, 32)]),
    "one large image": (convolutional, [(1, 150, 131, 3), (3, 3, 3, 32), (32,), (3, 3, 32, 32)]),
    "strides": (strided, [(19, 60, 61, 4), (7, 7, 4, 24), (5, 5, 24, 3)]),
    "strides on one image": (strided, [(1, 300, 201, 4), (7, 7, 4, 24), (5, 5, 24, 3)]),
    "depthwise": (depthwise, [(33, 30, 30, 20), (3, 3, 20, 1)]),
    "depthwise on one image": (depthwise, [(1, 200, 201, 20), (3, 3, 20, 1)]),
    "statistics of the batch": (normalized, [(5003, 70), (70,)]),
}


@pytest.mark.parametrize("rows", ["any", "fixed"])
@pytest.mark.parametrize("name", CASES)
def test_same_bits_on_1_2_and_5_threads(name, rows, set_threads, rng):
    network, shapes = CASES[name]
    data, *initial = (rng.standard_normal(shape, "float32") / 4 for shape in shapes)
    x = graph.placeholder((None, *data.shape[1:]) if rows == "any" else data.shape)
    weights = [graph.Variable(value) for value in initial]
    y = network(x, *weights)
    loss = ops.mean(y * y)
    for_x, *gradients = graph.grad(loss, [x, *weights])
    updates = {w: w - 0.01 * g for w, g in zip(weights, gradients, strict=True)}
    computation = Computation([x], [y, loss, for_x, *gradients], updates)
    program = computation.executable((data,), len(data), len(data))

    def two_steps(threads):
        set_threads(threads)
        for w, value in zip(weights, initial, strict=True):
            w.assign(value)
        outputs = program.new_outputs(len(data))
        for _ in range(2):
            program.run((data,), outputs, 0, len(data))
        assert program.threads_used == threads
        assert all(np.isfinite(array).all() for array in outputs)
        return [array.tobytes() for array in (*outputs, *(w.numpy() for w in weights))]

    alone = two_steps(1)
    for threads in (2, 5):
        assert [a == b for a, b in zip(two_steps(threads), alone, strict=True)] == [True] * len(
            alone
        )
