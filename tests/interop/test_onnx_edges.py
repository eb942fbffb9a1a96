"""Every operation, activation and layer gives pynet's results in onnxruntime, at the edges too."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import _tree, activations, graph, layers, ops
from pynet.interop.onnx_export import lowering
from pynet.interop.onnx_export.formulas import FORMULAS
from pynet.ir import dtypes
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Primitive
from pynet.ops.attention import _AttentionPrimitive
from pynet.ops.elementwise import OPCODES
from pynet.ops.pooling import Pool, Unpool
from pynet.ops.shaping import Sized
from pynet.ops.sorting import AlongLastAxis
from tests.interop.common import LAYER_CASES, randomize
from tests.interop.test_onnx import open_session
from tests.layers.cases import apply, unwrap
from tests.ops import test_table
from tests.ops.test_table import CUBE, IMAGES, KERNEL, SPACE, case, named

TYPES = tuple(dtypes.STORED_AS)
TOLERANCE = {"float32": 1e-5, "float64": 1e-12}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def edges(dtype):
    """Return a type's extremes, and the values at which some operation changes its course."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in dtypes.FLOATS:
        sizes = [0.0, 1e-15, 1e-8, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 5.9, 6, 20, 80, 300, 2**24 + 2]
        sizes += [2.0**31, 2.0**40, 2.0**63, 1e30, np.finfo(dtype).max, np.inf]
        return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    sizes = [0, 1, 2, 3, 7, 39, 64, 200, 7000, 1000003, 2**24 + 1, 2**31, 2**32 + 5, 2**53 + 1]
    values = {*sizes, *(-size for size in sizes), limits.min, limits.min + 1, limits.max}
    return np.array(sorted(x for x in values if limits.min <= x <= limits.max), dtype)


def samples(shapes, dtype):
    """Yield lists of arrays: small numbers with many ties, alone and among extreme ones."""
    rng = np.random.default_rng(0)
    if dtype in dtypes.FLOATS:
        small = np.array([-2.3, -1, -0.0, 0, 0.7, 1, 3], dtype)
        extremes = [[np.nan], [np.inf], [-np.inf], [np.inf, -np.inf, np.nan]]
    else:
        small, extremes = np.arange(-3 if dtype[0] == "i" else 0, 4).astype(dtype), [edges(dtype)]
    yield [rng.choice(small, shape) for shape in shapes]
    for values, share in itertools.product(extremes, [0.1, 0.9]):
        pool = np.array(values, dtype)
        yield [
            np.where(rng.random(shape) < share, rng.choice(pool, shape), rng.choice(small, shape))
            for shape in shapes
        ]


def compare(model, path, batches, scale=None, expected=None):
    """Integers must be equal. Floats must agree relative to their size, or to a scale.

    By default that is the largest result, since sums may cancel.
    """
    session = open_session(model, path)
    # Unlike the model, this takes large integers that it will round.
    expected = expected or graph.function(model.inputs, model.outputs)
    for arrays in batches:
        feeds = {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)}
        results = zip(_tree.flatten(expected(*arrays)), session.run(None, feeds), strict=True)
        for number, (ours, theirs) in enumerate(results):
            note = f"output {number} for {arrays[0].dtype}"
            assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype), note
            if ours.dtype.kind != "f":
                assert_array_equal(theirs, ours, note)
                continue
            tolerance = TOLERANCE[ours.dtype.name]
            largest = np.abs(ours[np.isfinite(ours)]).max(initial=1)
            floor = tolerance * (largest if scale is None else scale)
            floor += np.finfo(ours.dtype).tiny  # pynet makes 0 of anything smaller
            assert_allclose(theirs, ours, tolerance, floor, err_msg=note)


def model_of(function, shapes, dtype):
    inputs = [pynet.Input(shape, dtype=dtype) for shape in shapes]
    return pynet.Model(unwrap(inputs), function(*inputs))


# Element by element.

UNARY = """negative abs square reciprocal sign relu exp expm1 erf sin cos tan sinh cosh tanh sigmoid
log_sigmoid softplus floor ceil round isnan isinf isfinite sqrt rsqrt log log2 log10 log1p
logical_not arcsin arccos arctan arcsinh arccosh arctanh"""
BINARY = """add subtract multiply divide divide_no_nan floor_divide mod power maximum minimum
logaddexp equal not_equal less less_equal logical_and logical_or logical_xor arctan2"""
ARITHMETIC = ops.add, ops.subtract, ops.multiply, ops.floor_divide, ops.mod
ELEMENTWISE = {
    **{name: (getattr(ops, name), 1) for name in UNARY.split()},
    **{name: (getattr(ops, name), 2) for name in BINARY.split()},
    **{
        f"activation {name}": (activations.get(name), 1)
        for name in sorted(set(activations.__all__) - {"get", "softmax", "log_softmax"})
    },
    "where": (lambda a, b: [ops.where(a < b, a, b), ops.where(a, b, 1), ops.where(a, 1, b)], 2),
    "clip": (lambda a, b: [ops.clip(a, b, 3), ops.clip(a, 0, b)], 2),
    "cast": (lambda x: [ops.cast(x, dtype) for dtype in TYPES], 1),
    "after a cast": (lambda x: [ops.cast(ops.cast(x, dtype), "float64") for dtype in TYPES], 1),
    "after an overflow": (
        lambda a, b: [f(a, b) // 3 for f in ARITHMETIC] + [-a < 0, abs(a) < 0],
        2,
    ),
    "signs of zero": (lambda a, b: [1 / f(a, b) == -np.inf for f in ARITHMETIC], 2),
    "fixed powers": (lambda x: [x**0, x**5, x**39, 3**x], 1),
    "fixed divisors": (lambda x: [y for n in (0, -1, 7, -7) for y in (x // n, x % n)], 1),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize("dtype", TYPES)
def test_elementwise_on_every_pair_of_edges(name, dtype, path):
    function, count = ELEMENTWISE[name]
    arrays = [x.reshape(-1, 1) for x in np.meshgrid(*[edges(dtype)] * count)]
    scale = 1 if "gelu" in name else 0  # its 1 + erf(x) cancels
    compare(model_of(function, [(1,)] * count, dtype), path, [arrays], scale)


@pytest.mark.parametrize(
    ("function", "given", "wanted"),
    [
        (lambda x: (x * 1000003) % 1000, np.int32(7000), 408),
        (lambda x: x // 0.0, np.float32(1), np.inf),
        (lambda x: x // -1, np.int64(-(2**63)), -(2**63)),
        (lambda x: x**39, np.int64(3), 3**39),
    ],
)
def test_known_values(function, given, wanted, path):
    session = open_session(model_of(function, [()], given.dtype), path)
    assert session.run(None, {session.get_inputs()[0].name: given[None]})[0].tolist() == [wanted]


# Every operation, from the table that has a row for each.


def padded_pools(xp, x):
    first, second = (xp.pad(x, [(0, 0), pair, pair, (0, 0)]) for pair in [(1, 1), (2, 0)])
    return xp.max_pool(first, 3, 1, "same") + xp.average_pool(second, 3, 1, "same")


LONG, EMPTY = (3, 70), (2, 0, 3)
WIDE = np.random.default_rng(0).normal(size=(1, 1, 2, 16))
CASES = {
    **test_table.CASES,
    **named("sum max min argmax argmin softmax log_softmax", LONG, arguments=(1,)),
    **named("sum max argmax", LONG[::-1], arguments=(0,)),
    **named("sum mean prod any all cumsum flip", EMPTY, arguments=(1,), hidden=(0, 2)),
    **named("sum max argmax softmax log_softmax", EMPTY, arguments=(2,)),
    **named("sort argsort", LONG),
    **named("sort argsort", EMPTY, arguments=(1,)),
    **named("sort argsort", EMPTY),
    "top_k of many": case(lambda xp, x: xp.top_k(x, 5)[1], LONG),
    "top_k of one": case(lambda xp, x: xp.top_k(x, 1)[1], LONG),
    **named("sum ravel transpose exp", EMPTY),
    **named("matmul", (2, 0), (0, 3)),
    **named("matmul", EMPTY, (3, 2)),
    **named("pad", EMPTY, arguments=(1,)),
    **named("max_pool average_pool", IMAGES, arguments=(2, 3, "same"), **SPACE),
    **named("max_pool average_pool", (1, 5, 4, 16), arguments=(2,), **SPACE),
    **named("conv", IMAGES, arguments=(KERNEL, 2, "same", None, 2), **SPACE),
    **named("conv", (2, 4, 5, 4), KERNEL.shape, hidden=()),
    "dense on images": case(lambda xp, x: xp.max_pool(x, 1) @ KERNEL[0, 0], IMAGES, **SPACE),
    # Neighbours that a runtime may merge.
    "scaled product": case(lambda xp, x, w: (x / 3) @ (w * 0.7) * 0.1 + 0.3, CUBE, (4, 2)),
    "scaled dense": case(
        lambda xp, x: xp.relu(x @ KERNEL[0, :, 0] * 0.1 + KERNEL[0, 0, 0]), (5, 3)
    ),
    "padded pools": case(padded_pools, IMAGES, **SPACE),
    "block": case(lambda xp, x: xp.max_pool(xp.relu(xp.conv(x, WIDE) * 0.3), 2), IMAGES, **SPACE),
    # In place of an array, and of a truncation that any rounding would move.
    "zeros": case(lambda xp, x: xp.zeros(xp.shape(x)) * x, CUBE),
    "linspace": case(lambda xp, x: xp.linspace(x[0], x[1], xp.shape(x)[0]), CUBE),
    "backward slices": case(lambda xp, x: x[-1:-9:-1, 7:0:-2, -2::-1], CUBE),
    "slices from outside": case(lambda xp, x: xp.concatenate([x[-9::-1], x[: 2**70]]), CUBE),
}
NEGATIVE_POWERS = "** -1", "** -2", "** -3"  # which integers refuse


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name, dtype in itertools.product(CASES, TYPES)
        if dtype in dtypes.FLOATS or name not in NEGATIVE_POWERS
    ],
    ids=lambda text: text[:50],
)
def test_operation(name, dtype, path):
    one = CASES[name]
    model = model_of(lambda *xs: one.formula(ops, *(x[0] for x in xs)), one.shapes, dtype)
    compare(model, path, samples([(1, *shape) for shape in one.shapes], dtype))


def with_derivatives(one, dtype):
    """Return a model of a case's value and two derivatives, with all sizes free that may be."""

    def function(rows):
        xs = [x[0] for x in rows]
        y = ops.cast(as_tensor(one.formula(ops, *xs)), dtype)
        first = graph.grad(ops.sum(ops.tanh(y / 4)), xs)
        return [y, *first, *graph.grad(sum(ops.sum(g * g) for g in first), xs)]

    hidden = range(4) if one.hidden is None else one.hidden
    shapes = [[None if i in hidden else n for i, n in enumerate(shape)] for shape in one.shapes]
    layer = layers.Lambda(function, dtype=dtype)
    return model_of(lambda *xs: layer(list(xs)), shapes, dtype)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize("name", CASES, ids=lambda text: text[:50])
def test_two_derivatives_on_free_sizes(name, dtype, path):
    arrays = [x[None].astype(dtype) for x in test_table.make_arrays(CASES[name])]
    compare(with_derivatives(CASES[name], dtype), path, [arrays])


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize(
    "function",
    [lambda x: ops.max_pool(x, 3, 2, "same"), lambda x: ops.where(x > 0, ops.sqrt(x), x), ops.elu],
    ids=["max_pool", "where", "elu"],
)
def test_a_gradient_passes_by_the_same_ties_and_nans(function, dtype, path):
    def gradient(x):
        return graph.grad(ops.sum(function(x)), [x])[0]

    model = model_of(layers.Lambda(gradient, dtype=dtype), [(5, 4, 3)], dtype)
    compare(model, path, samples([(3, 5, 4, 3)], dtype))


@pytest.mark.parametrize(
    "draw",
    [
        pynet.random.uniform,
        pynet.random.normal,
        pynet.random.truncated_normal,
        lambda shape, seed: pynet.random.shuffle(ops.arange(shape[1], dtype="float32"), seed=seed),
        lambda shape, seed: pynet.random.categorical(ops.zeros(shape), shape[1], seed=seed),
    ],
)
def test_noise_with_a_fixed_seed_is_the_same_for_any_size(draw, path):
    layer = layers.Lambda(lambda x: x + draw(ops.shape(x), seed=12345))
    batches = [[np.zeros(shape, "float32")] for shape in [(1, 3), (50, 40)]]
    compare(model_of(layer, [(None,)], "float32"), path, batches)


def test_sorting_takes_no_rows_and_empty_ones(path):
    batches = [[np.zeros(shape, "float32")] for shape in [(0, 3), (2, 0)]]
    compare(model_of(ops.sort, [(None,)], "float32"), path, batches)


def kinds_of(base):
    return [kind for inner in base.__subclasses__() for kind in (inner, *kinds_of(inner))]


def test_every_primitive_and_opcode_has_a_form():
    kinds = [x for x in kinds_of(Primitive) if x.__module__.startswith("pynet.ops.")]
    abstract = AlongLastAxis, Pool, Sized, Unpool, _AttentionPrimitive
    known = {*lowering._RULES, *lowering._COMPOSITIONS, *abstract}
    assert [x for x in kinds if x not in known and x.body is Primitive.body] == []
    lacking = {name for name, facts in OPCODES.items() if not (facts.onnx or facts.body)}
    assert lacking - FORMULAS.keys() == {"not_equal"}  # which is Equal and Not


# Every layer.


def layer_model(one, dtype):
    layer = one._replace(kwargs=one.kwargs | {"dtype": dtype}).make(pynet)
    return randomize(
        model_of(lambda *xs: apply(layer, unwrap(list(xs)), training=False), one.shapes, dtype)
    )


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
@pytest.mark.parametrize("one", LAYER_CASES, ids=str)
def test_layer(one, dtype, path):
    batches = [[x.astype(dtype) for x in one.arrays(rows)] for rows in (0, 2)]
    if one.name != "Embedding":
        batches += samples([(3, *shape) for shape in one.shapes], dtype)
    # pynet's faster ways to convolve float32 spread a NaN beyond its windows.
    exact = layer_model(one, "float64" if "Conv" in one.name else dtype)
    compare(
        layer_model(one, dtype),
        path,
        batches,
        expected=lambda *xs: exact(unwrap(list(xs))).astype(dtype),
    )


@pytest.mark.parametrize("index", [-1, 3, 0.5, np.nan])
def test_an_index_that_pynet_refuses_fails_in_the_runtime_too(index, path):
    session = open_session(model_of(layers.Embedding(3, 2), [(1,)], "float32"), path)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {session.get_inputs()[0].name: np.float32([[index]])})
