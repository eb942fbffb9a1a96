"""The inverse functions and their derivatives, to their last digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pynet import graph, ops

pytestmark = pytest.mark.usefixtures("isa")

# Each function's first and second derivative.
DERIVATIVES = {
    "arcsin": lambda x: (d := 1 / np.sqrt((1 - x) * (1 + x)), x * d * d * d),
    "arccos": lambda x: (d := -1 / np.sqrt((1 - x) * (1 + x)), x * d * d * d),
    "arctan": lambda x: (d := 1 / (1 + x * x), -2 * x * d * d),
    "arcsinh": lambda x: (d := 1 / np.hypot(1, x), -x * d * d * d),
    "arccosh": lambda x: (d := 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)), -x * d * d * d),
    "arctanh": lambda x: (d := 1 / ((1 - x) * (1 + x)), 2 * x * d * d),
}


def values(dtype, least, most):
    near_one = 1 + np.geomspace(float(np.finfo(dtype).eps) / 2, 0.9, 500) * [[1], [-1]]
    sizes = np.concatenate([np.geomspace(least, most, 4001), np.linspace(0, 4, 4001), *near_one])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def assert_within(places, actual, expected):
    limits = np.finfo(actual.dtype)
    expected = expected.astype(actual.dtype)
    assert_allclose(actual, expected, rtol=places * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize("name", DERIVATIVES)
def test_value_over_the_whole_range(name, dtype):
    limits = np.finfo(dtype)
    x = values(dtype, float(limits.tiny), float(limits.max) / 2)
    x = np.append(x, np.array([limits.max, limits.min, np.inf, -np.inf, np.nan], dtype))
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype("float64"))
    assert_within(3, actual := getattr(ops, name)(x), expected)
    assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", DERIVATIVES)
def test_two_derivatives(name, dtype):
    x, data = graph.placeholder((None,), dtype), values(dtype, 1e-30, 1e30)
    (first,) = graph.grad(ops.sum(getattr(ops, name)(x)), [x])
    actual = graph.function([x], [first, *graph.grad(ops.sum(first), [x])])(data)
    with np.errstate(all="ignore"):
        slope, curvature = DERIVATIVES[name](data.astype("float64"))
    assert_within(3, actual[0], slope)
    # On the way to the second derivative lies the square of the first, which must not underflow.
    smooth = np.isfinite(curvature) & (slope**2 > 4 * np.finfo(dtype).tiny)
    assert_within(8, actual[1][smooth], curvature[smooth])


def test_arctan2_in_every_quadrant_and_on_the_axes(dtype, rng):
    sizes = [0, 1e-30, 1e-8, 1, 1e8, 1e30, np.finfo(dtype).max, np.inf, *rng.uniform(0, 3, 60)]
    y, x = np.meshgrid(*[np.array([*sizes, *-np.array(sizes), np.nan], dtype)] * 2)
    expected = np.arctan2(y.astype("float64"), x.astype("float64"))
    assert_within(3, actual := ops.arctan2(y, x), expected)
    is_number = ~np.isnan(expected)
    assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def test_the_gradient_of_arctan2_is_finite_on_the_axes_and_at_any_scale(dtype):
    sizes = np.array([0, 1e-25, 1, 3, 1e25, -1e-25, -2, -1e25], dtype)
    data = [grid.ravel() for grid in np.meshgrid(sizes, sizes)]
    inputs = [graph.placeholder((None,), dtype) for _ in data]
    actual = graph.function(inputs, graph.grad(ops.sum(ops.arctan2(*inputs)), inputs))(*data)
    y, x = np.float64(data)
    squares = np.where((x == 0) & (y == 0), 1, x * x + y * y)
    assert_within(4, actual[0], x / squares)
    assert_within(4, actual[1], -y / squares)
