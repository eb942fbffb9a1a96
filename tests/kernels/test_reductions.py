from functools import partial

import numpy as np
import pytest

from pynet import graph, ops
from tests.kernels import bounded
from tests.kernels.checks import WIDTHS, assert_close, check, normal, scales, with_rows

pytestmark = pytest.mark.usefixtures("isa")

LAYOUTS = [
    *[((5, width), 1) for width in WIDTHS[::2]],
    *[((9, width), 0) for width in WIDTHS[1::3]],
    ((3, 7, 17), 1),
    ((4, 3, 5, 6), (0, 2)),
    ((4, 3, 5, 6), (1, 3)),
    ((3, 5000), 1),
    ((6000, 33), 0),
    ((700, 300), None),
]


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_sum(shape, axis, uneven, dtype, rng):
    x = normal(rng, *shape) + 1
    kept = x.sum(axis, keepdims=True).shape

    @bounded.linear
    def oracle(x):
        return x.sum(axis), lambda g: [np.broadcast_to(np.reshape(g, kept), shape)]

    scale = scales(rng, *kept) if uneven else np.ones(kept)
    check(partial(ops.sum, axis=axis), oracle, [x * scale], [], dtype, scale=scale.squeeze(axis))


@pytest.mark.parametrize("kind", ["float32", "float64", "int64"])
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_extremes_with_ties_and_nan(shape, axis, kind, rng):
    data = rng.integers(-9, -1, shape).astype(kind)
    if kind != "int64":
        data.flat[rng.integers(data.size, size=3)] = np.nan, np.nan, -np.inf
    names = ["max", "min"] if isinstance(axis, tuple) else ["max", "min", "argmax", "argmin"]
    x = with_rows(data)
    results = graph.function([x], [getattr(ops, name)(x, axis) for name in names])(data)
    for name, actual in zip(names, results, strict=True):
        np.testing.assert_array_equal(actual, getattr(np, name)(data, axis), err_msg=name)


@pytest.mark.parametrize("mark", [np.nan, 2])
@pytest.mark.parametrize("length", [64, 77])
def test_argmax_of_a_long_line_is_the_first_wherever_it_stands(length, mark, dtype):
    data = np.where(np.triu(np.ones((length, length))), mark, 1).astype(dtype)
    np.testing.assert_array_equal(ops.argmax(data, 1), np.arange(length))


@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_000, 3)])
def test_a_long_sum_does_not_drift(shape):
    data = np.full(shape, 0.1, "float32")
    x, expected = with_rows(data), data.sum(0, "float64")
    assert_close(ops.sum(data, 0), expected, "float32")
    assert_close(ops.sum(x, 0).eval({x: data}), expected, "float32")


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("classes", [2, *WIDTHS[1::2], 1000])
def test_softmax(name, classes, dtype, rng):
    logits = np.round(normal(rng, 19, classes) * 64) / 64 + 1000
    check(getattr(ops, name), getattr(bounded, name), [logits], [], dtype)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("classes", [3, 17, 130])
def test_softmax_with_probabilities_and_gradients_of_any_scale(name, classes, dtype, rng):
    logits = np.round(rng.uniform(-20, 20, (19, classes)) * 64) / 64
    logits[:, :2] = 20, 19  # a lone winner's gradient would cancel, leaving no large result
    scale = scales(rng, 19, 1)
    check(getattr(ops, name), getattr(bounded, name), [logits], [], dtype, scale=scale)


@pytest.mark.parametrize("spread", [3, 8])
@pytest.mark.parametrize("shape", [(1, 2), (4, 3, 5), (600, 10), *[(19, n) for n in WIDTHS[::2]]])
def test_cross_entropy(shape, spread, dtype, rng):
    logits, labels = spread * normal(rng, *shape), rng.integers(shape[-1], size=shape[:-1])
    x, y = with_rows(logits, dtype), with_rows(labels)
    losses = ops.softmax_cross_entropy(y, x)
    function = graph.function([x, y], [losses, *graph.grad(ops.mean(losses), [x])])
    value, pullback = bounded.cross_entropy(logits, labels)
    expected = value, *pullback(bounded.as_sum(np.full(labels.shape, 1 / labels.size)))
    for actual, wanted in zip(function(logits, labels), expected, strict=True):
        assert_close(actual, wanted, dtype)
    assert_close(ops.softmax_cross_entropy(labels, logits.astype(dtype)), value, dtype)


def test_softmax_of_extreme_logits(dtype):
    logits = np.array([[0, -np.inf, 0], [1000, -1000, 0], [0, np.nan, 1]], dtype)
    np.testing.assert_array_equal(ops.softmax(logits), [[0.5, 0, 0.5], [1, 0, 0], [np.nan] * 3])
    losses = ops.softmax_cross_entropy([0, 1, 0], logits)
    np.testing.assert_allclose(losses, [np.log(2), 2000, np.nan], rtol=1e-6)


@pytest.mark.parametrize("label", [-1, 3, 1.5, np.nan, 1e30])
def test_cross_entropy_refuses_a_bad_label(label):
    with pytest.raises(ValueError, match=r"label .* 0\.\.2"):
        ops.softmax_cross_entropy([0, label], np.zeros((2, 3), "float32"))
