"""Activation functions. Layers take them by name, and they also run directly on arrays."""

from collections.abc import Callable
from typing import Any

from pynet import config, ops
from pynet._typing import TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.tensor import Tensor
from pynet.ops.functions import log_sigmoid, sigmoid, softplus, tanh
from pynet.ops.probability import log_softmax, softmax
from pynet.ops.rectifiers import elu, leaky_relu, selu, silu, softsign

__all__ = [
    "elu", "exponential", "gelu", "get", "hard_sigmoid", "hard_silu", "hard_swish", "leaky_relu",
    "linear", "log_sigmoid", "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid", "silu",
    "softmax", "softplus", "softsign", "swish", "tanh",
]  # fmt: skip

Activation = Callable[[Tensor], Tensor]


def linear(x: TensorLike) -> Any:
    """Return x unchanged."""
    return x


@eager(keras="activations.ReLU")
def relu(
    x: TensorLike,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> Tensor:
    """Return x above the threshold, up to `max_value`; else `negative_slope * (x - threshold)`."""
    if negative_slope == 0 and threshold == 0:
        result = ops.relu(x)
    else:
        leak = negative_slope * (x - threshold) if negative_slope else 0
        result = ops.where(x <= threshold, leak, x)
    return result if max_value is None else ops.where(result >= max_value, max_value, result)


def relu6(x: TensorLike) -> Tensor:
    """Return ReLU, capped at 6."""
    return relu(x, max_value=6.0)


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """Return x times the normal distribution function at x, or its approximation by tanh."""
    return ops.gelu(x, approximate)


@eager(keras="activations")
def mish(x: TensorLike) -> Tensor:
    """Return x * tanh(softplus(x))."""
    return ops.multiply(tanh(softplus(x)), x)


@eager(keras="nn")
def hard_sigmoid(x: TensorLike) -> Tensor:
    """Return the line from (-3, 0) to (3, 1), and constants outside it."""
    return relu6(x + 3) / 6


@eager(keras="nn")
def hard_silu(x: TensorLike) -> Tensor:
    """Return x * hard_sigmoid(x), also known as hard swish."""
    return ops.multiply(hard_sigmoid(x), x)


def exponential(x: TensorLike) -> Tensor:
    """Return exp(x)."""
    return ops.exp(x)


swish, hard_swish = silu, hard_silu
_BY_NAME = config.public(globals())


def get(identifier: str | Activation | None) -> Activation:
    """Return the activation with that name. None is `linear`, and a callable is itself."""
    found: Activation = config.resolve("activation", identifier or linear, _BY_NAME)
    return found


def name_of(activation: Activation) -> str | Activation:
    """Return the name of a built-in activation, and any other callable as it is."""
    return next((name for name, known in _BY_NAME.items() if known is activation), activation)
