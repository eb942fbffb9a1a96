"""Activations as layers of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet import activations, config, ops
from pynet._typing import Shape
from pynet.ir import tracing
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.building import (
    check_not_bare_rows,
    check_softmax,
    describe_weight,
    known_axis,
    make_weight,
)
from pynet.ops.masks import ZeroAtPadding, all_of, filled, mask_of, spread, with_mask
from pynet.ops.shaping import as_axes

__all__ = ["ELU", "Activation", "LeakyReLU", "PReLU", "ReLU", "Softmax"]


class Activation(Layer):
    """Applies an activation, given by name or as a function."""

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def build(self, input_shape: Shape) -> None:
        if self.activation is activations.softmax:
            check_softmax(input_shape[-1])

    def call(self, inputs: Tensor) -> Tensor:
        return tracing.call(self.activation, inputs)


class ReLU(Layer):
    """x above the threshold, up to `max_value`; below it, `negative_slope * (x - threshold)`."""

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = max_value and config.check_range("max_value", max_value, 0)
        self.negative_slope = config.check_range("negative_slope", negative_slope, 0)
        self.threshold = config.check_range("threshold", threshold, 0)

    def call(self, inputs: Tensor) -> Tensor:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """x where it isn't negative, and `negative_slope * x` elsewhere. `alpha` is the slope too."""

    _argument_aliases = (*Layer._argument_aliases, "alpha")

    def __init__(
        self, negative_slope: float = 0.3, *, alpha: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        slope = negative_slope if alpha is None else alpha
        self.negative_slope = config.check_range("negative_slope", slope, 0)

    def call(self, inputs: Tensor) -> Tensor:
        return activations.leaky_relu(inputs, self.negative_slope)


class PReLU(Layer):
    """A leaky ReLU that learns a slope for each element, shared along `shared_axes`."""

    _fixed_once_built = ("shared_axes",)
    _casts_inputs = True

    def __init__(
        self,
        alpha_initializer: Any = "zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: int | Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        describe_weight(self, "alpha", alpha_initializer, alpha_regularizer, alpha_constraint)
        self.shared_axes = shared_axes

    def build(self, input_shape: Shape) -> None:
        rank = len(input_shape)
        shared = as_axes("PReLU", self.shared_axes or (), rank)
        shape = [1 if axis in shared else known_axis(input_shape, axis) for axis in range(1, rank)]
        self.alpha = make_weight(self, "alpha", shape)

    def call(self, inputs: Tensor) -> Tensor:
        if self.alpha.shape:
            check_not_bare_rows(inputs)
        return ops.relu(inputs) - self.alpha * ops.relu(-inputs)


class ELU(Layer):
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = alpha

    def call(self, inputs: Tensor) -> Tensor:
        return activations.elu(inputs, self.alpha)


class Softmax(Layer):
    """Turns scores into probabilities that sum to 1 along an axis, or over several.

    Padding gets no share. Nor do scores at which the call's `mask` is false, which broadcasts.
    """

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def build(self, input_shape: Shape) -> None:
        is_one_pair = len(input_shape) > 2 and tuple(input_shape[-2:]) == (1, 1)  # of attention
        if not isinstance(self.axis, Sequence) and not is_one_pair:
            check_softmax(input_shape[self.axis])

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        real, first = mask_of(inputs), min(as_axes("Softmax", self.axis, inputs.ndim))
        is_open = all_of(
            None if real is None or first >= real.ndim else spread(real, inputs),
            None if mask is None or mask is real else ops.broadcast_to(mask, ops.shape(inputs)),
        )
        if is_open is None:
            return self._softmax(inputs)
        shares = self._softmax(filled(inputs, is_open, np.finfo(self.dtype).min.item()))
        return with_mask(ZeroAtPadding()(filled(shares, is_open)), real)

    def _softmax(self, inputs: Tensor) -> Tensor:
        if isinstance(self.axis, Sequence):
            return ops.exp(inputs - ops.logsumexp(inputs, self.axis, keepdims=True))
        return activations.softmax(inputs, self.axis)
