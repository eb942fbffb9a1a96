"""Initializers draw from the distributions that they name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pynet import initializers, utils

SHAPE = (3, 5, 20, 70)
FAN_IN, FAN_OUT = 15 * 20, 15 * 70


def uniform(variance):
    return stats.uniform(-np.sqrt(3 * variance), np.sqrt(12 * variance))


def truncated(variance):
    return stats.truncnorm(-2, 2, scale=np.sqrt(variance / stats.truncnorm(-2, 2).var()))


@pytest.mark.parametrize(
    ("identifier", "distribution"),
    [
        ("glorot_uniform", uniform(2 / (FAN_IN + FAN_OUT))),
        ("glorot_normal", truncated(2 / (FAN_IN + FAN_OUT))),
        ("he_uniform", uniform(2 / FAN_IN)),
        ("HeNormal", truncated(2 / FAN_IN)),
        (initializers.lecun_uniform, uniform(1 / FAN_IN)),
        ("lecun_normal", truncated(1 / FAN_IN)),
        ("uniform", stats.uniform(-0.05, 0.1)),
        (initializers.RandomNormal(1, 2), stats.norm(1, 2)),
        (initializers.TruncatedNormal(1, 2), stats.truncnorm(-2, 2, 1, 2)),
        (initializers.VarianceScaling(FAN_OUT, "fan_out", "untruncated_normal"), stats.norm()),
    ],
)
def test_the_distribution_of_an_initializer_made_from_its_config(identifier, distribution):
    utils.set_random_seed(0)
    initializer = initializers.get(identifier)
    values = type(initializer).from_config(initializer.get_config())(SHAPE)
    assert (values.shape, values.dtype) == (SHAPE, "float32")
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (2, 3, 4)])
def test_orthogonal_has_equal_singular_values(shape):
    matrix = initializers.Orthogonal(2.0, seed=0)(shape).reshape(-1, shape[-1])
    assert_allclose(np.linalg.svd(matrix).S, 2, rtol=1e-6)


def test_only_a_seed_repeats_the_values():
    seeded, unseeded = initializers.HeNormal(seed=0), initializers.HeNormal()
    assert_array_equal(seeded((3, 4)), seeded((3, 4)))
    assert not np.array_equal(unseeded((3, 4)), unseeded((3, 4)))


@pytest.mark.parametrize("shape", [(), (1,), (0, 3)])
@pytest.mark.parametrize("name", ["glorot_uniform", "he_normal", "truncated_normal", "ones"])
def test_tiny_shapes(name, shape):
    utils.set_random_seed(0)
    initializer = initializers.get(name)
    assert {initializer(shape).shape for _ in range(100)} == {shape}
