import numpy as np
import pytest

import pynet
from pynet import layers
from pynet.parallel import Hogwild

STEPS, BATCH = 10_000, 32


def factorization(vocabulary):
    """Return a function that trains two embeddings of that size for three epochs."""
    rng = np.random.default_rng(0)
    x, y = list(rng.integers(vocabulary, size=(2, STEPS * BATCH))), rng.random(STEPS * BATCH)
    inputs = [pynet.Input((), dtype="int32") for _ in x]
    vectors = [layers.Embedding(vocabulary, 16)(index) for index in inputs]
    model = pynet.Model(inputs, layers.Dot(1)(vectors))
    model.compile("adagrad", "mse")
    return lambda strategy: model.fit(x, y, BATCH, epochs=3, verbose=0, strategy=strategy)


@pytest.mark.parametrize("contender", ["pynet", "one worker", "locked"])
@pytest.mark.parametrize("case", ["1_000", "100_000", "1_000_000"])
def test_hogwild(measure, case, contender):
    """A step of matrix factorization under Hogwild, by the size of the tables."""
    fit = factorization(int(case))
    strategy = {"pynet": Hogwild(), "one worker": Hogwild(1), "locked": Hogwild(lock=True)}
    history = measure(lambda: fit(strategy[contender]), 3 * STEPS).history
    assert np.isfinite(history["loss"][-1])
