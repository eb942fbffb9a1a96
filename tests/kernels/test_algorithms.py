"""Every way to compute a convolution gives the same result, whichever the compiler prefers."""

from functools import partial

import numpy as np
import pytest

from pynet import graph, ops
from pynet.compiler import Computation
from pynet.compiler.cpu import convolutions
from pynet.ir import dispatch
from tests import oracles
from tests.kernels import bounded
from tests.kernels.checks import check, instructions, normal, scales, with_rows

pytestmark = pytest.mark.usefixtures("cpu_isa")


@pytest.fixture
def any_algorithm(monkeypatch, rng):
    """Have the compiler pick among its options at random."""

    def pick(options):
        listed = list(options)
        return listed[rng.integers(len(listed))]

    monkeypatch.setattr(convolutions, "_best", pick)
    yield
    dispatch._functions.clear()


@pytest.mark.parametrize(
    ("seed", "uneven"), [*((n, False) for n in range(60)), *((n, True) for n in range(60, 80))]
)
def test_any_algorithm_on_random_shapes(seed, uneven, any_algorithm):
    rng = np.random.default_rng(seed)
    size, strides = rng.integers(1, 8, 2), tuple(rng.choice([1, 1, 1, 2, 3], 2).tolist())
    channels, filters = rng.choice([1, 2, 5, 8, 16, 17, 33], 2)
    padding = str(rng.choice(["same", "valid"]))
    x = normal(rng, rng.integers(1, 4), *(size + rng.integers(0, 14, 2)), channels)
    kernel, bias = normal(rng, *size, channels, filters), normal(rng, filters)
    scale = 1
    if uneven:  # no algorithm mixes images or filters, or channels in the gradients
        x *= scales(rng, len(x), 1, 1, channels)
        kernel *= scales(rng, channels, filters)
        scale = scales(rng, len(x), 1, 1, filters)
    conv = partial(bounded.conv, tiled=True)

    def operation(x, kernel, bias):
        return ops.add(ops.conv(x, kernel, strides, padding), bias)

    def oracle(x, kernel, bias):
        return oracles.chain(x, (conv, kernel, strides, padding), (bounded.add, bias))

    check(operation, oracle, [x], [kernel, bias], "float32", scale=scale)


@pytest.mark.parametrize(
    ("images", "kernel", "strides", "expected"),
    [
        ((16, 16, 16, 32), (3, 3, 32, 32), 1, "winograd"),
        ((16, 16, 16, 32), (3, 3, 32, 32), 1, "winograd_kernel_gradient"),
        ((16, 32, 32, 16), (5, 5, 16, 64), 2, "winograd"),
        ((16, 20, 20, 6), (5, 5, 6, 32), 1, "sparse_kernel_gradient"),
    ],
)
def test_a_fast_algorithm_is_chosen_where_it_pays(images, kernel, strides, expected, rng):
    data, weights = normal(rng, *images), graph.Variable(normal(rng, *kernel), "float32")
    x = with_rows(data, "float32")
    pool = ops.max_pool if "sparse" in expected else ops.average_pool
    y = pool(ops.conv(x, weights, strides, "same"), 2)
    computation = Computation([x], graph.grad(ops.sum(y * y), [weights]))
    assert expected in {call.kernel for call in instructions(computation, (data,))}


def test_a_causal_convolution_takes_nothing_from_later_steps(rng):
    x, kernel = normal(rng, 8, 50, 32), graph.constant(normal(rng, 3, 32, 32), "float32")
    steps = with_rows(x, "float32")
    causal = graph.function([steps], ops.conv(ops.pad(steps, [(0, 0), (2, 0), (0, 0)]), kernel))
    before = causal(x)
    x[:, 26:] *= 1e6
    np.testing.assert_array_equal(causal(x)[:, :26], before[:, :26])
