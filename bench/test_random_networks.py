"""Networks that nobody tuned for. BENCH_SEED draws another set."""

import os
from functools import partial

import numpy as np
import pytest

from bench.jobs import Job
from bench.test_training import CONTENDERS
from pynet import layers

SEED = int(os.environ.get("BENCH_SEED", 0))
MOST_PRODUCTS = 2e9  # in a forward pass, which bounds the batch


def log_uniform(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw(number):
    """Return a description of a random network, and a function that makes its job."""
    rng = np.random.default_rng([SEED, number])

    spread = partial(log_uniform, rng)
    activation, normalizes = (
        str(rng.choice(["relu"] * 3 + ["tanh", "sigmoid"])),
        rng.random() < 0.35,
    )
    has_images, products, stack, names = rng.random() < 0.65, 1, [], []

    def add(name, layer):
        names.append(name)
        stack.extend(
            [layer, *[layers.BatchNormalization()][:normalizes], layers.Activation(activation)]
        )

    shape = (spread(2, 1000),)
    if has_images:
        side, channels = int(rng.integers(8, 48)), int(rng.choice([1, 3, spread(1, 100)]))
        shape = side, side, channels
        for _ in range(rng.integers(1, 5)):
            filters, stride = (
                int(rng.choice([spread(1, 100), rng.integers(1, 101)])),
                1 + (rng.random() < 0.25),
            )
            size = int(rng.integers(1, min(side, 7) + 1))
            same = size % 2 == 1 and stride == 1 and rng.random() < 0.7
            add(
                f"{filters}@{size}" + "/2" * (stride - 1),
                layers.Conv2D(filters, size, stride, "same" if same else "valid"),
            )
            side = side if same else (side - size) // stride + 1
            products += (side * size) ** 2 * channels * filters
            channels = filters
            if side >= 4 and rng.random() < 0.55:
                stack.append(
                    layers.MaxPooling2D() if rng.random() < 0.7 else layers.AveragePooling2D()
                )
                names.append("pool")
                side //= 2
        stack.append(layers.Flatten())
    for _ in range(rng.integers(3) + (not has_images)):
        units = spread(5, 700)
        add(str(units), layers.Dense(units))
        products += units * 700
    stack.append(layers.Dense(spread(2, 50)))
    batch = int(
        max(min(spread(1, 4000), MOST_PRODUCTS / products, 4e6 / np.prod(shape)), 1 + normalizes)
    )
    steps = int(
        np.clip(5e9 / (products * (batch + 30)), 2, min(1e7 / (batch * np.prod(shape)), 300))
    )
    words = [f"{batch}×" + "×".join(map(str, shape)), *names, activation, *["BN"][:normalizes]]
    return " ".join(words), lambda: Job(shape, stack, batch, steps)


NETWORKS = dict(map(draw, range(30)))


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", NETWORKS)
def test_random_step(measure, case, contender):
    """A training step of a random network: batch × input, then filters@size/stride and units."""
    job = NETWORKS[case]()
    if contender == "jax" and job.x.ndim == 4:
        pytest.skip("JAX's CPU convolutions are slower than PyTorch's")
    assert np.isfinite(measure(CONTENDERS[contender](job).fit, job.steps))
