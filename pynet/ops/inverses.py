"""The inverse trigonometric and hyperbolic functions."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pynet._typing import TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops.elementwise import as_float, cast, define, of_float, sign, unify, where
from pynet.ops.functions import sqrt
from pynet.ops.stable import log1p

__all__ = ["arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh"]

_HUGE = 1e9  # from here on x² ± 1 is x² even in float64, and float32 still holds that square


class Inverse(Primitive):
    """A function in `_INVERSES`. Its formula's own derivative would lose digits, or be 0 × ∞."""

    name: str

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        return [_INVERSES[self.name].value(*inputs)]

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [upstream / _INVERSES[self.name].slope(*node.inputs)]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps"

    @property
    def label(self) -> str:
        return self.name


@eager()
def arcsin(x: TensorLike) -> Tensor:
    """Return the angle in [-π/2, π/2] whose sine is x."""
    return Inverse("arcsin")(as_float(x))


@eager()
def arccos(x: TensorLike) -> Tensor:
    """Return the angle in [0, π] whose cosine is x."""
    return Inverse("arccos")(as_float(x))


@eager()
def arctan(x: TensorLike) -> Tensor:
    """Return the angle in [-π/2, π/2] whose tangent is x."""
    return of_float("arctan", x)


@eager(2)
def arctan2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the angle in [-π, π] of the point (x2, x1). At the origin its gradient is 0."""
    y, x = unify(x1, x2, at_least="float")
    y_sign, x_sign = _side(y), _side(x)
    # Measured from the nearer axis, the tangent is at most 1, and no derivative overflows.
    is_steep = abs(y) > abs(x)
    top, bottom = where(is_steep, -x, y), where(is_steep, y, x)
    has_no_ratio = (abs(y) == abs(x)) & ((x == 0) | (abs(x) == math.inf))
    tangent = where(has_no_ratio, sign(y), top) / where(has_no_ratio, x_sign, bottom)
    return y_sign * (where(is_steep, 1, 1 - x_sign) * (math.pi / 2)) + arctan(tangent)


def _side(x: Tensor) -> Tensor:
    """Return -1 or 1, by the sign that even a zero has."""
    return 1 - 2 * cast(x + 1 / x < 0, x.dtype)


@eager()
def arcsinh(x: TensorLike) -> Tensor:
    """Return the inverse of the hyperbolic sine."""
    return Inverse("arcsinh")(as_float(x))


@eager()
def arccosh(x: TensorLike) -> Tensor:
    """Return the inverse of the hyperbolic cosine that is not negative."""
    return Inverse("arccosh")(as_float(x))


@eager()
def arctanh(x: TensorLike) -> Tensor:
    """Return the inverse of the hyperbolic tangent."""
    return Inverse("arctanh")(as_float(x))


def _one_minus_square(x: Tensor) -> Tensor:
    """Keep the value's digits near ±1, and the derivative's near 0."""
    return where(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _root_of_square_plus_one(x: Tensor) -> Tensor:
    is_huge = abs(x) > _HUGE
    return where(is_huge, abs(x), sqrt(where(is_huge, 0, x) ** 2 + 1))


def _root_of_square_minus_one(x: Tensor) -> Tensor:
    return sqrt(x - 1) * sqrt(x + 1)


def _log_of_sum(x: Tensor, excess: Tensor) -> Tensor:
    """Return log(x + √(x² ± 1)), given that sum less 1. Where it may overflow, the sum is 2x."""
    is_huge = x > _HUGE
    return log1p(where(is_huge, x - 1, excess)) + cast(is_huge, x.dtype) * math.log(2)


def _arcsinh(x: Tensor) -> Tensor:
    return sign(x) * _log_of_sum(abs(x), abs(x) + x * x / (1 + sqrt(x * x + 1)))


class _Formulas(NamedTuple):
    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]
    """That of the function which this one inverts, and so the reciprocal of its own."""


_INVERSES = {
    "arcsin": _Formulas(
        lambda x: arctan(x / sqrt((1 - x) * (1 + x))), lambda x: sqrt(_one_minus_square(x))
    ),
    "arccos": _Formulas(
        lambda x: 2 * arctan(sqrt((1 - x) / (1 + x))), lambda x: -sqrt(_one_minus_square(x))
    ),
    "arcsinh": _Formulas(_arcsinh, _root_of_square_plus_one),
    "arccosh": _Formulas(
        lambda x: _log_of_sum(x, x - 1 + _root_of_square_minus_one(x)), _root_of_square_minus_one
    ),
    "arctanh": _Formulas(
        lambda x: sign(x) * 0.5 * log1p(2 * abs(x) / (1 - abs(x))), _one_minus_square
    ),
}

define("arctan", lambda g, y, x: g / (1 + x * x), onnx="Atan", cost=4)
