"""Compares an operation and its gradients with an oracle, in each way that it can be compiled."""

import numpy as np

from pynet import graph, ops

TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
"""The error allowed in a sum of products, as a share of the largest result."""

WIDTHS = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 130]
"""Below, at and above vectors of 4, 8 and 16 lanes, and panels of two and four of them."""


def assert_close(actual, expected, dtype, what=""):
    assert (actual.shape, actual.dtype) == (np.shape(expected), dtype), what
    allowed = TOLERANCE[dtype] * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, err_msg=what)


def normal(rng, *shape):
    """Return float64 numbers that float32 holds exactly."""
    return rng.standard_normal(shape, "float32").astype("float64")


def instructions(computation, feeds):
    """Return the kernel calls that a computation makes for these arrays."""
    return computation.executable(feeds, len(feeds[0]), len(feeds[0])).plan.instructions()


def with_rows(array, dtype=None):
    return graph.placeholder((None, *array.shape[1:]), dtype or array.dtype)


def check(operation, oracle, data, weights, dtype, trusted=True):
    """Check `operation(*data, *weights)` on fixed shapes, and with any number of rows of data.

    The gradient enters only through the results that are `trusted`.
    """
    value, pullback = oracle(*data, *weights)
    upstream = normal(np.random.default_rng(1), *value.shape) * trusted
    expected = [value, *pullback(upstream)]
    arrays = [array.astype(dtype) for array in (*data, *weights)]
    assert_close(operation(*arrays), value, dtype, "on arrays")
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
