"""Layers that take a cell through the steps of a sequence."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from pynet import _restoring, _tree, ops
from pynet._typing import Nested, Shape
from pynet.config import snake_case
from pynet.config.objects import parameter_names
from pynet.graph.values import is_eager
from pynet.ir import tracing
from pynet.ir.leaves import Variable, as_tensor, assign_all, placeholder
from pynet.ir.shapes import known_size, merge_shapes
from pynet.ir.tensor import Tensor, unaliased
from pynet.layers.base import Layer
from pynet.layers.cells import (
    GRUCell,
    LSTMCell,
    SimpleRNNCell,
    StackedRNNCells,
    build_cell,
    check_cell,
    zero_state,
)
from pynet.ops.control import scan_batch, unrolled
from pynet.ops.masks import filled, mask_of, step_mask
from pynet.ops.shaping import Reshape, split_sizes

__all__ = ["GRU", "LSTM", "RNN", "SimpleRNN"]


class _StateForBatch(Reshape):
    """A stateful layer's state, for a batch that must have as many rows."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        if self.sizes[0] not in (None, rows := inputs[0].shape[0]):
            raise ValueError(
                f"a stateful layer keeps a state for each of {rows} rows, but got a batch of "
                f"{self.sizes[0]}. Pass batch_size={rows}, and a multiple of that many rows."
            )
        return super().infer(*inputs)


class RNN(Layer):
    """Takes a cell, or a stack of them, through inputs of shape (rows, steps, ...).

    A cell is a layer with a `state_size`, whose `call(inputs, states)` returns (output, states).
    A step of padding keeps the states and repeats the last output, or gives zeros with
    `zero_output_for_mask`. A `stateful` layer starts each batch from the last one's states.
    `unroll` changes nothing.
    """

    _casts_inputs = True
    _fixed_once_built = "stateful", "cell"

    def __init__(
        self,
        cell: Layer | Sequence[Layer],
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        cell = StackedRNNCells(cell, dtype=self.dtype) if isinstance(cell, Sequence) else cell
        self.cell: Any = check_cell(cell)
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful, self.unroll = go_backwards, stateful, unroll
        self.zero_output_for_mask = zero_output_for_mask
        self._states: list[Nested] | None = None
        if not self.trainable:
            self.trainable = False  # the cell too, which `build` gives its weights without a call

    @property
    def states(self) -> list[Nested] | None:
        """The variables in which a stateful layer keeps its states."""
        return _tree.copy(self._states)  # type: ignore[no-any-return]

    def build(self, input_shape: Shape) -> None:
        if not all(isinstance(size, int | None) for size in input_shape):
            raise ValueError("takes one sequence. Pass states as `initial_state=[h, c]`")
        if len(input_shape) < 3:
            raise ValueError(
                "needs an input of shape (rows, steps, features). A recurrent layer before it "
                "needs return_sequences=True. For one feature, pass x[..., None]; for one sample, "
                "x[None]."
            )
        build_cell(self.cell, (None, *input_shape[2:]))
        if not self.stateful or self._states is not None:
            return
        if (rows := input_shape[0]) is None:
            raise ValueError("is stateful, so it needs Input(shape, batch_size=...)")
        with tracing.Trace():
            starts = self._initial_state(placeholder(input_shape, self.dtype), int(rows))
            starts = _tree.map_leaves(self._as_input, starts)
        self._states = _tree.map_leaves(self._kept, starts)

    def _kept(self, start: Tensor) -> Variable:
        if None in start.shape:
            raise ValueError(f"is stateful, so its states need a known shape, not {start.shape}")
        _restoring.claim(known_size(start.shape), f'a state of "{self.name}"')
        return self.add_state(start.eval(), f"state_{len(self._state)}")

    def get_initial_state(self, batch_size: Any) -> list[Nested]:
        """Return the states that a sequence starts from, unless it is given others."""
        return zero_state(self.cell, batch_size)

    def _initial_state(self, sequences: Tensor, rows: Any) -> Nested:
        return tracing.call_method(self, "get_initial_state", rows)

    def reset_state(self) -> None:
        """Set a stateful layer's states to zero."""
        states: list[Variable] = _tree.flatten(self._states or [])
        assign_all({x: ops.zeros(x.array.shape, x.dtype) for x in states})

    reset_states = reset_state

    def call(
        self,
        sequences: Tensor,
        initial_state: Nested = None,
        mask: Tensor | None = None,
        training: bool = False,
    ) -> Any:
        if sequences.ndim < 3 or sequences.shape[1] == 0:
            raise ValueError("needs an input of shape (rows, steps, features), with a step or more")
        if mask is not None and mask.ndim < 2 and mask is not mask_of(sequences):
            raise ValueError(f"needs a mask of shape (rows, steps), not {mask.shape}")
        starts, mask = self._starts(sequences, initial_state), step_mask(mask, sequences)
        # A trial step tells what the output is. The program leaves it out.
        output, states = self._step(starts, sequences[:, 0])
        is_zero = initial_state is None and not self.stateful and self.cell._is_built_in
        is_state = isinstance(output, Tensor) and unaliased(output) is unaliased(_first(states))
        needs_last = not self.return_sequences or (
            mask is not None and not self.zero_output_for_mask
        )
        last = None
        if needs_last and not (is_state and (mask is None or is_zero)):
            last = _tree.map_leaves(ops.zeros_like, output)
        loop: Any = scan_batch
        if is_eager() and not all(layer._is_built_in for layer in self.cell.walk()):
            loop = functools.partial(unrolled, length=sequences.numpy().shape[1], axis=1)
        (states, last), outputs = loop(
            self._masked_step, (starts, last), (sequences, mask), reverse=self.go_backwards
        )
        for variable, state in zip(
            _tree.flatten(self._states or []), _tree.flatten(states), strict=False
        ):
            variable.assign(state)
        if not self.return_sequences:
            outputs = _first(states) if last is None else last
        elif self.go_backwards:
            outputs = _tree.map_leaves(lambda y: ops.flip(y, 1), outputs)
        return (outputs, *states) if self.return_state else outputs

    def _starts(self, sequences: Tensor, given: Nested) -> Nested:
        rows = ops.shape(sequences)[0]
        if self._states is not None:
            if given is not None:
                raise ValueError(
                    "is stateful, so it goes on from its own states and takes no initial_state. "
                    "To set them, assign to the variables in its `states`."
                )
            return _tree.map_leaves(functools.partial(_for_batch, rows), self._states)
        starts = _tree.map_leaves(self._as_input, self._initial_state(sequences, rows))
        if given is None:
            return starts
        states = [self._as_input(x) for x in _tree.flatten(_tree.ordered_like(starts, given))]
        wanted, shapes = ([x.shape for x in _tree.flatten(y)] for y in (starts, states))
        if len(shapes) != len(wanted) or None in map(merge_shapes, shapes, wanted):
            raise ValueError(f"needs an initial_state of shapes {wanted}, but got {shapes}")
        return _tree.unflatten(starts, states)

    def _step(self, states: list[Nested], inputs: Tensor) -> tuple[Nested, list[Nested]]:
        result = self.cell(inputs, _tree.copy(states))
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise ValueError(f"its cell must return (output, states), but returns {result!r}")
        if len(new := _tree.flatten(_tree.ordered_like(states, result[1]))) != len(
            _tree.flatten(states)
        ):
            raise ValueError(f"its cell gets the states {states}, but returns {result[1]}")
        return result[0], _tree.unflatten(states, new)

    def _masked_step(self, carry: Nested, step: tuple[Tensor, Tensor | None]) -> tuple[Any, Any]:
        (states, last), (inputs, is_real) = carry, step
        output, new = self._step(states, inputs)

        def if_real(new: Nested, old: Nested) -> Nested:
            before = iter(_tree.flatten(old))
            return _tree.map_leaves(lambda x: filled(x, is_real, next(before, 0)), new)

        states = if_real(new, states)
        held = _first(states) if last is None else if_real(output, last)
        if is_real is not None:
            output = if_real(output, []) if self.zero_output_for_mask else held
        return (states, None if last is None else held), output

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        mask = step_mask(previous_mask, inputs) if self.return_sequences else None
        return ops.flip(mask, 1) if mask is not None and self.go_backwards else mask


def _first(states: Nested) -> Any:
    return _tree.flatten(states)[0]


def _for_batch(rows: Any, state: Variable) -> Tensor:
    sizes, unknown = split_sizes("RNN", (rows, *state.array.shape[1:]))
    return _StateForBatch(sizes)(as_tensor(state), *unknown)


class WithOwnCell(RNN):
    """A recurrent layer that makes its cell, and has that cell's settings as its own."""

    _cell_type: ClassVar[Any]
    _argument_aliases = (*Layer._argument_aliases, "cell", "implementation", "use_cudnn")

    def __init__(self, *args: Any, use_cudnn: Any = "auto", **kwargs: Any) -> None:
        """The arguments are those of the cell and of `RNN`. `use_cudnn` changes nothing."""
        settings = {name: kwargs.pop(name) for name in self._cell_settings() & kwargs.keys()}
        name = snake_case(self._cell_type.__name__)
        cell = self._cell_type(*args, **settings, dtype=kwargs.get("dtype"), name=name)
        super().__init__(cell, **kwargs)

    @classmethod
    def _takers(cls) -> list[type]:
        takers = super()._takers()
        rest = takers.index(RNN)
        return (
            takers[:rest] + [x for x in cls._cell_type._takers() if x not in takers] + takers[rest:]
        )

    @classmethod
    @functools.cache
    def _cell_settings(cls) -> set[str]:
        return set(parameter_names(cls._cell_type)).difference(parameter_names(Layer))

    def __getattr__(self, name: str) -> Any:
        if name not in self._cell_settings():
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.cell, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._cell_settings():
            return setattr(self.cell, name, value)
        return super().__setattr__(name, value)


class SimpleRNN(WithOwnCell):
    """A `SimpleRNNCell` in an `RNN`, with the arguments of both."""

    _cell_type = SimpleRNNCell


class GRU(WithOwnCell):
    """A `GRUCell` in an `RNN`, with the arguments of both."""

    _cell_type = GRUCell


class LSTM(WithOwnCell):
    """An `LSTMCell` in an `RNN`, with the arguments of both.

    >>> pynet.layers.LSTM(8, return_sequences=True)(np.ones((32, 10, 3))).shape
    (32, 10, 8)
    """

    _cell_type = LSTMCell
