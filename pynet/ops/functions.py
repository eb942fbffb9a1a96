"""Elementary functions of one argument."""

import math

import numpy as np

from pynet._typing import TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import (
    apply,
    as_float,
    define,
    divide_no_nan,
    of_float,
    relu_gradient,
    unify,
    where,
)
from pynet.ops.shaping import stop_gradient
from pynet.ops.signs import is_never_negative
from pynet.ops.stable import log

__all__ = [
    "ceil", "cos", "cosh", "erf", "exp", "expm1", "floor", "log2", "log10", "log_sigmoid",
    "logaddexp", "relu", "round", "rsqrt", "sigmoid", "sin", "sinh", "softplus", "sqrt", "tan",
    "tanh",
]  # fmt: skip


@eager(keras="nn")
def relu(x: TensorLike) -> Tensor:
    """Return max(x, 0). NaN stays NaN, and the gradient at zero is zero."""
    return apply("relu", x)


@eager()
def sqrt(x: TensorLike) -> Tensor:
    """Return the square root. That of a sum of squares, or the like, has the gradient 0 at zero."""
    return of_float("sqrt", x)


@eager(keras="math")
def rsqrt(x: TensorLike) -> Tensor:
    """Return 1 / sqrt(x)."""
    return 1 / sqrt(x)


@eager()
def exp(x: TensorLike) -> Tensor:
    """Return e to the power x."""
    return of_float("exp", x)


@eager()
def expm1(x: TensorLike) -> Tensor:
    """Return exp(x) - 1, accurately for small x."""
    return of_float("expm1", x)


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


@eager(2)
def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return log(exp(x1) + exp(x2)) without overflow."""
    a, b = unify(x1, x2, at_least="float")
    high, low = where(a > b, a, b), where(a > b, b, a)
    return high + softplus(where((abs(a) == math.inf) & (a == b), 0, low - high))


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
    return of_float("tanh", x)


@eager(keras="nn")
def sigmoid(x: TensorLike) -> Tensor:
    """Return 1 / (1 + exp(-x))."""
    return of_float("sigmoid", x)


@eager(keras="nn")
def softplus(x: TensorLike) -> Tensor:
    """Return log(1 + exp(x)) without overflow."""
    return of_float("softplus", x)


@eager(keras="nn")
def log_sigmoid(x: TensorLike) -> Tensor:
    """Return log(sigmoid(x)) without underflow."""
    return -softplus(-as_float(x))


@eager(keras="math")
def erf(x: TensorLike) -> Tensor:
    """Return the error function."""
    return of_float("erf", x)


@eager()
def sin(x: TensorLike) -> Tensor:
    """Return the sine of an angle in radians."""
    return of_float("sin", x)


@eager()
def cos(x: TensorLike) -> Tensor:
    """Return the cosine of an angle in radians."""
    return of_float("cos", x)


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


def _sqrt_gradient(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return divide_no_nan(g * 0.5, y) if is_never_negative(x) else g * 0.5 / y


define("relu", lambda g, y, x: relu_gradient(g, y), onnx="Relu")
define("sqrt", _sqrt_gradient, onnx="Sqrt", cost=1.2)
define("floor", None, onnx="Floor", digits="needs")
define("exp", lambda g, y, x: g * y, onnx="Exp", cost=4)
# Unlike exp(x) - 1, this body is accurate near 0.
define("expm1", lambda g, y, x: g * exp(x), body=lambda x: tanh(x / 2) * (exp(x) + 1), cost=4)
define("tanh", lambda g, y, x: g * (1 - y * y), onnx="Tanh", cost=4)
define("sigmoid", lambda g, y, x: g * (y - y * y), onnx="Sigmoid", cost=4)
define("softplus", lambda g, y, x: g * sigmoid(x), onnx="Softplus", cost=4)
define("erf", lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x), onnx="Erf", cost=4)
define("sin", lambda g, y, x: g * cos(x), onnx="Sin", cost=100)
define("cos", lambda g, y, x: -g * sin(x), onnx="Cos", cost=100)
