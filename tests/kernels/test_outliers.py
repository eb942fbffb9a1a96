"""One huge pixel changes only the outputs whose windows hold it, whatever the algorithm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pynet import graph, ops
from tests.kernels.checks import normal

pytestmark = pytest.mark.usefixtures("cpu_isa")

OUTLIERS = [30, 100, 300, 1e3, -9999, 1e6, 1e20, -3.4e38, np.inf, np.nan]
SIZES = [(3, 3), (2, 4), (5, 5), (7, 7), (1, 5)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("operation", [ops.conv, ops.conv_transpose])
def test_outputs_outside_its_window_keep_their_values(rng, size, padding, operation):
    x, kernel = normal(rng, 8, 25, 27, 16), normal(rng, *size, 16, 16) / np.sqrt(16 * np.prod(size))
    kernel, marks = kernel.astype("float32"), np.zeros(x.shape)
    marks[range(8), rng.integers(25, size=8), rng.integers(27, size=8), : rng.choice([1, 16])] = 1
    marks[0, 0, 0] = marks[1, -1, -1] = marks[2, 5:15, 9:] = 1
    outside = operation(marks, np.ones(kernel.shape), 1, padding) == 0
    clean = operation(x, kernel, 1, padding)[outside]
    for outlier in OUTLIERS:
        spoilt = operation(np.where(marks, np.float32(outlier), x), kernel, 1, padding)
        assert_allclose(spoilt[outside], clean, 0, 1e-3, err_msg=str(outlier))


@pytest.mark.parametrize(("scale", "outlier"), [(1e-6, 1), (0, 1e6), (1e6, 1e12)])
def test_at_any_scale(rng, scale, outlier):
    x, kernel = scale * normal(rng, 8, 16, 16, 24), normal(rng, 3, 3, 24, 16) / 15
    clean, x[:, 9, 9] = ops.conv(x, kernel), outlier
    assert_allclose(ops.conv(x, kernel)[:, :7], clean[:, :7], 0, 1e-3 * scale)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("threads", [1, 3])
def test_masking_its_outputs_keeps_it_out_of_the_gradient(rng, size, threads, set_threads):
    set_threads(threads)
    x, upstream = normal(rng, 16, 24, 24, 32), normal(rng, 16, 24, 24, 32)
    upstream[:, 6:13, 6:13] = 0
    images, kernel = graph.placeholder(x.shape), graph.Variable(normal(rng, *size, 32, 32))
    loss = ops.sum(ops.conv(images, kernel, padding="same") * upstream)
    gradient = graph.function([images], graph.grad(loss, [kernel])[0])
    clean, x[:, 9, 9] = gradient(x), 1e20
    assert_allclose(gradient(x), clean, 0, 1e-3 * clean.std())


@pytest.mark.parametrize(("channels", "filters"), [(1, 1), (3, 4), (16, 2), (16, 16)])
@pytest.mark.parametrize(("size", "strides"), [(3, 1), (3, 2), (7, 2)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_reaches_exactly_its_windows(rng, channels, filters, size, strides, value, dtype):
    x, kernel = (
        rng.random((8, 40, 40, channels), dtype),
        rng.random((size, size, channels, filters), dtype),
    )
    x[:, 21, 20, 0] = value
    windows = np.lib.stride_tricks.sliding_window_view(
        ~np.isfinite(x[..., 0]), (size, size), (1, 2)
    )
    reached = windows[:, ::strides, ::strides].any((-1, -2))
    assert (np.isfinite(ops.conv(x, kernel, strides)) != reached[..., None]).all()
