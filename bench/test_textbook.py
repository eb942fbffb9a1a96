"""The textbook's systems: small graph functions, the digits network, image filters, long graphs."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

import pynet
from pynet import graph, image, ops

# Each formula takes the library whose functions it uses, and then arrays of these shapes.
FORMULAS = {
    "sum": (lambda _, a, b: a + b, (), ()),
    "product": (lambda _, a, b, c: (a + b) @ c, (3, 5), (3, 5), (5, 4)),
    "logistic_loss": (
        lambda xp, w, x, y: xp.sum(xp.log(1 + xp.exp(-y * (x @ w)))),
        (2,),
        (50, 2),
        (50,),
    ),
}
ITERATIONS, RATE = 4000, 0.25
CONVOLUTIONS = {"6×6": 6, "1000×1000": 1000}
CHAINS = {f"{length} ops": length for length in (1250, 2500, 5000, 10000)}


@pytest.mark.parametrize("contender", ["pynet", "jax", "jax_resident"])
@pytest.mark.parametrize("case", FORMULAS)
def test_call(measure, case, contender):
    """A call of a small compiled function. Resident arrays are JAX's own, not NumPy's."""
    formula, *shapes = FORMULAS[case]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    inputs = [graph.placeholder(shape) for shape in shapes]
    ours = graph.function(inputs, formula(ops, *inputs))
    jitted, resident = jax.jit(partial(formula, jax.numpy)), jax.device_put(arrays)
    calls = {
        "pynet": lambda: ours(*arrays),
        "jax": lambda: jitted(*arrays).block_until_ready(),
        "jax_resident": lambda: jitted(*resident).block_until_ready(),
    }
    np.testing.assert_allclose(measure(calls[contender]), formula(np, *arrays), rtol=1e-5)


def descend_with_pynet(x, y, weights):
    network = pynet.NeuralNetwork([64, 30, 10])
    network.model.set_weights(weights)
    return network.fit(x, y, ITERATIONS, RATE)


def descend_with_numpy(x, y, weights, dtype):
    x, y, w1, b1, w2, b2 = (array.astype(dtype) for array in (x, y, *weights))
    costs, rate = np.empty(ITERATIONS), RATE / len(x)
    for step in range(ITERATIONS):
        hidden = 1 / (1 + np.exp(-(x @ w1 + b1)))
        outputs = 1 / (1 + np.exp(-(hidden @ w2 + b2)))
        errors = outputs - y
        costs[step] = np.linalg.norm(errors, axis=1).mean()
        outer = errors * outputs * (1 - outputs)
        inner = outer @ w2.T * hidden * (1 - hidden)
        w1 -= rate * (x.T @ inner)
        b1 -= rate * inner.sum(axis=0)
        w2 -= rate * (hidden.T @ outer)
        b2 -= rate * outer.sum(axis=0)
    return costs


DESCENTS = {
    "pynet": descend_with_pynet,
    "numpy": partial(descend_with_numpy, dtype=np.float64),
    "numpy_float32": partial(descend_with_numpy, dtype=np.float32),
}


@pytest.mark.parametrize("contender", DESCENTS)
@pytest.mark.parametrize("case", ["digits"])
def test_network(measure, case, contender):
    """4,000 full-batch iterations of a 64-30-10 NeuralNetwork, with building and compiling."""
    pixels, labels = load_digits(return_X_y=True)
    rows = int(0.6 * len(labels))
    x, y = scale(pixels)[:rows], np.eye(10)[labels[:rows]]
    rng = np.random.default_rng(0)
    weights = [rng.random(shape) for shape in [(64, 30), 30, (30, 10), 10]]
    costs = measure(partial(DESCENTS[contender], x, y, weights))
    assert costs[-1] < 0.5 < costs[0]


@pytest.mark.parametrize("contender", ["pynet", "scipy"])
@pytest.mark.parametrize("kernel", ["3×3", "5×5"])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolve(measure, case, kernel, contender):
    """image.convolve in float64, for each call."""
    rng = np.random.default_rng(0)
    arrays = [rng.random((size, size)) for size in (CONVOLUTIONS[case], int(kernel[0]))]
    convolve = {"pynet": image.convolve, "scipy": ndimage.convolve}[contender]
    np.testing.assert_allclose(measure(partial(convolve, *arrays)), ndimage.convolve(*arrays))


def chain(x, length):
    for _ in range(length // 2):
        x = ops.sin(x) + 0.5
    return x


def differentiate(length):
    x = graph.placeholder()
    return x, graph.grad(chain(x, length), [x])[0]


def differentiate_and_run(length):
    x, slope = differentiate(length)
    return slope.eval({x: 1.0})


STAGES = {"grad": differentiate, "grad and compile": differentiate_and_run}


@pytest.mark.usefixtures("own_heap")
@pytest.mark.parametrize("contender", ["pynet"])
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("case", CHAINS)
def test_chain(measure, case, stage, contender):
    """Building and differentiating a chain, for each op: level if time follows length."""
    measure(partial(STAGES[stage], CHAINS[case]), CHAINS[case])
