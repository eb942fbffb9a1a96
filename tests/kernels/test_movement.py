import itertools

import numpy as np
import pytest

from pynet import graph, ops
from tests.kernels import bounded
from tests.kernels.checks import check, normal, with_rows

pytestmark = pytest.mark.usefixtures("isa")

MOVES = {
    "pad": lambda xp, x: xp.pad(x, [(0, 0), (1, 2), (3, 0)]),
    "pad rows": lambda xp, x: xp.pad(x, [(2, 1), (0, 0), (0, 1)]),
    "concatenate": lambda xp, x: xp.concatenate([x, xp.flip(x, 2), x], 2),
    "concatenate rows": lambda xp, x: xp.concatenate([x, x], 0),
    "swap": lambda xp, x: xp.transpose(x, (0, 2, 1)),
    "swap rows": lambda xp, x: xp.transpose(x, (2, 1, 0)),
    "slice": lambda xp, x: xp.reshape(x[:, ::-2, 1::3], (-1,)),
    "take": lambda xp, x: xp.take(x, np.array([[0, -1], [0, 0]]), 2),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 7, 9), (2, 16, 32), (5, 33, 17)])
def test_rearrangement(name, shape, dtype, rng):
    @bounded.linear
    def oracle(x):
        sources = MOVES[name](np, np.arange(1, x.size + 1).reshape(shape)).ravel()

        def pullback(g):
            return [np.bincount(sources, g.ravel(), x.size + 1)[1:].reshape(shape)]

        return MOVES[name](np, x), pullback

    check(lambda x: MOVES[name](ops, x), oracle, [normal(rng, *shape)], [], dtype)


@pytest.mark.parametrize("kind", ["float32", "int64"])
def test_every_order_of_four_axes(kind):
    data = np.arange(3 * 5 * 18 * 9).reshape(3, 5, 18, 9).astype(kind)
    for axes in itertools.permutations(range(4)):
        np.testing.assert_array_equal(ops.transpose(data, axes), data.transpose(axes))


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (50, 7), (300, 16), (3000, 33)])
def test_lookup_and_its_gradient_with_repeated_indices(rows, width, dtype, rng):
    table, indices = np.round(9 * normal(rng, 11, width)), rng.integers(11, size=(rows, 3))
    w, x = graph.Variable(table, dtype), with_rows(indices)
    y = ops.take(w, x, 0)
    value, gradient = graph.function([x], [y, *graph.grad(ops.sum(y * y), [w])])(indices)
    np.testing.assert_array_equal(value, table[indices])
    np.testing.assert_array_equal(
        gradient, 2 * table * np.bincount(indices.flat, None, 11)[:, None]
    )


def unaligned(array):
    shifted = np.empty(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


LAYOUTS = {
    "plain": lambda a: a,
    "Fortran": np.asfortranarray,
    "strided": lambda a: a[::2, :, ::3],
    "reversed": lambda a: a[::-1, ::-1, ::-1],
    "channels first": lambda a: a.transpose(0, 2, 1),
    "broadcast": lambda a: np.broadcast_to(a[:1, :, :1], a.shape),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("target", ["float32", "float64", "int64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_feeds_of_every_type_and_layout(layout, target, rng):
    numbers = rng.integers(-120, 120, (9, 5, 37))
    shape = LAYOUTS[layout](numbers).shape
    inputs = graph.placeholder(shape, target), graph.placeholder((None, *shape[1:]), target)
    functions = [graph.function([x], x) for x in inputs]
    for kind, function in itertools.product("?bBhHiIqQefdg", functions):
        signed = np.dtype(kind).kind in "if"
        data = LAYOUTS[layout]((numbers if signed else 2 * abs(numbers)).astype(kind))
        np.testing.assert_array_equal(function(data), data.astype(target), err_msg=kind)
