"""The data of the textbook's examples."""

import numpy as np
import pytest

from pynet import utils


@pytest.fixture(autouse=True)
def seeded():
    utils.set_random_seed(0)


@pytest.fixture
def half_planes(rng):
    """100 points in a square, labelled ±1 by their side of its diagonal."""
    x = rng.uniform(-3, 3, (100, 2))
    return x, np.where(x[:, 1] >= x[:, 0], 1.0, -1.0)
