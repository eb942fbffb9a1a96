"""Elementary functions of one argument."""

import math

import numpy as np

from pynet._typing import TensorLike
from pynet.graph import dtypes
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Tensor
from pynet.ops import stable
from pynet.ops.elementwise import GRADIENTS, apply, as_float, gate, isinf, unify, where
from pynet.ops.shaping import stop_gradient


def _of_float(opcode: str, x: TensorLike) -> Tensor:
    return stable.rewrite(apply(opcode, x, at_least="float"))


@eager()
def relu(x: TensorLike) -> Tensor:
    """Return max(x, 0). NaN stays NaN, and the gradient at zero is zero."""
    return apply("relu", x)


@eager()
def sqrt(x: TensorLike) -> Tensor:
    """Return the square root."""
    return _of_float("sqrt", x)


@eager()
def rsqrt(x: TensorLike) -> Tensor:
    """Return 1 / sqrt(x)."""
    return 1 / sqrt(x)


@eager()
def exp(x: TensorLike) -> Tensor:
    """Return e to the power x."""
    return _of_float("exp", x)


@eager()
def expm1(x: TensorLike) -> Tensor:
    """Return exp(x) - 1, accurately for small x."""
    return _of_float("expm1", x)


@eager()
def log(x: TensorLike) -> Tensor:
    """Return the natural logarithm."""
    return _of_float("log", x)


@eager()
def log2(x: TensorLike) -> Tensor:
    """Return the logarithm to base 2."""
    return _log_to_base(2, x)


@eager()
def log10(x: TensorLike) -> Tensor:
    """Return the logarithm to base 10."""
    return _log_to_base(10, x)


def _log_to_base(base: int, x: TensorLike) -> Tensor:
    """Return a whole number for a power of the base, where the quotient misses by a last digit."""
    value = as_float(x)
    quotient = log(value) / math.log(base)
    whole = floor(quotient + 0.5)
    is_power = abs(base**whole / value - 1) <= float(np.finfo(quotient.dtype).eps)
    return quotient + where(is_power & (whole != 0), stop_gradient(whole - quotient), 0)


@eager()
def log1p(x: TensorLike) -> Tensor:
    """Return log(1 + x), accurately for small x."""
    return _of_float("log1p", x)


@eager(2)
def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return log(exp(x1) + exp(x2)) without overflow."""
    a, b = unify(x1, x2, at_least="float")
    high, low = where(a > b, a, b), where(a > b, b, a)
    return high + softplus(where(isinf(a) & (a == b), 0, low - high))


@eager()
def sinh(x: TensorLike) -> Tensor:
    """Return the hyperbolic sine."""
    value = as_float(x)
    return _half_expm1(value) - _half_expm1(-value)


def _half_expm1(x: Tensor) -> Tensor:
    """Return (exp(x) - 1) / 2, which is finite for a little longer than exp(x) is."""
    root = expm1(x / 2)
    return root * (root / 2 + 1)


@eager()
def cosh(x: TensorLike) -> Tensor:
    """Return the hyperbolic cosine."""
    return 1 + 2 * sinh(as_float(x) / 2) ** 2


@eager()
def tanh(x: TensorLike) -> Tensor:
    """Return the hyperbolic tangent."""
    return _of_float("tanh", x)


@eager()
def sigmoid(x: TensorLike) -> Tensor:
    """Return 1 / (1 + exp(-x))."""
    return _of_float("sigmoid", x)


@eager()
def softplus(x: TensorLike) -> Tensor:
    """Return log(1 + exp(x)) without overflow."""
    return _of_float("softplus", x)


@eager()
def log_sigmoid(x: TensorLike) -> Tensor:
    """Return log(sigmoid(x)) without underflow."""
    return -softplus(-as_float(x))


@eager()
def erf(x: TensorLike) -> Tensor:
    """Return the error function."""
    return _of_float("erf", x)


@eager()
def sin(x: TensorLike) -> Tensor:
    """Return the sine of an angle in radians."""
    return _of_float("sin", x)


@eager()
def cos(x: TensorLike) -> Tensor:
    """Return the cosine of an angle in radians."""
    return _of_float("cos", x)


@eager()
def tan(x: TensorLike) -> Tensor:
    """Return the tangent of an angle in radians."""
    return sin(x) / cos(x)


@eager()
def floor(x: TensorLike) -> Tensor:
    """Round down."""
    value = as_tensor(x)
    return apply("floor", value) if value.dtype in dtypes.FLOATS else value


@eager()
def ceil(x: TensorLike) -> Tensor:
    """Round up."""
    value = as_tensor(x)
    return -floor(-value) if value.dtype in dtypes.FLOATS else value


@eager()
def round(x: TensorLike) -> Tensor:
    """Round to the nearest whole number, and halves to the even one."""
    value = as_tensor(x)
    if value.dtype not in dtypes.FLOATS:
        return value
    below = floor(value)
    odd = below != 2 * floor(below / 2)
    return where((value - below > 0.5) | ((value - below == 0.5) & odd), below + 1, below)


GRADIENTS.update(
    relu=(lambda g, y, x: gate(g, y),),
    sqrt=(lambda g, y, x: g * 0.5 / y,),
    floor=(None,),
    exp=(lambda g, y, x: g * y,),
    expm1=(lambda g, y, x: g * exp(x),),
    log=(lambda g, y, x: g / x,),
    log1p=(lambda g, y, x: g / (1 + x),),
    tanh=(lambda g, y, x: g * (1 - y * y),),
    sigmoid=(lambda g, y, x: g * (y - y * y),),
    softplus=(lambda g, y, x: g * sigmoid(x),),
    erf=(lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x),),
    sin=(lambda g, y, x: g * cos(x),),
    cos=(lambda g, y, x: -g * sin(x),),
)
