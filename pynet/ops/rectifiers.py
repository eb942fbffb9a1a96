"""The relatives of ReLU, and other activations that are composed of elementary functions."""

import math

from pynet._typing import TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.tensor import Tensor
from pynet.ops import elementwise, functions
from pynet.ops.elementwise import apply, as_float, define

__all__ = ["elu", "gelu", "leaky_relu", "selu", "silu", "softsign"]


@eager(keras="nn")
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Return x where it isn't negative, and `negative_slope * x` elsewhere."""
    z = as_float(x)
    return z * elementwise.where(z < 0, negative_slope, 1.0)


@eager(keras="nn")
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Return x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    z = as_float(x)
    return elementwise.where(z > 0, z, alpha * functions.expm1(z))


@eager(keras="nn")
def selu(x: TensorLike) -> Tensor:
    """Return the ELU that is scaled to keep a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@eager(keras="nn")
def silu(x: TensorLike) -> Tensor:
    """Return x * sigmoid(x), also known as swish."""
    z = as_float(x)
    return functions.sigmoid(z) * z


@eager(keras="nn")
def softsign(x: TensorLike) -> Tensor:
    """Return x / (1 + |x|)."""
    z = as_float(x)
    return z / (1 + elementwise.abs(z))


@eager(keras="nn")
def gelu(x: TensorLike, approximate: bool = True) -> Tensor:
    """Return x times the normal distribution function at x. As in Keras, tanh approximates it."""
    z = as_float(x)
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2u)
        slope = 2 * math.sqrt(2 / math.pi)
        return functions.sigmoid((z * z * (slope * 0.044715) + slope) * z) * z
    return apply("gelu", z)


def _distribution(x: Tensor) -> Tensor:
    return 0.5 * (1 + functions.erf(x * math.sqrt(0.5)))


def _density(x: Tensor) -> Tensor:
    return functions.exp(x * x * -0.5) / math.sqrt(2 * math.pi)


define(
    "gelu",
    lambda g, y, x: apply("gelu_gradient", g, x),
    body=lambda x: _distribution(x) * x,
    cost=5,
)
define(
    "gelu_gradient",
    lambda g, y, upstream, x: apply("gelu_gradient", g, x),
    lambda g, y, upstream, x: g * upstream * _density(x) * (2 - x * x),
    body=lambda upstream, x: upstream * (_distribution(x) + x * _density(x)),
    cost=5,
)
