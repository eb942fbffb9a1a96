"""One step of a recurrent layer each. They are written as a user's cell would be."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from pynet import _tree, activations, config, ops, random
from pynet._typing import Nested, Shape
from pynet.ir import tracing
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.building import describe_weight, known_axis, make_weight
from pynet.layers.stochastic import Stochastic
from pynet.ops.looping import Steady

__all__ = ["GRUCell", "LSTMCell", "SimpleRNNCell", "StackedRNNCells"]

States = Sequence[Tensor]
Sizes = tuple[int, ...]


def check_cell(cell: Any) -> Layer:
    """Return a cell, or raise an error that says what it lacks."""
    if not isinstance(cell, Layer) or getattr(cell, "state_size", None) is None:
        raise ValueError(
            "a cell must be a Layer with a `state_size`, whose call(inputs, states) returns "
            f"(output, states), but got {cell!r}"
        )
    return cell


def build_cell(cell: Layer, input_shape: Shape) -> None:
    """Build a cell that makes its own weights. Layers inside one wait for its first call."""
    if not cell.built:
        cell.build(input_shape)
        cell.built = True


def zero_state(cell: Any, rows: Any) -> list[Nested]:
    """Return the states that a cell starts from."""
    if hasattr(cell, "get_initial_state"):
        return as_list(tracing.call(cell.get_initial_state, batch_size=rows))
    return [ops.zeros((rows, *as_list(size)), cell.dtype) for size in as_list(cell.state_size)]


def as_list(states: Nested) -> list[Nested]:
    """Return a list or tuple as a list, and anything else in one."""
    return list(states) if isinstance(states, list | tuple) else [states]


class Cell(Stochastic):
    """What the built-in cells share: a kernel for the inputs, one for the state, and dropout."""

    _gates: ClassVar[int] = 1
    _fixed_once_built: ClassVar[tuple[str, ...]] = "units", "use_bias", "reset_after"

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        *,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = self.output_size = config.check_count("units", units)
        self.state_size: Any = self.units
        self.activation, self.use_bias = activations.get(activation), use_bias
        describe_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        settings = recurrent_initializer, recurrent_regularizer, recurrent_constraint
        describe_weight(self, "recurrent", *settings)
        describe_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)
        self.dropout = config.check_range("dropout", dropout, 0, 1, below=True)
        self.recurrent_dropout = config.check_range(
            "recurrent_dropout", recurrent_dropout, 0, 1, below=True
        )

    def build(self, input_shape: Shape) -> None:
        self._make_weights((known_axis(input_shape, -1, [2]),), (self.units,), ())

    def _make_weights(self, kernel: Sizes, recurrent: Sizes, bias: Sizes) -> None:
        """Make the weights, given their shapes but for the last axis."""
        width = self._gates * self.units
        self.kernel = make_weight(self, "kernel", (*kernel, width))
        self.recurrent_kernel = make_weight(
            self, "recurrent", (*recurrent, width), "recurrent_kernel"
        )
        self.bias = make_weight(self, "bias", (*bias, width)) if self.use_bias else None

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        """Return zeros for each state."""
        return [ops.zeros((batch_size, size), self.dtype) for size in as_list(self.state_size)]

    def _dropped(self, x: Tensor, rate: float, training: bool) -> Tensor:
        """Apply dropout, to the same features in each step of a sequence."""
        if not (training and rate):
            return x
        return x * Steady()(random.dropout(ops.ones_like(x), rate, seed=self._generator))

    def _projected(self, inputs: Tensor, bias: Tensor | None, training: bool) -> Tensor:
        if inputs.shape[-1:] not in ((None,), self.kernel.shape[:1]):
            raise ValueError(f"was built for {self.kernel.shape[0]} features")
        product = self._dropped(inputs, self.dropout, training) @ self.kernel
        return product if bias is None else product + bias

    def _activated(self, x: Tensor) -> Tensor:
        return tracing.call(self.activation, x)


class SimpleRNNCell(Cell):
    """h = activation(inputs @ kernel + bias + h @ recurrent_kernel)"""

    def call(self, inputs: Tensor, states: States | Tensor, training: bool = False) -> Any:  # type: ignore[override]
        previous = self._dropped(as_list(states)[0], self.recurrent_dropout, training)
        total = self._projected(inputs, self.bias, training) + previous @ self.recurrent_kernel
        h = self._activated(total)
        return h, h if isinstance(states, Tensor) else [h]


class Gated(Cell):
    """A cell with gates. Their columns lie side by side in each weight."""

    _argument_aliases = (*Layer._argument_aliases, "implementation")

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        *args: Any,
        implementation: int = 2,
        **kwargs: Any,
    ) -> None:
        """Both of Keras's `implementation`s are the same here."""
        super().__init__(units, activation, *args, **kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)

    def _gate(self, x: Tensor) -> Tensor:
        return tracing.call(self.recurrent_activation, x)


class GRUCell(Gated):
    """A gated recurrent unit, with the gates in the order update, reset, candidate.

    With `reset_after`, the reset gate scales the state's product, which has a bias of its own.
    """

    _gates = 3

    def __init__(self, units: int, *args: Any, reset_after: bool = True, **kwargs: Any) -> None:
        super().__init__(units, *args, **kwargs)
        self.reset_after = reset_after

    def build(self, input_shape: Shape) -> None:
        features = known_axis(input_shape, -1, [2])
        self._make_weights((features,), (self.units,), (2,) if self.reset_after else ())

    def call(self, inputs: Tensor, states: States | Tensor, training: bool = False) -> Any:  # type: ignore[override]
        h, kernel, end = as_list(states)[0], self.recurrent_kernel, 2 * self.units
        bias: Tensor | None = self.bias
        bias, recurrent_bias = bias if self.reset_after and bias is not None else (bias, None)
        x_z, x_r, x_h = ops.split(self._projected(inputs, bias, training), 3, -1)
        previous = self._dropped(h, self.recurrent_dropout, training)
        product = previous @ (kernel if self.reset_after else kernel[:, :end])
        product = product if recurrent_bias is None else product + recurrent_bias
        z = self._gate(x_z + product[:, : self.units])
        r = self._gate(x_r + product[:, self.units : end])
        recalled = r * product[:, end:] if self.reset_after else (r * previous) @ kernel[:, end:]
        candidate = self._activated(x_h + recalled)
        h = z * (h - candidate) + candidate
        return h, h if isinstance(states, Tensor) else [h]


class LSTMCell(Gated):
    """A long short-term memory, with the gates in the order input, forget, candidate, output.

    Its states are [h, c]. With `unit_forget_bias`, the forget gate's bias starts at 1.
    """

    _gates = 4

    def __init__(
        self, units: int, *args: Any, unit_forget_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(units, *args, **kwargs)
        self.unit_forget_bias, self.state_size = unit_forget_bias, [units, units]

    def _make_weights(self, kernel: Sizes, recurrent: Sizes, bias: Sizes) -> None:
        super()._make_weights(kernel, recurrent, bias)
        if self.bias is not None and self.unit_forget_bias:
            self.bias.assign(
                np.where(np.arange(4 * self.units) // self.units == 1, 1, self.bias.array)
            )

    def call(self, inputs: Tensor, states: States, training: bool = False) -> Any:  # type: ignore[override]
        h, c = states
        previous = self._dropped(h, self.recurrent_dropout, training)
        return self._updated(
            self._projected(inputs, self.bias, training) + previous @ self.recurrent_kernel, c
        )

    def _updated(self, gates: Tensor, c: Tensor, axis: int = -1) -> tuple[Tensor, States]:
        i, f, candidate, o = ops.split(gates, 4, axis)
        c = self._gate(f) * c + self._gate(i) * self._activated(candidate)
        h = self._gate(o) * self._activated(c)
        return h, [h, c]


class StackedRNNCells(Layer):
    """Cells that act as one, each on the output of the one before. It has the states of each."""

    def __init__(self, cells: Sequence[Layer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cells: list[Any] = list(map(check_cell, cells))

    @property
    def state_size(self) -> list[Any]:
        """That of each cell."""
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> Any:
        """That of the last cell."""
        return _output_size(self.cells[-1])

    def build(self, input_shape: Shape) -> None:
        for cell in self.cells:
            build_cell(cell, input_shape)
            input_shape = None, *as_list(_output_size(cell))

    def get_initial_state(self, batch_size: Any = None) -> list[Nested]:
        """Return the states that each cell starts from."""
        return [zero_state(cell, batch_size) for cell in self.cells]

    def call(self, inputs: Tensor, states: Sequence[Nested]) -> Any:
        updated = []
        for cell, own in zip(self.cells, states, strict=True):
            inputs, new = cell(inputs, as_list(own))
            updated.append(_tree.unflatten(own, _tree.flatten(_tree.ordered_like(own, new))))
        return inputs, updated


def _output_size(cell: Any) -> Any:
    return getattr(cell, "output_size", None) or as_list(cell.state_size)[0]
