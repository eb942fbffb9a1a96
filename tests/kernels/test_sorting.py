import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pynet import graph, ops
from pynet.compiler import Computation
from pynet.ir import dtypes
from tests.kernels.checks import WIDTHS
from tests.ops import reference

pytestmark = pytest.mark.usefixtures("isa")


def rows_of(length, kind, rng):
    """Return rows that are spread, tied, sorted either way, constant, and clustered."""
    if kind in dtypes.FLOATS:
        spread = rng.standard_normal(length).astype(kind)
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], kind)
        close = 1 + np.finfo(kind).eps * rng.integers(300, size=length).astype(kind)
    else:
        low, high = (0, 1) if kind == "bool" else (np.iinfo(kind).min, np.iinfo(kind).max)
        spread = rng.integers(low, high, length, kind, endpoint=True)
        special = np.array([low, low + 1, 0, high - 1, high], kind)
        close = (2 ** rng.integers(int(high).bit_length(), size=length)).astype(kind)
    tied = rng.choice(special, length)
    mixed = np.where(rng.random(length) < 0.1, tied, close)
    ordered = np.sort(spread)
    return np.stack([spread, tied, mixed, ordered, ordered[::-1], np.ones(length, kind)])


def assert_sorts(x, counts):
    order = reference.argsort(x)
    assert_array_equal(ops.argsort(x), order.astype("int32"), strict=True)
    assert ops.sort(x).tobytes() == np.take_along_axis(x, order, -1).tobytes()
    for k in counts:
        (values, indices), expected = ops.top_k(x, k), reference.top_k(x, k)
        assert_array_equal(values, expected[0], strict=True)
        assert_array_equal(indices, expected[1].astype("int32"), strict=True)


@pytest.mark.parametrize("kind", ["float32", "float64", "int64"])
def test_lengths_around_vectors_and_digits(kind, rng):
    for length in [0, 2, *WIDTHS, 128, 129, 1000, 20_011]:
        assert_sorts(rows_of(length, kind, rng), {min(k, length) for k in (0, 1, 5, length // 2)})


@pytest.mark.parametrize("kind", dtypes.STORED_AS)
def test_every_type(kind, rng):
    assert_sorts(rows_of(300, kind, rng), [3, 300])


def test_values_and_indices_of_one_sort_agree(dtype, rng):
    x, data = graph.placeholder((None, 13), dtype), rows_of(13, dtype, rng)
    values, order = graph.function([x], [ops.sort(x), ops.argsort(x)])(data)
    assert values.tobytes() == np.take_along_axis(data, order, -1).tobytes()


def test_a_tie_takes_the_gradient_of_the_place_that_it_got():
    x = graph.placeholder((None, 4))
    scores = ops.sum(ops.sort(x) * [1, 2, 3, 4]), ops.sum(ops.top_k(x, 2)[0] * [1, 2])
    gradients = graph.function([x], [graph.grad(y, [x])[0] for y in scores])([[7, 5, 7, 7]])
    assert [g.tolist() for g in gradients] == [[[2, 1, 3, 4]], [[1, 0, 2, 0]]]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_rows_stay_apart_unless_they_are_sorted(axis, rng):
    x, data = graph.placeholder((None, 5, 6)), rng.standard_normal((9, 5, 6), "float32")
    loss = ops.sum(ops.sort(x, axis) ** 2) + ops.sum(ops.top_k(x, 2, axis=axis)[0])
    computation = Computation([x], [ops.argsort(x, axis), *graph.grad(loss, [x])])
    assert computation.executable([data], 9, 9).mixes_rows == (axis == 0)


@pytest.mark.parametrize("shape", [(3000, 40), (3, 40_000)])
def test_threads_change_nothing(shape, set_threads, rng):
    x = rng.integers(50, size=shape).astype("float32")
    for threads in (1, 3):
        set_threads(threads)
        assert_sorts(x, [4])


def test_k_must_suit_the_axis():
    x = graph.placeholder((None, None))
    with pytest.raises(ValueError, match="top_k: k is 3, but the axis has only 2"):
        graph.function([x], ops.top_k(x, 3))(np.ones((4, 2)))
    with pytest.raises(ValueError, match=r"top_k: k must be .* -1"):
        ops.top_k(x, -1)
