"""Transformers that nobody tuned for. BENCH_SEED draws another set."""

import numpy as np
import pytest

from bench.jobs import Job, Places, Transformer
from bench.test_random_networks import MOST_PRODUCTS, SEED, log_uniform
from bench.test_training import CONTENDERS
from pynet import layers


def draw(number):
    """Return a description of a random Transformer, and a function that makes its job."""
    rng = np.random.default_rng([SEED, number, 2])
    length, heads, size = (
        log_uniform(rng, 8, 2048),
        int(rng.integers(1, 9)),
        log_uniform(rng, 4, 96),
    )
    depth, causal, width = int(rng.integers(1, 4)), bool(rng.random() < 0.4), heads * size
    hidden = int(width * rng.choice([1, 2, 4]))
    products = (
        depth * length * (width * (4 * width + 2 * hidden) + 2 * length * (width + 20 * heads))
    )
    batch = int(max(min(log_uniform(rng, 1, 256), MOST_PRODUCTS / products), 1))
    steps = int(np.clip(3e9 / (products * batch + 1e6), 2, 300))

    def job():
        blocks = [Transformer(heads, size, hidden, causal) for _ in range(depth)]
        last = [layers.GlobalAveragePooling1D(), layers.Dense(3)]
        return Job(
            (length,), [layers.Embedding(1000, width), Places(), *blocks, *last], batch, steps
        )

    return f"{batch}×{length} {depth}×({heads}×{size}, {hidden}){' causal' * causal}", job


NETWORKS = dict(map(draw, range(20)))


@pytest.mark.usefixtures("no_subnormals")
@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", NETWORKS)
def test_random_transformer_step(measure, case, contender):
    """A training step: batch × length, then blocks × (heads × their size, hidden units)."""
    job = NETWORKS[case]()
    assert np.isfinite(measure(CONTENDERS[contender](job).fit, job.steps))
