"""Compares an operation and its gradients with an oracle, in each way that it can be compiled."""

import numpy as np

from pynet import graph, ops
from tests.kernels.bounded import as_sum

TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
"""The error allowed in an element, as a share of its terms, and at most of the largest result."""

WIDTHS = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 130]
"""Below, at and above vectors of 4, 8 and 16 lanes, and panels of two and four of them."""


def assert_close(actual, expected, dtype, what=""):
    """Compare with a `bounded.Sum`, or with an array in whose elements nothing cancels."""
    value, terms = map(np.asarray, as_sum(expected))
    assert (actual.shape, actual.dtype) == (value.shape, dtype), what
    allowed = TOLERANCE[dtype] * np.minimum(terms, abs(value).max(initial=0))
    wrong = ~(abs(actual - value) <= allowed)  # which a NaN is too
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{what}: {wrong.sum()} of {wrong.size} elements are wrong. "
            f"The one at {at} is {actual[at]}, not {value[at]} ± {allowed[at]:.2g}"
        )


def normal(rng, *shape):
    """Return float64 numbers that float32 holds exactly."""
    return rng.standard_normal(shape, "float32").astype("float64")


def scales(rng, *shape):
    """Return powers of two that span 12 orders of magnitude, shuffled."""
    return 2.0 ** rng.permutation(np.linspace(-20, 20, np.prod(shape)).round()).reshape(shape)


def instructions(computation, feeds):
    """Return the kernel calls that a computation makes for these arrays."""
    return computation.executable(feeds, len(feeds[0]), len(feeds[0])).plan.instructions()


def with_rows(array, dtype=None):
    return graph.placeholder((None, *array.shape[1:]), dtype or array.dtype)


def check(operation, oracle, data, weights, dtype, trusted=True, scale=1):
    """Check `operation(*data, *weights)` on fixed shapes, and with any number of rows of data.

    The oracle is a `bounded` one. The gradient enters only through the results that are `trusted`,
    with a size of `scale`.
    """
    result, pullback = oracle(*data, *weights)
    upstream = normal(np.random.default_rng(1), *result.value.shape) * trusted * scale
    expected = [result, *pullback(as_sum(upstream))]
    arrays = [array.astype(dtype) for array in (*data, *weights)]
    assert_close(operation(*arrays), result, dtype, "on arrays")
    for rows in ("fixed", "any"):
        inputs = [with_rows(x, dtype) if rows == "any" else graph.placeholder(x.shape, dtype)
                  for x in data]  # fmt: skip
        sources = inputs + [graph.Variable(w, dtype) for w in weights]
        y = operation(*sources)
        seed = graph.placeholder(y.shape, dtype)
        outputs = [y, *graph.grad(ops.sum(y * seed), sources)]
        results = graph.function([*inputs, seed], outputs)(*arrays[: len(data)], upstream)
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            assert_close(actual, wanted, dtype, f"result {number} with {rows} rows")
