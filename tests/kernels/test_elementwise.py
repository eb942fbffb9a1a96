import numpy as np
import pytest
from scipy import special, stats

from pynet import _core, graph, ops
from pynet.compiler import Computation
from pynet.ops.elementwise import Map
from tests.kernels import bounded
from tests.kernels.checks import WIDTHS, assert_close, check, instructions, normal, scales
from tests.oracles import unbroadcast

pytestmark = pytest.mark.usefixtures("isa")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 2.0, 3.0, -7.0, 1e30, -1e30, np.inf, -np.inf, np.nan]

# Each opcode's formula, and the error that it may have in units of the last place.
UNARY = {
    "copy": (lambda a: a, 0),
    "negative": (np.negative, 0),
    "abs": (np.abs, 0),
    "relu": (lambda a: np.maximum(a, 0), 0),
    "floor": (np.floor, 0),
    "sqrt": (np.sqrt, 0),
    "exp": (np.exp, 4),
    "expm1": (np.expm1, 4),
    "log": (np.log, 4),
    "log1p": (np.log1p, 4),
    "tanh": (np.tanh, 4),
    "sigmoid": (special.expit, 4),
    "softplus": (lambda a: np.logaddexp(0, a), 4),
    "erf": (special.erf, 4),
    "arctan": (np.arctan, 2),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
}
BINARY = {
    "add": (np.add, 0),
    "subtract": (np.subtract, 0),
    "multiply": (np.multiply, 0),
    "divide": (np.divide, 0),
    "maximum": (np.maximum, 0),
    "minimum": (np.minimum, 0),
    "relu_gradient": (lambda a, b: np.where(b > 0, a, 0), 0),
    "mask": (lambda a, b: np.where(b != 0, a, 0), 0),
    "less": (np.less, 0),
    "less_equal": (np.less_equal, 0),
    "equal": (np.equal, 0),
    "not_equal": (np.not_equal, 0),
    "power": (np.power, 1),
    "floor_divide": (np.floor_divide, 1),
    "mod": (np.mod, 0),
}
MERGED = {
    "multiply_add": lambda a, b, c: a * b + c,
    "multiply_subtract": lambda a, b, c: a * b - c,
    "subtract_product": lambda a, b, c: c - a * b,
    "add_products": lambda a, b, c, d: a * b + c * d,
    "add_scaled_difference": lambda a, b, c, d: d + (b - c) * a,
    "scale_difference": lambda a, b, c: c * (a - b),
    "add_scaled_excess": lambda a, b, c, d, e: e + (b * c - d) * a,
    "subtract_scaled_quotient": lambda a, b, c, d, e: e - b / (d + c**0.5) * a,
    "divide_by_root_plus": lambda a, b, c: a / (c + b**0.5),
    "divide_by_root_of_sum": lambda a, b, c: a / (b + c) ** 0.5,
}
# These pass through 1 + erf, so that their error is relative to the first operand, not the result.
GELU = {
    "gelu": lambda a: a * special.ndtr(a),
    "gelu_gradient": lambda a, b: a * (special.ndtr(b) + b * stats.norm.pdf(b)),
}
CASTS = {"to_float32": "float32", "to_float64": "float64", "to_int64": "int64"}


def assert_accurate(opcode, formula, places, arrays, dtype):
    inputs = [graph.placeholder((None,), dtype) for _ in arrays]
    actual = graph.function(inputs, Map(opcode)(*inputs))(*arrays).astype(dtype)
    limits = np.finfo(dtype)
    with np.errstate(all="ignore"):
        expected = formula(*(array.astype("float64") for array in arrays)).astype(dtype)
    # The kernels flush denormal results to zero.
    np.testing.assert_allclose(actual, expected, rtol=places * limits.eps, atol=limits.tiny)


def test_the_tables_cover_every_opcode():
    assert {*UNARY, *BINARY, *MERGED, *GELU, *CASTS, "where"} == set(_core.OPCODES)


@pytest.mark.parametrize("opcode", UNARY)
def test_function_is_accurate_over_its_whole_range(opcode, dtype):
    limits = np.finfo(dtype)
    sizes = np.geomspace(float(limits.tiny) * 2, float(limits.max) / 2, 3001)
    overflow = np.log(float(limits.max))
    near = [np.linspace(0, 1.2 * overflow, 3001), np.linspace(0, 6, 3001)]
    edges = [overflow + np.linspace(-1, 1, 100), 1 + np.geomspace(1e-9, 0.1, 50) * [[1], [-1]]]
    positive = np.concatenate([sizes, *near, *edges, [limits.max]], axis=None)
    values = np.concatenate([positive, -positive, SPECIAL]).astype(dtype)
    assert_accurate(opcode, *UNARY[opcode], [values], dtype)


@pytest.mark.parametrize("opcode", BINARY)
def test_operator_on_ordinary_and_special_values(opcode, dtype, rng):
    values = np.concatenate([SPECIAL, 3 * normal(rng, 25)]).astype(dtype)
    pairs = [grid.ravel() for grid in np.meshgrid(values, values)]
    assert_accurate(opcode, *BINARY[opcode], pairs, dtype)


@pytest.mark.parametrize("opcode", GELU)
def test_gelu_is_accurate_over_its_whole_range(opcode, dtype, rng):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 601), np.linspace(0, 15, 3001), [np.nan]])
    x, formula = np.concatenate([sizes, -sizes]).astype(dtype), GELU[opcode]
    arrays = [normal(rng, x.size).astype(dtype), x][-formula.__code__.co_argcount :]
    inputs = [graph.placeholder((None,), dtype) for _ in arrays]
    actual = graph.function(inputs, Map(opcode)(*inputs))(*arrays)
    expected = formula(*(array.astype("float64") for array in arrays))
    scale = np.where(arrays[0] == 0, 1, abs(arrays[0]))
    np.testing.assert_allclose(actual / scale, expected / scale, 0, 4 * np.finfo(dtype).eps)


class Terms(np.ndarray):
    """Positive numbers on which a formula gives the sum of its terms."""

    __sub__ = np.ndarray.__add__


@pytest.mark.parametrize("opcode", MERGED)
def test_a_formula_runs_as_one_instruction(opcode, dtype, rng):
    formula = MERGED[opcode]
    arrays = tuple(abs(normal(rng, formula.__code__.co_argcount, 77)))
    inputs = [graph.placeholder((None,), dtype) for _ in arrays]
    computation = Computation(inputs, [formula(*inputs)])
    for given in (arrays, tuple(array * scales(rng, 77) for array in arrays)):
        terms = formula(*(array.view(Terms) for array in given))
        assert_close(computation(given)[0], bounded.Sum(formula(*given), terms), dtype)
    (call,) = (i for i in instructions(computation, arrays) if i.kernel == "elementwise")
    assert [_core.OPCODES[number] for number in call.parameters["code"][::8]] == [opcode]


@pytest.mark.parametrize("kind", ["float32", "float64", "int64"])
def test_where_never_mixes_its_choices(kind, rng):
    values = np.array(SPECIAL if "float" in kind else [0, -1, 2**62 + 1], kind)
    condition, (a, b) = rng.random(99) < 0.5, rng.choice(values, (2, 99))
    np.testing.assert_array_equal(ops.where(condition, a, b), np.where(condition, a, b))


@pytest.mark.parametrize("source", CASTS.values())
@pytest.mark.parametrize("target", CASTS.values())
def test_cast(source, target, rng):
    values = (rng.standard_normal(70) * np.geomspace(0.1, 1e15, 70)).astype(source)
    np.testing.assert_array_equal(ops.cast(values, target), values.astype(target), strict=True)


def test_every_length_up_to_several_blocks(dtype, rng):
    x = graph.placeholder((None,), dtype)
    function = graph.function([x], ops.tanh(x) * x + 1)
    for length in [*range(70), 255, 256, 257, 511, 512, 513, 1023, 1024, 1025, 20_001]:
        data = normal(rng, length)
        assert_close(function(data), np.tanh(data) * data + 1, dtype)


@pytest.mark.parametrize("width", [*WIDTHS[::3], 300, 1100])
def test_broadcast_along_each_axis(width, dtype, rng):
    def operation(x, column, line, middle):
        return ops.add(ops.multiply(x, column), ops.multiply(line, middle))

    def oracle(*arrays):
        x, column, line, middle = arrays
        others = column, x, middle, line
        pairs = list(zip(others, arrays, strict=True))
        return x * column + line * middle, lambda g: [unbroadcast(g * b, a.shape) for b, a in pairs]

    data = [normal(rng, 7, 3, width), normal(rng, 7, 1, 1)]
    weights = [normal(rng, width), normal(rng, 3, 1)]
    check(operation, bounded.linear(oracle, 4), data, weights, dtype)
    data[0] *= (scale := scales(rng, width))
    weights[0] *= scale
    check(operation, bounded.linear(oracle, 4), data, weights, dtype, scale=scale)
