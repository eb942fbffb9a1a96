"""Descent paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pynet import ops, optimize, plot
from pynet.optimizers import SGD
from tests.plot.reading import axis_labels, legend, lines


def quartic(x):
    return 2 - 3 * x**3 + x**4


def bowl(x):
    return x[0] ** 2 + 5 * (x[1] - 1) ** 2


@pytest.mark.parametrize("start", [0.1, [0.1]])
def test_iterates_and_tangents_lie_on_the_curve(start):
    result = optimize.minimize(quartic, start, SGD(0.1), max_iter=20)
    ax, path = plot.descent(quartic, result, tangents=True), result.path.ravel()
    x, height = lines(ax)["f"].T
    assert x[0] < path.min() < path.max() < x[-1]
    assert_allclose(height, quartic(x), atol=1e-12)
    assert_allclose(lines(ax)["iterates"], np.c_[path, quartic(path)])
    ends = np.array(ax.collections[0].get_segments())
    assert_allclose(ends.mean(1), np.c_[path, quartic(path)])
    run, rise = (ends[:, 1] - ends[:, 0]).T
    assert_allclose(rise / run, 4 * path**3 - 9 * path**2)
    assert axis_labels(ax) == ("x", "f(x)")


def test_paths_in_a_plane_are_drawn_over_true_contours():
    methods = {"fixed": SGD(0.1), "exact": optimize.ExactLineSearch()}
    results = {name: optimize.minimize(bowl, [5, 3], m, 6) for name, m in methods.items()}
    ax = plot.descent(bowl, results, xlim=(-1, 6))
    for name, result in results.items():
        assert_array_equal(lines(ax)[name], result.path)
    assert legend(ax) == ["fixed", "exact", "start"]
    (contours,) = ax.collections
    assert len(contours.levels) > 5
    for level, ring in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(bowl(ring.vertices.T), level, atol=0.02)
    assert (ax.get_xlim(), ax.get_aspect()) == ((-1, 6), 1)


LOGISTIC = np.array([[1.0, 2], [-1, 0.5], [0.3, -2]])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ops.sum(ops.softplus(LOGISTIC @ x)),
        lambda x: x @ x + x[0],
        lambda x: ops.mean(ops.softplus(LOGISTIC.repeat(300, 0) @ x)),
        lambda x: -ops.sum(ops.log_softmax(LOGISTIC @ x)),
        lambda x: ops.sum(ops.take(x, [0, 1, 1]) ** 2),
    ],
)
def test_contours_are_true_whatever_the_operations(f):
    ax = plot.descent(f, optimize.minimize(f, [2, 1], SGD(0.1), 5))
    (contours,) = ax.collections
    for level, ring in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose([f(point) for point in ring.vertices[::10]], level, atol=0.01)


def test_a_run_that_never_moves_still_gets_a_view():
    ax = plot.descent(bowl, optimize.minimize(bowl, [0, 1], SGD(0.1)))
    assert (ax.get_xlim(), ax.get_ylim()) == ((-1, 1), (0, 2))


def test_contours_stop_where_the_function_is_undefined():
    def barrier(x):
        return ops.sum(x - ops.log(x))

    result = optimize.minimize(barrier, [3, 0.1], optimize.Newton())
    ax = plot.descent(barrier, result, xlim=(-1, 4), ylim=(-1, 4))
    assert np.concatenate([ring.vertices for ring in ax.collections[0].get_paths()]).min() > 0


@pytest.mark.parametrize(("size", "message"), [(3, r"shapes \[\(3,\)\]"), (2, "tangents need")])
def test_too_many_dimensions_are_refused(size, message):
    result = optimize.minimize(bowl, np.ones(size), SGD(0.1), 1)
    with pytest.raises(ValueError, match=message):
        plot.descent(bowl, result, tangents=True)


def test_results_without_names_are_refused():
    with pytest.raises(TypeError, match="dict of them by name"):
        plot.descent(abs, [optimize.minimize(abs, 1, optimize.Newton())])
