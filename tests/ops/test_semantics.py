"""Types, integers, empty arrays, corners of gradients, and errors."""

import numpy as np
import pandas as pd
import pytest

from pynet import graph, ops
from tests import oracles
from tests.ops import reference

pytestmark = pytest.mark.usefixtures("device")

WHOLE = np.array([[7, -7, 0, 2**53 + 1], [-1, 3, 3, -(2**40)]])
DIVISORS = np.array([2, -3, 5, 7])


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "subtract",
        "multiply",
        "floor_divide",
        "mod",
        "maximum",
        "minimum",
        "equal",
        "less",
        "matmul",
        "outer",
    ],
)
def test_integer_arithmetic_is_exact(name):
    actual = getattr(ops, name)(WHOLE, DIVISORS)
    np.testing.assert_array_equal(actual, getattr(np, name)(WHOLE, DIVISORS), strict=True)


@pytest.mark.parametrize("kind", ["int64", "int16", "uint8", "bool"])
@pytest.mark.parametrize(
    "name",
    [
        "sum",
        "prod",
        "cumprod",
        "cumsum",
        "max",
        "min",
        "argmax",
        "argmin",
        "any",
        "all",
        "floor",
        "ceil",
        "transpose",
        "tril",
        "trace",
    ],
)
def test_integers_and_booleans_follow_numpy(name, kind):
    data = np.array([[7, 250, 0], [1, 3, 250]]).astype(kind)
    actual, expected = getattr(ops, name)(data), getattr(np, name)(data)
    np.testing.assert_array_equal(actual, expected)
    assert (actual.dtype == bool) == (expected.dtype == bool)
    assert actual.dtype.kind != "f"


@pytest.mark.parametrize(
    ("formula", "kind", "expected"),
    [
        (lambda x: x * 2.5 + np.ones(3), "float32", "float32"),
        (lambda x: x * graph.constant(2.0), "float32", "float32"),
        (lambda x: x * (graph.constant(np.ones(3, "float32")) * 2.0), "float32", "float32"),
        (lambda x: x * graph.constant(2, "float64"), "float32", "float64"),
        (lambda x: x * ops.shape(x)[0], "float32", "float32"),
        (lambda x: ops.where(x > 0, 1.0, 0.0), "float32", "float32"),
        (lambda x: ops.where(x > 0, 1.0, 0.0), "float64", "float64"),
        (lambda x: x + 1, "int16", "int16"),
        (lambda x: x + 100_000, "int16", "int64"),
        (lambda x: x / 255, "uint8", "float32"),
        (lambda x: x * 0.5, "int64", "float64"),
        (lambda x: x + x, "bool", "int32"),
        (lambda x: x * x, "bool", "bool"),
        (ops.mean, "bool", "float32"),
    ],
)
def test_type_of_result(formula, kind, expected):
    x = graph.placeholder((None, 3), kind)
    y = formula(x)
    assert y.dtype == y.eval({x: np.ones((2, 3))}).dtype == expected


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x: xp.exp(x) + 1,
        lambda xp, x: xp.sum(x),
        lambda xp, x: xp.sum(x, 0),
        lambda xp, x: xp.sum(x, 1),
        lambda xp, x: xp.prod(x.sum(0)),
        lambda xp, x: xp.all(x, 1),
        lambda xp, x: x.T @ x,
        lambda xp, x: x @ x.T + 1,
        lambda xp, x: x[None] @ x.T[None],
        lambda xp, x: xp.dot(x, x.T[None]),
        lambda xp, x: xp.pad(x, 1),
        lambda xp, x: xp.concatenate([x, x], 1),
        lambda xp, x: xp.tile(x, (2, 2))[::-1],
        lambda xp, x: xp.take(x, np.zeros(0, int), 1),
        lambda xp, x: xp.cumsum(x, 1),
    ],
)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_arrays(formula, shape):
    data, expected = np.zeros(shape), formula(np, np.zeros(shape))
    for declared in (shape, (None, shape[1])):
        x = graph.placeholder(declared, "float64")
        y = ops.cast(formula(ops, x), "float64")
        value, gradient = graph.function([x], [y, *graph.grad(ops.sum(y), [x])])(data)
        np.testing.assert_array_equal(value, expected.astype("float64"), strict=True)
        assert gradient.shape == shape


@pytest.mark.parametrize("rows", [0, None])
def test_a_network_on_no_images(rows):
    x, kernel = graph.placeholder((rows, 6, 6, 2)), graph.Variable(np.ones((3, 3, 2, 4), "float32"))
    y = ops.softmax(ops.average_pool(ops.max_pool(ops.conv(x, kernel), 2), 2))
    value, gradient = graph.function([x], [y, *graph.grad(y.sum(), [kernel])])(
        np.ones((0, 6, 6, 2))
    )
    assert value.shape == (0, 1, 1, 4)
    np.testing.assert_array_equal(gradient, np.zeros(kernel.shape))


@pytest.mark.parametrize(
    "name", ["sign", "round", "ceil", "relu", "isnan", "isinf", "isfinite", "sinh", "cosh"]
)
def test_special_values(name):
    data = np.array([np.nan, np.inf, -np.inf, 0, 0.5, 1.5, 2.5, -0.5, -1.5, 1e-20])
    np.testing.assert_allclose(getattr(ops, name)(data), getattr(reference, name)(data), 1e-15)


@pytest.mark.parametrize("name", ["sinh", "cosh"])
def test_hyperbolic_functions_overflow_no_sooner_than_their_values(name, dtype):
    data = (np.log(np.finfo(dtype).max) + np.array([[0.5], [0.8]], dtype)) * np.int8([1, -1])
    with np.errstate(over="ignore"):
        expected = getattr(np, name)(data)
    assert np.isfinite(expected).sum() == 2
    np.testing.assert_allclose(getattr(ops, name)(data), expected, 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("bound", [np.nan, np.array([np.nan, 1, 1, 1])])
def test_clipping_keeps_nan_in_the_values_and_in_the_bounds(bound):
    data = np.array([0, np.nan, 0, 2])
    for low, high in (bound, None), (None, bound), (bound, 3), (-1, bound):
        np.testing.assert_array_equal(ops.clip(data, low, high), np.clip(data, low, high))


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("name", ["softsign", "gelu", "leaky_relu", "silu", "norm", "normalize"])
def test_formulas_of_narrow_integers_do_not_wrap_around(name, kind):
    data = np.array([np.iinfo(kind).min, 0, 6, 7, np.iinfo(kind).max], kind)
    arguments = {"norm": (1,), "normalize": (0, 1)}.get(name, ())
    with np.errstate(over="ignore"):
        expected = getattr(reference, name)(data.astype(float), *arguments)
    np.testing.assert_allclose(getattr(ops, name)(data, *arguments), expected, 1e-6, 1e-30)


@pytest.mark.parametrize("name", ["softsign", "gelu", "leaky_relu", "silu", "elu", "selu"])
def test_activations_take_a_list_of_tensors(name):
    pair = [graph.Variable(value, "float64") for value in (-1, 2)]
    expected = getattr(reference, name)(np.array([-1.0, 2]))
    np.testing.assert_allclose(getattr(ops, name)(pair).eval(), expected)


@pytest.mark.parametrize(("base", "most"), [(2, 120), (10, 36)])
def test_the_logarithm_of_a_power_of_its_base_is_whole(base, most, dtype):
    exponents, logarithm = np.arange(-most, most), getattr(ops, f"log{base}")
    powers = (float(base) ** exponents).astype(dtype)
    np.testing.assert_array_equal(logarithm(powers), exponents)
    assert (logarithm(powers * 0.999) < exponents).all()
    ends = logarithm(np.array([0, np.inf, -1], dtype))
    np.testing.assert_array_equal(ends, [-np.inf, np.inf, np.nan])


def test_sums_of_exponentials_at_infinity():
    pairs = np.stack(np.meshgrid(*[[np.nan, np.inf, -np.inf, 1000, -1000]] * 2))
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp(*pairs)
    np.testing.assert_allclose(ops.logaddexp(*pairs), expected)
    np.testing.assert_allclose(ops.logsumexp(pairs, 0), expected)


@pytest.mark.parametrize(
    ("formula", "point", "expected"),
    [
        (ops.relu, [0, 1], [0, 1]),
        (ops.abs, [0, -1], [0, -1]),
        (ops.max, [2, 2, 1], [0.5, 0.5, 0]),
        (lambda x: ops.maximum(x, 1), [1, 0], [0.5, 0]),
        (lambda x: ops.clip(x, 0, 1), [0, 1, 2], [1, 1, 0]),
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: x**-2, [2.0**-300], [-(2.0**901)]),
        (ops.std, [3, 3], [0, 0]),
        (ops.log2, [1, 8], [1 / np.log(2), 1 / np.log(2) / 8]),
        (lambda x: ops.where(x > 0, ops.log(x), 0), [-1, 0, 2], [0, 0, 0.5]),
        (lambda x: ops.where(x > 0, ops.sqrt(x), x), [-1, 4], [1, 0.25]),
        (lambda x: x * ops.stop_gradient(x), [3, 4], [3, 4]),
        (lambda x: ops.cast(x, "float32") * 2, [3, 4], [2, 2]),
        (lambda x: graph.grad(ops.logaddexp(x, 0).sum(), [x])[0], [0], [0.25]),
    ],
)
def test_gradient_at_a_corner(formula, point, expected):
    x = graph.Variable(point, "float64")
    (gradient,) = graph.grad(ops.sum(formula(x)), [x])
    np.testing.assert_array_equal(ops.convert_to_numpy(gradient), expected)


def test_sequences_and_channels_first(rng):
    x, kernel = rng.normal(size=(2, 9, 3)), rng.normal(size=(4, 3, 5))
    expected = oracles.conv(x[:, None], kernel[None], (1, 2), "same")[0][:, 0]
    np.testing.assert_allclose(ops.conv(x, kernel, 2, "same"), expected)
    np.testing.assert_allclose(ops.conv(x.mT, kernel, 2, "same", "channels_first").mT, expected)


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        (lambda x: x + np.ones(3), ValueError, r"\(3, 4\) and \(3,\)"),
        (lambda x: x @ x, ValueError, "don't align"),
        (lambda x: ops.tensordot(x, x, 1), ValueError, "don't align"),
        (lambda x: ops.einsum("ii", x), ValueError, "distinct letters"),
        (lambda x: ops.einsum("ijk->i", x), ValueError, "doesn't suit"),
        (lambda x: ops.sum(x, 2), ValueError, "axis 2 is out of range"),
        (lambda x: ops.sum(x, (0, -2)), ValueError, "repeated"),
        (lambda x: ops.max(x[:0], 0), ValueError, "no elements"),
        (lambda x: ops.reshape(x, (5, -1)), ValueError, "cannot reshape"),
        (lambda x: ops.reshape(x, (-1, -1)), ValueError, "only one"),
        (lambda x: ops.reshape(x, (None, 4)), ValueError, "ops.shape"),
        (lambda x: ops.squeeze(x, 1), ValueError, "size 1"),
        (lambda x: ops.transpose(x, [0]), ValueError, "don't match"),
        (lambda x: ops.moveaxis(x, [0, 1], 0), ValueError, "cannot move"),
        (lambda x: ops.broadcast_to(x, (2, 4)), ValueError, "cannot broadcast"),
        (lambda x: ops.concatenate([x, x.T]), ValueError, "must be equal"),
        (lambda x: ops.concatenate([x, x[0]], 1), ValueError, "must be equal"),
        (lambda x: ops.split(x, 3, 1), ValueError, "equal pieces"),
        (lambda x: ops.pad(x, -1), ValueError, "non-negative"),
        (lambda x: ops.pad(x, 2**40), ValueError, "too large"),
        (lambda x: ops.repeat(x, -1), ValueError, "negative"),
        (lambda x: x[3], IndexError, "out of range"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[[0], None, [1]], IndexError, "next to each other"),
        (lambda x: x[x > 0], IndexError, "booleans"),
        (lambda x: x[::0], ValueError, "zero"),
        (lambda x: ops.take(x, [3], 0), ValueError, r"index 3 .* 0\.\.2"),
        (lambda x: ops.take(x, [-4], 0), ValueError, "index -4"),
        (lambda x: ops.take(x, [0.5]), ValueError, r"index 0\.5"),
        (lambda x: ops.take(x[:0], [0], 0), ValueError, "index 0"),
        (lambda x: ops.take_along_axis(x, [[4]], 1), ValueError, "index 4"),
        (lambda x: ops.one_hot(x + 1, 2), ValueError, "one_hot: index 2"),
        (lambda x: ops.conv(x, x), ValueError, "images or volumes"),
        (lambda x: ops.conv(x[None], np.ones((2, 3, 1))), ValueError, "4 channels"),
        (lambda x: ops.conv(x[None], np.ones((4, 4, 1))), ValueError, "doesn't fit"),
        (lambda x: ops.max_pool(x[None], 0), ValueError, "positive"),
        (lambda x: ops.cast(x, "complex64"), TypeError, "no dtype"),
        (lambda x: ops.zeros((None, 4)), ValueError, r"use ops\.shape"),
        (lambda x: ops.eye(None), ValueError, r"use ops\.shape"),
        (lambda x: x[[0, 1], [0, 4]], ValueError, "index 4"),
        (lambda x: ops.one_hot(x * 10, 3), ValueError, "one_hot: index 10"),
        (lambda x: ops.add(x, "a"), TypeError, "numbers"),
        (lambda x: ops.cast(x, "int32") ** -1, ValueError, "negative power"),
        (lambda x: ops.prod(graph.placeholder([None])), ValueError, "must be known"),
    ],
)
def test_mistake_is_named(formula, error, message):
    x = graph.placeholder((3, 4))
    with pytest.raises(error, match=message):
        formula(x).eval({x: np.ones((3, 4))})


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x + np.ones(3),
        lambda x: x + x.T,
        lambda x: x @ x,
        lambda x: x[3],
        lambda x: x[:, -5],
        lambda x: ops.reshape(x, (ops.shape(x)[0], 5)),
        lambda x: ops.reshape(x, (5, -1)),
        lambda x: ops.squeeze(x, 0),
        lambda x: ops.broadcast_to(x, (2, 4)),
        lambda x: ops.concatenate([x, x.T]),
        lambda x: ops.max(x[3:], 0),
        lambda x: ops.zeros(ops.shape(x)[0] - 4),
        lambda x: ops.softmax_cross_entropy(x[0], x),
        lambda x: ops.max_pool(x[None], 4),
    ],
)
def test_clash_of_unknown_sizes_is_found_at_run_time(formula):
    x = graph.placeholder((None, None))
    function = graph.function([x], formula(x))
    with pytest.raises(ValueError, match=r"shape|size|fit|elements"):
        function(np.zeros((3, 4)))


@pytest.mark.parametrize("dtype", ["float32", "int32", "bool"])
@pytest.mark.parametrize(
    ("shape", "picks", "axis"),
    [((7,), (9,), 0), ((3, 7), (3, 9), -1), ((3, 7, 2), (1, 6, 2), 1), ((1, 7), (4, 5), 1),
     ((7, 3), (8, 3), 0)],
)  # fmt: skip
def test_many_picks_along_an_axis_are_numpy_s(shape, picks, axis, dtype, rng):
    values, indices = rng.integers(3, size=shape).astype(dtype), rng.integers(-7, 7, picks)
    expected = np.take_along_axis(values, indices, axis)
    x = graph.placeholder((None, *shape[1:]), dtype)
    picked = ops.take_along_axis(x, indices, axis)
    for found in picked.eval({x: values}), ops.take_along_axis(values, indices, axis):
        np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises((ValueError, IndexError), match=r"index 7 .* 0\.\.6"):
        ops.take_along_axis(values, np.full(picks, 7), axis)


def test_the_gradient_of_many_picks_counts_them(rng):
    x, indices = graph.placeholder((None, 4)), rng.integers(4, size=(3, 9))
    (slope,) = graph.grad(ops.sum(ops.take_along_axis(x, indices)), [x])
    np.testing.assert_array_equal(slope.eval({x: np.ones((3, 4))}), np.eye(4)[indices].sum(1))


def test_only_a_power_of_the_base_has_a_whole_logarithm():
    assert ops.log10(np.float32([1e-3, 1, 1e3, 1e6])).tolist() == [-3, 0, 3, 6]
    assert ops.log2(np.float32([0, 2**19, np.inf])).tolist() == [-np.inf, 19, np.inf]
    assert ops.log2(np.float32(2**19 - 1)) < 19
    assert ops.log10(np.float32(999_998)) < 6
    assert ops.log2(np.float32(1 + 2**-23)) == pytest.approx(np.log2(1 + 2**-23), rel=1e-6)


@pytest.mark.parametrize("kind", [np.uint32, np.int8])
def test_shifts_and_counts_may_be_of_any_integer_type(kind):
    x = np.arange(300)
    np.testing.assert_array_equal(ops.roll(x, kind(1)), np.roll(x, 1))
    assert ops.repeat(x[:2], pd.Series([2, 1], dtype=kind)).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("counts", "message"),
    [([1.5, 2.9], "repeats must be an integer"), ([1, 2, 3], "one whole count, or 2")],
)
def test_repeat_refuses_counts_that_do_not_fit(counts, message):
    with pytest.raises(ValueError, match=message):
        ops.repeat(np.arange(2), counts)
