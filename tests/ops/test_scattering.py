"""Blocks and scatters: duplicates, types, and indices that are out of range."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pynet import graph, ops
from pynet.compiler import Computation
from tests.ops import reference

pytestmark = pytest.mark.usefixtures("device")

X = np.arange(12, dtype="float32").reshape(3, 4)
TYPES = ["float32", "int8", "int64", "bool"]


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("reduction", [None, "add", "max", "min", "mul"])
@pytest.mark.parametrize("count", [0, 1, 40])
def test_duplicates_take_effect_in_order(count, reduction, kind, rng):
    choices = np.array([-2, -1, 0, 1, 2, np.nan] if "float" in kind else [-100, 0, 1, 2**55 + 3])
    x, updates = (rng.choice(choices, shape).astype(kind) for shape in [(3, 4, 2), (count, 2)])
    indices = rng.integers(-3, 3, (count, 2))
    expected = reference.scatter_update(x, indices, updates, reduction)
    assert_array_equal(ops.scatter_update(x, indices, updates, reduction), expected, strict=True)


@pytest.mark.parametrize("kind", TYPES)
def test_a_block_at_every_start(kind):
    x, block = X.astype(kind), np.array([[0, 9], [8, 0]], kind)
    for start in [(row, column) for row in (-3, -2, 0, 1) for column in (-4, -2, 0, 1, 2)]:
        for inputs in x, graph.constant(x, kind):
            for shape in (2, 2), (-1, 0), (1, -1):
                found = np.asarray(ops.slice(inputs, start, shape))
                assert_array_equal(found, reference.slice(x, start, shape), strict=True)
            found = np.asarray(ops.slice_update(inputs, start, block))
            assert_array_equal(found, reference.slice_update(x, start, block), strict=True)


def test_what_is_replaced_or_left_out_may_be_nan():
    holed = np.float32([np.nan, 1, np.inf])
    assert ops.slice_update(holed, [0], [5, 6, 7]).tolist() == [5, 6, 7]
    assert ops.scatter_update(holed, [[0], [2], [0]], holed[[0, 1, 1]]).tolist() == [1, 1, 1]
    assert ops.segment_sum(holed, [-1, 1, -5]).tolist() == [0, 1]


def test_there_is_no_segment_if_every_row_is_left_out():
    assert_array_equal(ops.segment_sum(X, [-1, -1, -2]), X[:0], strict=True)


def test_new_starts_need_no_new_program(plans_made):
    rows = [ops.slice(X[:, :3], (start, 0), (1, 3))[0] for start in range(3)]
    assert_array_equal(rows, X[:, :3])
    assert len(plans_made) <= 1


def test_one_program_takes_any_rows_in_a_block_of_all_and_in_a_segment_sum():
    x = graph.placeholder((None, 4))
    blocks = [ops.slice(x, (0, 1), (rows, 2)) for rows in (-1, ops.shape(x)[0])]
    computation = Computation([x], [*blocks, ops.segment_sum(x, ops.argmax(x, 1), 4)])
    assert computation.executable([X], 3, 3).fixed_rows is None


@pytest.mark.parametrize("given", ["array", "tensor", "unknown sizes"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("slice", ((2, 0), (2, 4))),
        ("slice", ((0, 3), (2, 2))),
        ("slice", ((0, 1), (2, 4))),
        ("slice", ((-1, 0), (2, 2))),
        ("slice", ((-4, 0), (1, 2))),
        ("slice", ((0, 0), (4, 2))),
        ("slice", ((0.5, 0), (1, 1))),
        ("slice", ((0,), (1, 1))),
        ("slice", ((0, 0), (1,))),
        ("slice_update", ((0, 3), np.ones((2, 2)))),
        ("slice_update", ((0, 1), np.ones((1, 4)))),
        ("slice_update", ((0, 0), np.ones(2))),
        ("scatter_update", ([[0, 4]], [1.0])),
        ("scatter_update", ([[1, -5]], [1.0], "add")),
        ("scatter_update", ([[3], [0]], 1.0)),
        ("scatter_update", ([[-4], [0]], 1.0, "max")),
        ("scatter_update", ([[0, 0, 0]], [1.0])),
        ("scatter_update", ([[0]], 1.0, "mean")),
        ("segment_sum", ([0, 2, 1], 2)),
        ("segment_sum", ([[0, 1, 1]], 2)),
    ],
)
def test_an_error_names_the_operation(name, arguments, given):
    operation = getattr(ops, name)
    x = graph.placeholder(X.shape if given == "tensor" else (None, None))
    with pytest.raises(ValueError, match=f"^{name}: "):
        if given == "array":
            operation(X, *arguments)
        else:
            graph.function([x], operation(x, *arguments))(X)


@pytest.mark.parametrize("index", [[3], [-4], [0, 4], [0.5]])
def test_scatter_refuses_a_bad_index(index):
    with pytest.raises(ValueError, match=r"^scatter: index"):
        ops.scatter([index], [1.0], (3, 4))


@pytest.mark.parametrize("kind", ["float32", "int64"])
def test_a_bad_index_changes_no_variable(kind):
    counts, calls = graph.Variable(np.zeros(5000, kind)), graph.Variable(0.0)
    ids = graph.placeholder((None, 1), "int32")
    updates = {counts: ops.scatter_update(counts, ids, 1, "add"), calls: calls + 1}
    step = graph.function([ids], [], updates)
    step([[1], [0], [1]])
    with pytest.raises(ValueError, match="scatter_update: index 5000"):
        step([[2], [5000]])
    assert (counts.numpy()[:3].tolist(), float(calls)) == ([1, 2, 0], 1)


def test_values_must_suit_the_indices():
    with pytest.raises(ValueError, match=r"^scatter_update: the values .* \(2,\) to \(1, 4\)"):
        ops.scatter_update(X, [[0]], [1.0, 2.0])


def test_no_shape_follows_from_data():
    x, ids = graph.placeholder((3,)), graph.placeholder((3,), "int32")
    with pytest.raises(ValueError, match="pass num_segments"):
        ops.segment_sum(x, ids)
    with pytest.raises(ValueError, match="slice: a size of -1"):
        ops.slice(x, ids[:1], (-1,))
