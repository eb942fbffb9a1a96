"""Activations as layers of their own."""

from typing import Any

from pynet import activations, config
from pynet._typing import override
from pynet.graph.tensor import Tensor
from pynet.layers.base import Layer


class Activation(Layer):
    """Applies an activation, given by name or as a function."""

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    @override
    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs)


class ReLU(Layer):
    """x above the threshold, up to `max_value`, and `negative_slope * (x - threshold)` below it."""

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = (
            None if max_value is None else config.check_range("max_value", max_value, 0)
        )
        self.negative_slope = config.check_range("negative_slope", negative_slope, 0)
        self.threshold = config.check_range("threshold", threshold, 0)

    @override
    def call(self, inputs: Tensor) -> Tensor:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """x where it isn't negative, and `negative_slope * x` elsewhere. `alpha` is another name for it."""

    _argument_aliases = (*Layer._argument_aliases, "alpha")

    def __init__(
        self, negative_slope: float = 0.3, alpha: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        slope = negative_slope if alpha is None else alpha
        self.negative_slope = config.check_range("negative_slope", slope, 0)

    @override
    def call(self, inputs: Tensor) -> Tensor:
        return activations.leaky_relu(inputs, self.negative_slope)


class ELU(Layer):
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = alpha

    @override
    def call(self, inputs: Tensor) -> Tensor:
        return activations.elu(inputs, self.alpha)


class Softmax(Layer):
    """Turns scores into probabilities that sum to 1 along an axis."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    @override
    def call(self, inputs: Tensor) -> Tensor:
        return activations.softmax(inputs, self.axis)
