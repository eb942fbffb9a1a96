"""The relatives of ReLU, and other activations that are composed of elementary functions."""

import math

from pynet import ops
from pynet._typing import TensorLike
from pynet.graph.eager import eager
from pynet.graph.tensor import Tensor
from pynet.ops.elementwise import as_float


@eager()
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """Return x where it isn't negative, and `negative_slope * x` elsewhere."""
    z = as_float(x)
    return z * ops.where(z < 0, negative_slope, 1.0)


@eager()
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Return x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    z = as_float(x)
    return ops.where(z > 0, z, alpha * ops.expm1(z))


@eager()
def selu(x: TensorLike) -> Tensor:
    """Return the ELU that is scaled to keep a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@eager()
def silu(x: TensorLike) -> Tensor:
    """Return x * sigmoid(x), also known as swish."""
    z = as_float(x)
    return ops.sigmoid(z) * z


@eager()
def softsign(x: TensorLike) -> Tensor:
    """Return x / (1 + |x|)."""
    z = as_float(x)
    return z / (1 + ops.abs(z))


@eager()
def gelu(x: TensorLike, approximate: bool = True) -> Tensor:
    """Return x times the normal distribution function at x. As in Keras, tanh approximates it."""
    z = as_float(x)
    if approximate:
        return 0.5 * (1 + ops.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) * z
    return 0.5 * (1 + ops.erf(z * math.sqrt(0.5))) * z
