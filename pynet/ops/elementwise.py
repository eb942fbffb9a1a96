"""Arithmetic, comparisons and selection, element by element with NumPy's broadcasting."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet._typing import Shape, TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor, scalar_value
from pynet.ir.shapes import broadcast_shapes
from pynet.ir.tensor import Along, Constant, Gradients, Primitive, Rearrangement, Tensor
from pynet.ops import shaping
from pynet.ops.shaping import sum_to
from pynet.ops.signs import is_never_negative

__all__ = [
    "abs", "add", "cast", "clip", "divide_no_nan", "equal", "floor_divide", "greater",
    "greater_equal", "isfinite", "isinf", "isnan", "less", "less_equal", "logical_and",
    "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "negative",
    "not_equal", "power", "reciprocal", "sign", "square", "where",
]  # fmt: skip


class Opcode(NamedTuple):
    """All that Python knows of one instruction in csrc/kernels/opcodes.h."""

    gradients: tuple[Callable[..., Tensor] | None, ...]
    """For each input, a function of (upstream, result, *inputs), or None if it is zero."""
    onnx: str = ""
    """The operator that does the same. Without one, ONNX gets the body."""
    body: Callable[..., Tensor] | None = None
    cost: float = 0.4
    """Nanoseconds for each vector."""
    digits: str | None = None
    """See `Primitive.digits`."""
    compares: bool = False


OPCODES: dict[str, Opcode] = {}


def define(opcode: str, *gradients: Callable[..., Tensor] | None, **facts: Any) -> None:
    """Enter the facts of an instruction."""
    OPCODES[opcode] = Opcode(gradients, **facts)


class Map(Primitive):
    """One instruction of the elementwise interpreter. The inputs already share a type."""

    opcode: str

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        shape = broadcast_shapes(self.opcode, *[x.shape for x in inputs])
        return shape, "bool" if OPCODES[self.opcode].compares else inputs[-1].dtype

    def body(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        formula = OPCODES[self.opcode].body
        return None if formula is None else [formula(*inputs)]

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        def gradient(index: int) -> Tensor | None:
            if (rule := OPCODES[self.opcode].gradients[index]) is None or not wanted[index]:
                return None
            term = rule(upstream, node, *node.inputs)
            may_broadcast = any(x.shape for i, x in enumerate(node.inputs) if i != index)
            return sum_to(term, node.inputs[index]) if may_broadcast else term

        return list(map(gradient, range(len(wanted))))

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps"

    def digits(self, node: Tensor) -> str | None:
        if OPCODES[self.opcode].compares:  # a test for NaN or for a small number needs none
            numbers = [x for x in map(scalar_value, node.inputs) if x is not None]
            if len(set(node.inputs)) == 1 or not all(
                2**24 <= math.fabs(x) < math.inf for x in numbers
            ):
                return None
        return OPCODES[self.opcode].digits

    @property
    def label(self) -> str:
        return self.opcode


def opcode_of(x: Tensor) -> str | None:
    """Return the instruction that computes x, or None if another kind of primitive does."""
    return x.op.opcode if type(x.op) is Map else None


class Cast(Rearrangement):
    """Conversion to another type."""

    dtype: str

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return inputs[0].shape, self.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [cast(upstream, node.inputs[0].dtype)]

    def digits(self, node: Tensor) -> str:
        truncates = self.dtype in dtypes.INTEGERS and node.inputs[0].dtype in dtypes.FLOATS
        return "needs" if truncates else "moves"


@eager(keras="core")
def cast(x: TensorLike, dtype: Any) -> Tensor:
    """Convert to another type. Floats become integers by truncation."""
    return _converted(as_tensor(x), dtypes.standardize(dtype))


def _is_weak(x: Tensor) -> bool:
    return isinstance(x.op, Constant) and x.op.weak


def _converted(x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype and not _is_weak(x):
        return x
    if type(x.op) is Constant:  # not an argument of a plan, whose value must stay open
        with np.errstate(over="ignore"):
            op = Constant(x.op.value.astype(dtype), origin=x.op.origin)
        return Tensor(op, (), x.shape, dtype)
    return not_equal(x, 0) if dtype == "bool" else Cast(dtype)(x)


def unify(*values: TensorLike, at_least: str = "bool") -> list[Tensor]:
    """Convert values to tensors of one type, which is at least a "number" or a "float" if asked."""
    if (simple := _with_numbers(values)) is not None:
        return simple
    tensors = list(map(as_tensor, values))
    weak, firm = list(filter(_is_weak, tensors)), list(itertools.filterfalse(_is_weak, tensors))
    deciding = firm or [x for x in weak if x.shape] or weak
    dtype = functools.reduce(dtypes.promote, [x.dtype for x in deciding])
    for x in weak:
        if dtype not in dtypes.FLOATS:
            dtype = _make_room(dtype, x)
    if at_least == "float":
        dtype = dtypes.float_for(dtype)
    elif at_least == "number" and dtype == "bool":
        dtype = "int32"
    return [_converted(x, dtype) for x in tensors]


def _with_numbers(values: Sequence[TensorLike]) -> list[Tensor] | None:
    """Unify the commonest case quickly: floats of one type, and perhaps Python's numbers."""
    dtype = None
    for x in values:
        if isinstance(x, Tensor):
            if type(x.op) is Constant or (dtype := dtype or x.dtype) != x.dtype:
                return None
        elif type(x) not in (float, int) or not -(2**24) <= x <= 2**24:
            return None
    if dtype not in dtypes.FLOATS:
        return None
    return [
        as_tensor(x)
        if isinstance(x, Tensor)
        else Tensor(Constant(np.array(x, dtype)), (), (), dtype)
        for x in values
    ]


def as_float(x: TensorLike) -> Tensor:
    """Return a tensor of floats, in which a formula's steps cannot wrap around."""
    return unify(x, at_least="float")[0]


def _make_room(dtype: str, weak: Tensor) -> str:
    """Widen an integer or boolean type only if it cannot hold a constant."""
    assert isinstance(weak.op, Constant)
    if weak.dtype in dtypes.FLOATS:
        return dtypes.float_for(dtype)
    if dtype == "bool" and weak.dtype != "bool":
        dtype = "int32"
    fits = (weak.op.value.astype(dtype) == weak.op.value).all()
    return dtype if fits else dtypes.promote(dtype, weak.dtype)


def apply(opcode: str, *values: TensorLike, at_least: str = "number") -> Tensor:
    """Return the node for an opcode, with its inputs converted to a common type."""
    return Map(opcode)(*unify(*values, at_least=at_least))


def of_float(opcode: str, x: TensorLike) -> Tensor:
    """Return the node for a function of one float."""
    return apply(opcode, x, at_least="float")


def relu_gradient(upstream: Tensor, result: Tensor) -> Tensor:
    """Return `upstream` where ReLU's result is positive, and zero elsewhere."""
    return Map("relu_gradient")(upstream, result)


def mask(gradient: Tensor, condition: Tensor) -> Tensor:
    """Return a gradient that is zero where the condition fails, even after a product with NaN."""
    return Map("mask")(gradient, cast(condition, gradient.dtype))


def _for_extreme(beats: Callable[[Tensor, Tensor], Tensor]) -> list[Callable[..., Tensor]]:
    """Return both gradients of a maximum or a minimum. A tie splits the gradient."""

    def of_first(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return where(beats(a, b), g, where(a == b, g * 0.5, 0))

    return [of_first, lambda g, y, a, b: of_first(g, y, b, a)]


@eager(2)
def add(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 + x2."""
    return apply("add", x1, x2)


@eager(2)
def multiply(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 * x2. The product of booleans is a boolean."""
    return apply("multiply", x1, x2, at_least="bool")


@eager(2)
def divide_no_nan(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 / x2, or zero where x2 is zero."""
    a, b = unify(x1, x2, at_least="float")
    return where(b == 0, 0, a / where(b == 0, 1, b))


@eager(2)
def floor_divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 // x2."""
    return apply("floor_divide", x1, x2)


@eager(2)
def mod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 % x2, which has the sign of x2."""
    return apply("mod", x1, x2)


@eager(2)
def power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 ** x2."""
    base, exponent = unify(x1, x2, at_least="number")
    fixed = scalar_value(exponent)
    if fixed is not None and fixed < 0 and base.dtype not in dtypes.FLOATS:
        raise ValueError(f"power: integers cannot be raised to the negative power {fixed}")
    if fixed in (1, 2, 3, 4):
        return base if fixed == 1 else base * power(base, fixed - 1)
    if fixed == -2:  # 1 / (x * x) would overflow on the way to its gradient
        return square(1 / base)
    if fixed in (-1, -0.5):
        return 1 / power(base, -fixed)
    return of_float("sqrt", base) if fixed == 0.5 else Map("power")(base, exponent)


@eager()
def negative(x: TensorLike) -> Tensor:
    """Return -x."""
    return apply("negative", x)


@eager(keras="numpy.Absolute")
def abs(x: TensorLike) -> Tensor:
    """Return the absolute value."""
    return apply("abs", x)


@eager()
def square(x: TensorLike) -> Tensor:
    """Return x * x."""
    return power(x, 2)


@eager()
def reciprocal(x: TensorLike) -> Tensor:
    """Return 1 / x."""
    return 1 / as_tensor(x)


@eager()
def sign(x: TensorLike) -> Tensor:
    """Return -1, 0 or 1; NaN stays NaN."""
    (value,) = unify(x, at_least="number")
    return where(value > 0, 1, where(value < 0, -1, shaping.stop_gradient(value)))


@eager(2)
def maximum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the larger of each pair, or NaN if either is. A tie splits the gradient evenly."""
    return apply("maximum", x1, x2, at_least="bool")


@eager(2)
def minimum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the smaller of each pair, or NaN if either is. A tie splits the gradient evenly."""
    return apply("minimum", x1, x2, at_least="bool")


@eager(3)
def clip(x: TensorLike, x_min: TensorLike, x_max: TensorLike) -> Tensor:
    """Limit x to a range; either bound may be None. A value on a bound keeps its gradient."""
    result = as_tensor(x)
    if x_min is not None:
        result = _bounded(result, x_min, result < x_min)
    return result if x_max is None else _bounded(result, x_max, result > x_max)


def _bounded(x: Tensor, bound: TensorLike, is_beyond: Tensor) -> Tensor:
    may_be_nan = not isinstance(bound, int | float) or bound != bound
    return where(is_beyond | isnan(as_tensor(bound)) if may_be_nan else is_beyond, bound, x)


@eager(3)
def where(condition: TensorLike, x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 where the condition holds and x2 elsewhere."""
    test, choices = _truth(condition), unify(x1, x2)
    if choices[0].dtype == "float64" and {type(x1), type(x2)} <= {bool, int, float}:
        # Plain numbers meet no tensor here but those that the condition compared.
        compared = [x.dtype for x in test.inputs if x.dtype in dtypes.FLOATS]
        choices = [cast(x, max(compared, default=dtypes.floatx)) for x in choices]
    return Map("where")(test, *choices)


@eager(2)
def equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 == x2."""
    return apply("equal", x1, x2, at_least="bool")


@eager(2)
def not_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 != x2."""
    return apply("not_equal", x1, x2, at_least="bool")


@eager(2)
def less(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 < x2."""
    return apply("less", x1, x2, at_least="bool")


@eager(2)
def less_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 <= x2."""
    return apply("less_equal", x1, x2, at_least="bool")


@eager(2)
def greater(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 > x2."""
    return less(x2, x1)


@eager(2)
def greater_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 >= x2."""
    return less_equal(x2, x1)


def _truth(x: TensorLike) -> Tensor:
    return cast(as_tensor(x), "bool")


@eager(2)
def logical_and(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return true where both are non-zero."""
    return multiply(_truth(x1), _truth(x2))


@eager(2)
def logical_or(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return true where either is non-zero."""
    return maximum(_truth(x1), _truth(x2))


@eager(2)
def logical_xor(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return true where exactly one is non-zero."""
    return not_equal(_truth(x1), _truth(x2))


@eager()
def logical_not(x: TensorLike) -> Tensor:
    """Return true where x is zero."""
    return equal(x, False)


@eager()
def isnan(x: TensorLike) -> Tensor:
    """Return true where x is NaN."""
    return not_equal(x, x)


@eager()
def isinf(x: TensorLike) -> Tensor:
    """Return true where x is infinite."""
    return abs(x) == np.inf


@eager()
def isfinite(x: TensorLike) -> Tensor:
    """Return true where x is neither NaN nor infinite."""
    return abs(x) < np.inf


def _power_by_base(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if is_never_negative(a):
        is_root_of_zero = (a == 0) & (b < 1)
        g, a = where(is_root_of_zero, 0, g), where(is_root_of_zero, 1, a)
    return g * b * a ** where(b == 0, 1, b - 1)


define("copy", lambda g, y, a: g, onnx="Identity", digits="moves")
define("negative", lambda g, y, a: -g, onnx="Neg", digits="shifts")
define("abs", lambda g, y, a: g * sign(a), onnx="Abs", digits="shifts")
define("add", lambda g, y, a, b: g, lambda g, y, a, b: g, onnx="Add", digits="shifts")
define("subtract", lambda g, y, a, b: g, lambda g, y, a, b: -g, onnx="Sub", digits="shifts")
define("multiply", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a, onnx="Mul", digits="shifts")
define(
    "divide",
    lambda g, y, a, b: g / b,
    lambda g, y, a, b: -(g / b) * y,
    onnx="Div",
    cost=1.2,
    digits="shifts",
)
define("floor_divide", None, None, digits="needs")
define("mod", lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b), cost=100, digits="needs")
define(
    "power",
    _power_by_base,
    lambda g, y, a, b: g * y * apply("log", where(a == 0, 1, a)),
    onnx="Pow",
    cost=100,
)
define("maximum", *_for_extreme(operator.gt), onnx="Max", digits="moves")
define("minimum", *_for_extreme(operator.lt), onnx="Min", digits="moves")
define(
    "where",
    None,
    lambda g, y, c, a, b: mask(g, c),
    lambda g, y, c, a, b: mask(g, ~c),
    onnx="Where",
    digits="moves",
)
define(
    "relu_gradient",
    lambda g, y, a, b: relu_gradient(g, b),
    None,
    body=lambda a, b: where(b > 0, a, 0),
)
define("mask", lambda g, y, a, b: mask(g, b), None, body=lambda a, b: where(b, a, 0))
define("less", onnx="Less", compares=True)
define("less_equal", onnx="LessOrEqual", compares=True)
define("equal", onnx="Equal", compares=True, digits="needs")
define("not_equal", compares=True, digits="needs")
