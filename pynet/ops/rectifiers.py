"""The relatives of ReLU, and other activations that are composed of elementary functions."""

import math

from pynet import ops
from pynet._typing import TensorLike
from pynet.graph.eager import eager
from pynet.graph.tensor import Tensor
from pynet.ops.functions import sigmoid, tanh


@eager()
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Return x where it isn't negative, and `negative_slope * x` elsewhere."""
    return ops.multiply(x, ops.where(x < 0, negative_slope, 1.0))


@eager()
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Return x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return ops.where(x > 0, x, alpha * ops.expm1(x))


@eager()
def selu(x: TensorLike) -> Tensor:
    """Return the ELU that is scaled to keep a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@eager()
def silu(x: TensorLike) -> Tensor:
    """Return x * sigmoid(x), also known as swish."""
    return ops.multiply(sigmoid(x), x)


@eager()
def softsign(x: TensorLike) -> Tensor:
    """Return x / (1 + |x|)."""
    return ops.divide(x, 1 + ops.abs(x))


@eager()
def gelu(x: TensorLike, approximate: bool = True) -> Tensor:
    """Return x times the normal distribution function at x. As in Keras, tanh approximates it."""
    if approximate:
        return ops.multiply(0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), x)
    return ops.multiply(0.5 * (1 + ops.erf(x * math.sqrt(0.5))), x)
