"""Recurrent networks that nobody tuned for, and how they grow. BENCH_SEED draws another set."""

import numpy as np
import pytest

import pynet
from bench.jobs import Job, Pynet
from bench.test_random_networks import MOST_PRODUCTS, SEED, log_uniform
from bench.test_training import CONTENDERS
from pynet import layers, ops

KINDS = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = {"100 steps": 100, "1,000 steps": 1000, "10,000 steps": 10_000}


def draw(number):
    """Return a description of a random network, and a function that makes its job."""
    rng = np.random.default_rng([SEED, number, 1])
    length, width = shape = log_uniform(rng, 5, 1000), log_uniform(rng, 1, 100)
    stack = [layers.Masking()] * (rng.random() < 0.4)
    names, products, depth = ["masked"] * len(stack), 0, 1 + (rng.random() < 0.3)
    for place in range(depth):
        kind, units = str(rng.choice(list(KINDS), p=[0.2, 0.35, 0.45])), log_uniform(rng, 1, 300)
        layer = getattr(layers, kind)(units, return_sequences=place < depth - 1)
        directions = 1 + (rng.random() < 0.35)
        stack.append(layers.Bidirectional(layer) if directions == 2 else layer)
        names.append("Bi" * (directions - 1) + f"{kind}({units})")
        products += directions * length * KINDS[kind] * units * (units + width + 50)
        width = directions * units
    batch = int(max(min(log_uniform(rng, 1, 512), MOST_PRODUCTS / products), 1))
    steps = int(np.clip(2e9 / ((products + 3000 * length) * (batch + 4)), 2, 300))
    words = [f"{batch}×{shape[0]}×{shape[1]}", *names]
    return " ".join(words), lambda: Job(shape, [*stack, layers.Dense(3)], batch, steps)


NETWORKS = dict(map(draw, range(20)))


@pytest.mark.usefixtures("no_subnormals")
@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", NETWORKS)
def test_random_recurrent_step(measure, case, contender):
    """A training step of a random recurrent network: batch × steps × features, then the layers."""
    job = NETWORKS[case]()
    assert np.isfinite(measure(CONTENDERS[contender](job).fit, job.steps))


class OwnLSTMCell(layers.Layer):
    """As a textbook has it, with dense layers for the products."""

    def __init__(self, units):
        super().__init__()
        self.state_size = [units, units]
        self.of_input, self.of_state = layers.Dense(4 * units), layers.Dense(4 * units, None, False)

    def call(self, inputs, states):
        h, c = states
        i, f, g, o = ops.split(self.of_input(inputs) + self.of_state(h), 4, axis=-1)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        h = ops.sigmoid(o) * ops.tanh(c)
        return h, [h, c]


@pytest.mark.parametrize("contender", ["pynet", "own cell"])
@pytest.mark.parametrize("case", ["16", "64", "256"])
def test_own_cell(measure, case, contender):
    """A training step of an LSTM on 32 × 100 × 16 inputs, by its units."""
    layer = layers.LSTM(int(case)) if contender == "pynet" else layers.RNN(OwnLSTMCell(int(case)))
    job = Job((100, 16), [layer, layers.Dense(3)], batch=32, steps=5)
    assert np.isfinite(measure(Pynet(job).fit, job.steps))


@pytest.mark.usefixtures("no_subnormals")
@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("case", LENGTHS)
def test_length(measure, case, contender):
    """Training an LSTM of 32 units on 32 rows, for each time step: level if time is linear."""
    length = LENGTHS[case]
    job = Job((length, 8), [layers.LSTM(32), layers.Dense(3)], 32, 10_000 // length)
    assert np.isfinite(measure(CONTENDERS[contender](job).fit, job.steps * length))


@pytest.mark.parametrize("contender", ["pynet"])
@pytest.mark.parametrize("case", ["one length", "100 lengths"])
def test_many_lengths(measure, case, contender):
    """A step of a masked LSTM after its first epoch, on batches of about 100 words."""
    rng, lengths = np.random.default_rng(0), [100] * 100 if case == "one length" else range(50, 150)
    batches = [(rng.integers(1000, size=(32, n)), rng.random((32, 1), np.float32)) for n in lengths]
    stack = [layers.Embedding(1000, 32, mask_zero=True), layers.LSTM(32), layers.Dense(1)]
    model = pynet.Sequential([pynet.Input((None,), dtype="int64"), *stack])
    model.compile("adam", "mse")
    assert np.isfinite(measure(lambda: model.fit(batches, verbose=0).history["loss"], 100)).all()


@pytest.mark.parametrize("contender", ["pynet"])
@pytest.mark.parametrize("case", KINDS)
def test_streaming(measure, case, contender):
    """One call of predict on one time step, for a stateful layer of 32 units."""
    layer, x = getattr(layers, case)(32, stateful=True), np.ones((1, 1, 8), np.float32)
    model = pynet.Sequential([pynet.Input((1, 8), batch_size=1), layer, layers.Dense(1)])
    assert np.isfinite(measure(lambda: model.predict(x))).all()
