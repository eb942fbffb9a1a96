"""Formulas for the instructions that a runtime lacks for some type, or computes otherwise.

Each returns None where ONNX's own operator serves. csrc/kernels/formulas.h has the originals.
"""

import math
from collections.abc import Callable

import numpy as np

from pynet import ops
from pynet.interop.onnx_export.builder import Operator
from pynet.ir import dtypes
from pynet.ir.leaves import scalar_value
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import apply, of_float, unify

_ERF_IS_ONE = 6  # from here on, in float64
_ERF_POINTS = 48
_ARCTAN_IS_FLAT = 1e18  # from here on, in float64


def _rest(a: Tensor, b: Tensor) -> Tensor:
    """Return the remainder of floats that has the sign of a."""
    return Operator("Mod", (("fmod", 1),))(a, b)


def _is_opposed(rest: Tensor, b: Tensor) -> Tensor:
    return rest * ops.sign(b) < 0


def _harmless(b: Tensor) -> Tensor:
    """Return 1 for the integers by which a division can fail, or even end the process."""
    return ops.where((b == 0) | (b == -1), 1, b)


def _mod(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in dtypes.FLOATS:
        return Operator("Mod")(a, _harmless(b))
    rest = _rest(a, b)
    return ops.where(_is_opposed(rest, b), rest + b, rest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in dtypes.FLOATS:
        divisor = _harmless(b)
        truncated = Operator("Div")(a, divisor)
        is_above = (truncated * divisor != a) & ((a < 0) != (divisor < 0))
        return (truncated - is_above) * ops.where(b == divisor, 1, b)
    top, bottom = ops.cast(a, "float64"), ops.cast(b, "float64")
    rest = _rest(top, bottom)
    quotient = Operator("Round")((top - rest) / bottom) - _is_opposed(rest, bottom)
    return ops.cast(ops.where(bottom == 0, top / bottom, quotient), a.dtype)


def _power(base: Tensor, exponent: Tensor) -> Tensor | None:
    """Raise integers by repeated squaring, since runtimes would round them to floats."""
    if base.dtype in dtypes.FLOATS:
        return None
    fixed = scalar_value(exponent)
    result, square = ops.ones_like(base), base
    for place in range(63 if fixed is None else fixed.bit_length()):
        bit = Operator("BitwiseAnd")(*unify(exponent, 1 << place))
        result, square = result * ops.where(bit == 0, 1, square), square * square
    return ops.where((exponent < 0) & (ops.abs(base) != 1), 0, result)


def _relu(x: Tensor) -> Tensor | None:
    return None if x.dtype in dtypes.FLOATS else ops.maximum(x, 0)


def _sigmoid(x: Tensor) -> Tensor:
    """Keep the digits of small probabilities, which onnxruntime's operator rounds to 0."""
    return apply("divide", 1, 1 + ops.exp(-x))  # `/` would make it a sigmoid again


def _softplus(x: Tensor) -> Tensor | None:
    if x.dtype == "float32":
        return None
    return ops.relu(x) + of_float("log1p", ops.exp(-ops.abs(x)))


def _erf(x: Tensor) -> Tensor | None:
    """Integrate exp(-t²) from -x to x by Gauss's rule, whose points come in pairs."""
    if x.dtype == "float32":
        return None
    points, weights = np.polynomial.legendre.leggauss(_ERF_POINTS)
    heights = ops.exp(ops.expand_dims(x * x, -1) * -(points[points > 0] ** 2))
    area = x * ops.sum(heights * (weights[points > 0] * 2 / math.sqrt(math.pi)), -1)
    return ops.where(ops.abs(x) < _ERF_IS_ONE, ops.clip(area, -1, 1), ops.sign(x))


def _arctan(x: Tensor) -> Tensor | None:
    """Correct float32's angle by the tangent of what it misses, which is as good as that angle."""
    if x.dtype == "float32":
        return None
    x = ops.clip(x, -_ARCTAN_IS_FLAT, _ARCTAN_IS_FLAT)
    angle = ops.cast(ops.arctan(ops.cast(x, "float32")), "float64")
    sin, cos = ops.sin(angle), ops.cos(angle)
    return angle + (x * cos - sin) / (cos + x * sin)


FORMULAS: dict[str, Callable[..., Tensor | None]] = {
    "arctan": _arctan,
    "erf": _erf,
    "floor_divide": _floor_divide,
    "mod": _mod,
    "power": _power,
    "relu": _relu,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
}
"""By opcode, a function of the instruction's inputs."""
