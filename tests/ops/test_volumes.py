"""Windows over three spatial axes, against naive ones, on depths around every stride and reach."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pynet import graph, ops
from pynet.compiler.specialize import specialize
from pynet.ir.shapes import Rows
from pynet.ir.tensor import Placeholder, Tensor
from tests import oracles

pytestmark = pytest.mark.usefixtures("device")

WINDOWS = list(itertools.product([1, 2, 5], [1, 2, 3], ["valid", "same"]))
OPERATIONS = {
    "conv": lambda x: ops.conv(x, np.ones((3, 2, 2, 2, 4)), 2),
    "conv_transpose": lambda x: ops.conv_transpose(x, np.ones((3, 2, 2, 3, 4)), 2, "same"),
    "max_pool": lambda x: ops.max_pool(x, 3),
    "average_pool": lambda x: ops.average_pool(x, 3, 2, "same"),
}


def check(name, rng, *arguments, **settings):
    """Compare values and gradients, in one graph for all sizes and in one for each."""
    for depth in 9, 10, 11:
        array = rng.normal(size=(2, depth, 3, 5, 4))
        expected, pullback = getattr(oracles, name)(array, *arguments, **settings)
        upstream = rng.normal(size=expected.shape)
        for shape in (None, None, None, None, 4), (None, *array.shape[1:]):
            x = graph.placeholder(shape, "float64")
            y = getattr(ops, name)(x, *arguments, **settings)
            value, gradient = graph.function([x], [y, *graph.grad(ops.sum(y * upstream), [x])])(
                array
            )
            assert value.shape == expected.shape
            assert_allclose(value, expected, 1e-12, 1e-12)
            assert_allclose(gradient, pullback(upstream)[0], 1e-12, 1e-12)


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize(("size", "stride", "padding"), WINDOWS)
@pytest.mark.parametrize(("name", "inner"), [("conv", 2), ("conv_transpose", 3)])
def test_a_convolution(name, inner, size, stride, padding, dilation, rng):
    kernel = rng.normal(size=(size, 2, 3, inner, 4))
    check(name, rng, kernel, (stride, 1, 2), padding, dilation_rate=(dilation, 2, 1))


@pytest.mark.parametrize(("size", "stride", "padding"), WINDOWS)
@pytest.mark.parametrize("name", ["max_pool", "average_pool"])
def test_a_pool(name, size, stride, padding, rng):
    check(name, rng, (size, 2, 3), (stride, 1, 2), padding)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_the_gradient_of_the_kernel(name, rng):
    x, weights = rng.normal(size=(2, 7, 3, 5, 4)), rng.normal(size=(3, 2, 3, 4, 4))
    expected, pullback = getattr(oracles, name)(x, weights, 2, "same")
    kernel = graph.placeholder(weights.shape, "float64")
    (gradient,) = graph.grad(ops.sum(getattr(ops, name)(x, kernel, 2, "same") ** 2), [kernel])
    assert_allclose(gradient.eval({kernel: weights}), pullback(2 * expected)[1], 1e-12, 1e-12)


def test_the_first_of_equal_maxima_gets_the_gradient(rng):
    array, x = rng.integers(2, size=(3, 5, 4, 5, 3)) * 1.0, graph.placeholder((3, 5, 4, 5, 3))
    expected, pullback = oracles.max_pool(array, 2, 1)
    (gradient,) = graph.function([x], graph.grad(ops.sum(ops.max_pool(x, 2, 1)), [x]))(array)
    assert_array_equal(gradient, pullback(np.ones_like(expected))[0])


@pytest.mark.parametrize("name", OPERATIONS)
def test_one_program_serves_any_number_of_rows(name):
    x = graph.placeholder((None, None, 4, 5, 4))
    y = OPERATIONS[name](x)
    feed = Tensor(Placeholder(), (), (Rows(1), 7, 4, 5, 4), x.dtype)
    results = specialize([y, *graph.grad(ops.sum(y * y), [x])], {x: feed})
    assert [result.shape[0] for result in results] == [Rows(1)] * 2


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("name", ["conv", "max_pool"])
def test_too_few_planes_at_run_time_are_an_error(name, depth):
    x = graph.placeholder((None, None, 4, 5, 4))
    with pytest.raises(ValueError, match="doesn't fit"):
        graph.function([x], OPERATIONS[name](x))(np.ones((2, depth, 4, 5, 4)))
