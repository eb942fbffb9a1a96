"""Kernels that work in the caller's arrays give what they give on copies, and change no input."""

import numpy as np
import pytest

from pynet import graph, ops
from pynet.compiler import BadValueError, Computation

pytestmark = pytest.mark.usefixtures("cpu_isa")

WEIGHTS = np.arange(37 * 5).reshape(37, 5) % 7 - 3
FORMULAS = {
    "elementwise": lambda xp, x: [xp.abs(x) + x],
    "a product": lambda xp, x: [x @ WEIGHTS],
    "sums of rows": lambda xp, x: [xp.sum(x, 1), xp.argmax(x, 1)],
    "sums of columns": lambda xp, x: [xp.sum(x, 0)],
    "the input itself": lambda xp, x: [x, x, x + 1],
    "a result that is read again": lambda xp, x: [(y := x + 1), y * 2, y],
    "a view": lambda xp, x: [x[:, ::-2] * x[:, :1]],
}


def misaligned(x):
    result = np.empty(x.nbytes + 1, "uint8")[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


LAYOUTS = {
    "plain": np.array,
    "misaligned": misaligned,
    "by columns": np.asfortranarray,
    "with gaps between rows": lambda x: np.hstack([x, x + 1])[:, : x.shape[1]],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "another type of the same size": lambda x: x.astype(f"int{8 * x.itemsize}"),
    "another size": lambda x: x.astype("float64" if x.itemsize == 4 else "float32"),
}


@pytest.mark.parametrize("rows", [None, 3001])
@pytest.mark.parametrize("formula", FORMULAS)
def test_any_layout_gives_numpy_s_result(rng, formula, rows, dtype):
    values = rng.integers(-9, 10, (3001, 37)).astype(dtype)  # all arithmetic on them is exact
    x = graph.placeholder((rows, 37), dtype)
    function = graph.function([x], FORMULAS[formula](ops, x))
    for layout in LAYOUTS.values():
        given = layout(values)
        for result, expected in zip(function(given), FORMULAS[formula](np, values), strict=True):
            np.testing.assert_array_equal(result, expected)
        np.testing.assert_array_equal(given, values)


@pytest.mark.parametrize("threads", [1, 3])
def test_each_batch_finds_its_own_rows_and_leaves_the_others(rng, set_threads, threads):
    set_threads(threads)
    values = rng.random((5000, 37), "float32")
    x = graph.placeholder((None, 37))
    program = Computation([x], [x * 2]).executable((values,), 1000, 1024)
    assert all(call.zero_copy for call in program.plan.instructions())
    output = np.full_like(values, -1)
    program.run((values,), (output,), 300, 4700, 1000)
    np.testing.assert_array_equal(output[300:4700], values[300:4700] * 2)
    assert (output[:300] == -1).all() and (output[4700:] == -1).all()


def test_a_slice_is_checked_where_it_lies():
    values = np.ones((5000, 37), "float32")
    values[1234, 5] = np.inf
    x = graph.placeholder((None, 37))
    with pytest.raises(BadValueError, match="holds inf") as error:
        Computation([x], [x * 2], finite=[x])((values,))
    assert error.value.position == 1234
