"""Every public operation: its value, its gradients and their gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from pynet import graph, ops
from pynet.ir.leaves import as_tensor
from tests.ops import reference
from tests.oracles import finite_differences

pytestmark = pytest.mark.usefixtures("device")


class Case(NamedTuple):
    formula: Callable
    """A function of a module, `ops` or `reference`, and of the arrays."""
    shapes: tuple
    positive: bool
    hidden: tuple | None
    """The axes whose size may be unknown; None for all."""


def case(formula, *shapes, positive=False, hidden=None):
    return Case(formula, shapes, positive, hidden)


def named(names, *shapes, arguments=(), **options):
    """Return a case for each of several functions that take the same arguments."""
    return {
        f"{name} {shapes} {arguments}": case(
            lambda xp, *xs, name=name: getattr(xp, name)(*xs, *arguments), *shapes, **options
        )
        for name in names.split()
    }


VECTOR, MATRIX, CUBE, IMAGES = (4,), (3, 4), (2, 3, 4), (2, 4, 5, 2)
ROWS = {"hidden": (0,)}
SPACE = {"hidden": (0, 1, 2)}
ARITHMETIC = "add subtract multiply divide true_divide divide_no_nan maximum minimum logaddexp"
REDUCTIONS = "sum mean var std max min logsumexp"
KERNEL = np.random.default_rng(1).standard_normal((2, 3, 2, 2))
VOLUMES, DEEP_KERNEL = (2, 5, 2, 3, 2), np.random.default_rng(1).standard_normal((4, 1, 2, 2, 2))

CASES = {
    **named("negative abs absolute square reciprocal sign relu exp expm1 erf", MATRIX),
    **named("sin cos tan sinh cosh tanh sigmoid log_sigmoid softplus floor ceil round", MATRIX),
    **named("arctan arcsinh", MATRIX),
    **named("arctan2", MATRIX, VECTOR),
    "arcsin": case(lambda xp, x: xp.arcsin(x / 1.5), MATRIX),
    "arccos": case(lambda xp, x: xp.arccos(x / 1.5), MATRIX),
    "arctanh": case(lambda xp, x: xp.arctanh(x / 1.5), MATRIX),
    "arccosh": case(lambda xp, x: xp.arccosh(x + 2.5), MATRIX),
    **named("isnan isinf isfinite zeros_like ones_like array convert_to_tensor", MATRIX),
    **named("sqrt rsqrt log log2 log10 log1p", MATRIX, positive=True),
    **named(ARITHMETIC, MATRIX, MATRIX),
    **named(ARITHMETIC + " mod floor_divide", (2, 1, 4), (3, 1)),
    **named("multiply subtract", (1, 4), MATRIX),
    **named("multiply", MATRIX, ()),
    **named("equal not_equal less less_equal greater greater_equal", MATRIX, VECTOR),
    **named("power", MATRIX, VECTOR, positive=True),
    **{f"** {n}": case(lambda xp, x, n=n: x**n, MATRIX) for n in (-3, -2, -1, 0, 1, 2, 3, 4, 5)},
    "roots": case(lambda xp, x: x**0.5 + x**-0.5 + x**1.5 + 2**x, MATRIX, positive=True),
    "operators": case(lambda xp, x: (1 - x) / (3 + abs(-x)) + 2 % x + 7 // x + (+x), MATRIX),
    "logical_and": case(lambda xp, x, y: xp.logical_and(x > 0, y < 0), MATRIX, VECTOR),
    "logical_or": case(lambda xp, x, y: xp.logical_or(x >= 0, y <= 0), MATRIX, VECTOR),
    "logical_xor": case(lambda xp, x, y: xp.logical_xor(x > 0, y > 0), MATRIX, VECTOR),
    "logical_not": case(lambda xp, x: xp.logical_not(xp.relu(x)), MATRIX),
    "logic operators": case(lambda xp, x: ~(x > 1) & (x > 0) | (x < -1) ^ (x < 0), MATRIX),
    "any": case(lambda xp, x: xp.any(x > 1, 1), MATRIX),
    "all": case(lambda xp, x: xp.all(x > -1, 0, keepdims=True), MATRIX),
    "where": case(lambda xp, x, y: xp.where(x > 0, x * y, y), MATRIX, VECTOR),
    "divide by zero": case(lambda xp, x, y: xp.divide_no_nan(x, xp.relu(y)), MATRIX, MATRIX),
    **named("clip", MATRIX, arguments=(-0.5, 0.9)),
    "clip to tensors": case(lambda xp, x, y: xp.clip(x, y, None), MATRIX, VECTOR),
    "cast": case(lambda xp, x: xp.cast(3 * x, "int32") * x, MATRIX),
    **named("full_like", MATRIX, arguments=(2.5,)),
    "full": case(lambda xp, x: xp.full(xp.shape(x), 2) * x + xp.ones(xp.shape(x)[1]), MATRIX),
    "zeros": case(lambda xp, x: xp.zeros((xp.size(x), xp.ndim(x))), MATRIX),
    **named("elu selu gelu leaky_relu silu swish softsign normalize amax amin", MATRIX),
    **named("gelu", MATRIX, arguments=(False,)),
    **named("normalize", MATRIX, arguments=(0, 1)),
    "moments": case(lambda xp, x: xp.stack(xp.moments(x, (0, 2))), CUBE),
    "eye of sizes": case(lambda xp, x: x * xp.eye(*xp.shape(x), 1), MATRIX),
    "arange of sizes": case(lambda xp, x: x * xp.arange(xp.shape(x)[0])[:, None], MATRIX),
    "arange down": case(lambda xp, x: xp.sum(x) * xp.arange(xp.shape(x)[0] + 4, 0, -3), MATRIX),
    "linspace": case(
        lambda xp, x: xp.linspace(x[0], x[1], xp.shape(x)[0], False, dtype=x.dtype), MATRIX
    ),
    "one_hot of sizes": case(lambda xp, x: x * xp.one_hot(xp.argmax(x, 1), xp.shape(x)[1]), MATRIX),
    "tri": case(lambda xp, x: x * xp.tri(*xp.shape(x), -1), MATRIX),
    "eye": case(lambda xp, x: x * xp.eye(3, 4, 1) + xp.arange(1, 9, 2), MATRIX),
    **named(REDUCTIONS + " norm argmax argmin", CUBE),
    **named(REDUCTIONS + " argmax argmin softmax log_softmax", CUBE, arguments=(0,)),
    **named(REDUCTIONS + " argmax argmin softmax log_softmax", CUBE, arguments=(-1,)),
    **named(REDUCTIONS, CUBE, arguments=((2, 0),)),
    "methods": case(lambda xp, x: (x - x.max(1, keepdims=True) * x.min(0) + x.mean()).T, MATRIX),
    "norm 1": case(lambda xp, x: xp.norm(x, 1, 1, True), MATRIX),
    **named("prod cumprod cumsum", (2, 5, 3), arguments=(1,), hidden=(0, 2)),
    **named("prod cumprod cumsum", MATRIX, hidden=()),
    "prod with a zero": case(lambda xp, x: xp.prod(xp.relu(x), 1, keepdims=True), MATRIX, **ROWS),
    **named("diff", CUBE, arguments=(2, 1)),
    **named("roll", CUBE, arguments=(-5, 2), hidden=(0, 1)),
    **named("roll", MATRIX, arguments=(2,), hidden=()),
    **named("roll", CUBE, arguments=((1, -1), (1, 2)), **ROWS),
    **named("roll", CUBE, arguments=(1, (1, 2)), **ROWS),
    **named("matmul dot", MATRIX, (4, 2)),
    **named("matmul dot outer", VECTOR, VECTOR),
    **named("matmul dot", CUBE, VECTOR),
    **named("matmul dot", (3,), CUBE),
    **named("matmul dot", (2, 2, 3), CUBE),
    **named("matmul", (2, 1, 2, 3), CUBE),
    "x.T @ x": case(lambda xp, x: x.T @ x, MATRIX),
    "x @ x.T": case(lambda xp, x: x @ x.T, MATRIX),
    "stacks transposed": case(lambda xp, x: xp.swapaxes(x, 1, 2) @ x @ xp.swapaxes(x, 1, 2), CUBE),
    **named("tensordot", CUBE, MATRIX),
    **named("tensordot", MATRIX, (2,), arguments=(0,)),
    **named("tensordot", CUBE, (4, 5, 2), arguments=(([0, -1], [2, 0]),)),
    "einsum": case(lambda xp, x, y: xp.einsum("bij,bkj->kbi", x, y), CUBE, (2, 5, 4)),
    "einsum implicit": case(lambda xp, x, y: xp.einsum("kj, aj", x, y), MATRIX, (2, 4)),
    "einsum of one": case(lambda xp, x: xp.einsum("ijk->ki", x), CUBE),
    "einsum of three": case(lambda xp, x, w: xp.einsum("bi,ij,bj->b", x, w, x), MATRIX, (4, 4)),
    "einsum ...": case(lambda xp, x, y: xp.einsum("i...j,...j->i...", x, y), CUBE, MATRIX),
    "einsum broadcasts": case(
        lambda xp, x, y: xp.einsum("...ij,...jk", x, y), (2, 1, 2, 3), (2, 3, 1), **ROWS
    ),
    "einsum of a size 1": case(
        lambda xp, x, y: xp.einsum("ij,ij->i", x, y), MATRIX, (3, 1), **ROWS
    ),
    **named("layer_normalization rms_normalization", CUBE),
    **named("layer_normalization", CUBE, VECTOR, VECTOR),
    "layer_normalization of a middle axis": case(
        lambda xp, x, w: xp.layer_normalization(x, w, w, 1, 0.1), CUBE, (3,)
    ),
    "rms_normalization of a middle axis": case(
        lambda xp, x, w: xp.rms_normalization(x, w, 1, 0.1), CUBE, (3,)
    ),
    # Where infinite inputs close every key, the kernel gives 0 and the exported composition NaN.
    "dot_product_attention": case(
        lambda xp, q, k, b: xp.dot_product_attention(xp.tanh(q), xp.tanh(k), k, xp.tanh(b)),
        (2, 3, 2, 2),
        (2, 4, 1, 2),
        (3, 4),
        hidden=(0, 1),
    ),
    **{
        f"extract_patches {arguments}": case(
            lambda xp, x, arguments=arguments: xp.image.extract_patches(x, *arguments), IMAGES
        )
        for arguments in [((2, 5),), (2, 1, (1, 2)), ((3, 4), 2, 1, "same")]
    },
    **named("diag diagonal trace tril triu", MATRIX),
    **named("diag diagonal trace tril triu", MATRIX, arguments=(2,)),
    **named("diag diagonal trace tril triu", MATRIX, arguments=(-1,)),
    **named("diagonal", CUBE, arguments=(1, 2, 1), **ROWS),
    **named("diag", VECTOR, arguments=(1,)),
    **named("diag", VECTOR, arguments=(-2,), hidden=()),
    **named("ravel transpose flip", CUBE),
    **named("reshape", CUBE, arguments=((4, -1),)),
    "flatten": case(lambda xp, x: xp.reshape(x, (xp.shape(x)[0], -1)), CUBE),
    "rows as -1": case(lambda xp, x: x.reshape(-1, 12), CUBE),
    **named("expand_dims", MATRIX, arguments=((0, -1),)),
    **named("squeeze", (3, 1, 4), arguments=(1,)),
    **named("broadcast_to", (3, 1), arguments=(CUBE,)),
    **named("transpose", CUBE, arguments=((1, 2, 0),)),
    **named("moveaxis swapaxes", CUBE, arguments=(0, -1)),
    **named("repeat", MATRIX, arguments=(2, 0)),
    **named("repeat", MATRIX, arguments=([2, 0, 1, 3], 1), **ROWS),
    **named("tile", MATRIX, arguments=(np.array([2, 1]),)),
    **named("tensordot", CUBE, MATRIX, arguments=(np.array([[1], [0]]),)),
    **named("repeat tile", MATRIX, arguments=(3,)),
    **named("tile", MATRIX, arguments=((2, 1, 2),)),
    **named("pad", MATRIX, arguments=(((0, 1), (2, 0)),)),
    "pad with a value": case(lambda xp, x: xp.pad(x, 1, constant_values=1.5), MATRIX),
    **{
        f"pad {mode}": case(lambda xp, x, m=mode: xp.pad(x, ((0, 0), (5, 2)), m), MATRIX, **ROWS)
        for mode in ("edge", "reflect", "symmetric", "wrap")
    },
    "concatenate rows": case(lambda xp, x, y: xp.concatenate([x, y, x]), MATRIX, (2, 4)),
    "concatenate": case(lambda xp, x, y: xp.concatenate([x, y], -1), MATRIX, (3, 1)),
    "stack": case(lambda xp, x, y: xp.stack([x, y], 1), MATRIX, MATRIX),
    "split": case(lambda xp, x: xp.multiply(*xp.split(x, 2, 1)), MATRIX, **ROWS),
    "split at": case(lambda xp, x: xp.concatenate(xp.split(x, [1, 2])[::-1]), MATRIX),
    "unstack": case(lambda xp, x: xp.unstack(x, 1)[2], CUBE, hidden=(0, 2)),
    "slices": case(lambda xp, x: x[1:, ::-2, None, -3:9], CUBE),
    "integers": case(lambda xp, x: x[-1, ..., 2], CUBE),
    "an array of indices": case(lambda xp, x: x[:, [[2, 0], [-1, 2]], 1], CUBE),
    **named("take", MATRIX, arguments=([11, 0, -1],)),
    **named("take", CUBE, arguments=([[1], [1]], 0)),
    "take by data": case(lambda xp, x, w: xp.take(w, xp.argmax(x, 1), 0), MATRIX, (4, 2)),
    "take_along_axis": case(
        lambda xp, x: xp.take_along_axis(x, xp.argmin(x, 1, keepdims=True), 1), MATRIX, **ROWS
    ),
    **named("sort argsort", CUBE),
    **named("sort argsort", CUBE, arguments=(0,)),
    **named("sort argsort", CUBE, arguments=(1,)),
    **named("sort argsort", MATRIX, arguments=(None,)),
    "top_k": case(lambda xp, x: xp.top_k(x, 2)[0], CUBE),
    "top_k's indices": case(lambda xp, x: xp.top_k(x, 3)[1], CUBE),
    "top_k of rows": case(lambda xp, x: xp.top_k(x, 2, axis=0)[0], MATRIX),
    **named("slice", CUBE, arguments=((0, -2, 1), (-1, 1, -1))),
    "slice by data": case(lambda xp, x: xp.slice(x, [1, xp.argmax(x[0, :3])], (2, 2)), MATRIX),
    "slice of sizes": case(lambda xp, x: xp.slice(x, (0, 1), (xp.shape(x)[0], 2)), MATRIX),
    "slice_update": case(lambda xp, x, y: xp.slice_update(x, (1, -3), y), MATRIX, (2, 2)),
    "slice_update by data": case(
        lambda xp, x, y: xp.slice_update(x, [xp.argmax(x[:2, 0]), 0], y), MATRIX, (2, 4)
    ),
    "scatter": case(lambda xp, x: xp.scatter([[1, 0], [0, -1], [1, 0]], x, CUBE), MATRIX),
    **{
        f"scatter_update {kind}": case(
            lambda xp, x, y, kind=kind: xp.scatter_update(x, [[2], [0], [-1], [2]], y, kind),
            MATRIX,
            (4, 4),
        )
        for kind in (None, "add", "max", "min", "mul")
    },
    "scatter_update by data": case(
        lambda xp, x, y: xp.scatter_update(y, xp.argmax(x, 1)[:, None], x[:, 0]), MATRIX, VECTOR
    ),
    "segment_sum": case(lambda xp, x: xp.segment_sum(x, xp.argmax(x, 1) - 1, 3), MATRIX),
    "one_hot": case(lambda xp, x: xp.one_hot(xp.argmax(x, 1), 4, 0) * x.T, MATRIX),
    "cross-entropy": case(lambda xp, x: xp.softmax_cross_entropy(xp.argmin(x, 1), x), MATRIX),
    **named("conv conv_transpose depthwise_conv", IMAGES, KERNEL.shape, hidden=()),
    **named("conv conv_transpose depthwise_conv", IMAGES, arguments=(KERNEL, 2, "same"), **SPACE),
    **named("max_pool average_pool", IMAGES, arguments=(3, 2, "same")),
    **named("conv depthwise_conv", VOLUMES, DEEP_KERNEL.shape, hidden=()),
    **named("conv conv_transpose", VOLUMES, arguments=(DEEP_KERNEL, 3, "same"), hidden=range(4)),
    **named("max_pool average_pool", VOLUMES, arguments=(3, 2, "same")),
}


def make_arrays(one):
    """Return distinct values that keep clear of zero."""
    rng = np.random.default_rng(0)
    signs = [1] if one.positive else [-1, 1]
    return [np.array(rng.uniform(0.2, 1.4, s) * rng.choice(signs, s)) for s in one.shapes]


def make_inputs(one, sizes):
    every_axis = range(4) if one.hidden is None else one.hidden
    hidden = {"fixed": (), "rows": set(every_axis) & {0}, "unknown": every_axis}[sizes]
    shapes = ([None if i in hidden else n for i, n in enumerate(shape)] for shape in one.shapes)
    return [graph.placeholder(shape, "float64") for shape in shapes]


def assert_same(actual, expected, tolerance):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_the_table_covers_every_operation():
    used = set()

    class Recorder:
        def __getattr__(self, name):
            used.add(name)
            return getattr(reference, name)

    for one in CASES.values():
        one.formula(Recorder(), *make_arrays(one))
    elsewhere = {"convert_to_numpy", "stop_gradient"}  # in test_semantics
    assert set(ops.__all__) - used == elsewhere | {"cond", "fori_loop", "scan"}  # in test_loops


@pytest.mark.parametrize("name", CASES)
def test_value_on_arrays(name, dtype):
    formula, arrays = CASES[name].formula, make_arrays(CASES[name])
    actual, expected = formula(ops, *(x.astype(dtype) for x in arrays)), formula(reference, *arrays)
    assert isinstance(actual, np.ndarray | np.generic)
    assert actual.dtype.kind == expected.dtype.kind
    assert_same(actual, expected, 1e-12 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize("sizes", ["fixed", "rows", "unknown"])
@pytest.mark.parametrize("name", CASES)
def test_value_and_two_derivatives(name, sizes, rng):
    formula, arrays = CASES[name].formula, make_arrays(CASES[name])
    inputs, expected = make_inputs(CASES[name], sizes), formula(reference, *arrays)
    y = ops.cast(as_tensor(formula(ops, *inputs)), "float64")
    assert all(size in (None, real) for size, real in zip(y.shape, expected.shape, strict=True))
    assert_same(graph.function(inputs, y)(*arrays), expected, 1e-12)

    def score(xp, values):  # curved, so that linear operations have second derivatives too
        return xp.sum(xp.tanh(values / 4) * weights)

    weights, directions = (
        rng.normal(size=expected.shape),
        [rng.normal(size=x.shape) for x in arrays],
    )
    gradients = graph.grad(score(ops, y), inputs)
    first = graph.function(inputs, gradients)
    numeric = finite_differences(lambda *xs: score(np, formula(reference, *xs)), arrays)
    for actual, wanted in zip(first(*arrays), numeric, strict=True):
        assert_same(actual, wanted, 1e-7)

    slope = sum(ops.sum(g * v) for g, v in zip(gradients, directions, strict=True))
    second = graph.function(inputs, graph.grad(slope, inputs))(*arrays)
    above, below = (
        first(*(x + step * v for x, v in zip(arrays, directions, strict=True)))
        for step in (1e-6, -1e-6)
    )
    for actual, high, low in zip(second, above, below, strict=True):
        assert_same(actual, (high - low) / 2e-6, 1e-6)
