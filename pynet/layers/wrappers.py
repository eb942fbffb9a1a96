"""Layers that apply another in both directions, or to each step."""

import operator
from collections.abc import Callable
from typing import Any, cast

from pynet import _tree, config, ops
from pynet._typing import Nested, Shape
from pynet.config.objects import unshared
from pynet.ir import tracing
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.cells import as_list
from pynet.layers.recurrent import RNN
from pynet.ops.looping import merge_time, split_time
from pynet.ops.masks import mask_of, step_mask, with_mask
from pynet.ops.ranges import in_range, range_of

__all__ = ["Bidirectional", "TimeDistributed"]

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: ops.concatenate([a, b], -1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda a, b: (a + b) / 2,
}


def _copy(layer: RNN, prefix: str, **settings: Any) -> RNN:
    name = f"{prefix}_{layer.name.removeprefix('forward_').removeprefix('backward_')}"
    with unshared():
        return type(layer).from_config(layer.get_config() | {"name": name} | settings)


class Bidirectional(Layer):
    """Runs a copy of a recurrent layer in each direction, and merges their outputs.

    `merge_mode` is "concat", "sum", "mul", "ave", or None for both outputs. An `initial_state` and
    the returned states are the forward layer's, then the backward one's.
    """

    _argument_aliases = (*Layer._argument_aliases, "weights")

    def __init__(
        self,
        layer: RNN,
        merge_mode: str | None = "concat",
        weights: None = None,
        backward_layer: RNN | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(layer, RNN) or not isinstance(backward_layer, RNN | None):
            raise ValueError(
                f"Bidirectional needs a recurrent layer, such as an LSTM, not {layer!r}"
            )
        config.check_off("Bidirectional", "weights", weights, advice="Use set_weights.")
        super().__init__(**{"dtype": layer.dtype} | kwargs)
        self.merge_mode = config.check_choice("merge_mode", merge_mode, *_MERGES, None)
        self.forward_layer = _copy(layer, "forward")
        self.backward_layer = backward_layer or _copy(layer, "backward", go_backwards=True)
        if self.forward_layer.go_backwards or not self.backward_layer.go_backwards:
            raise ValueError("Bidirectional: only the backward layer must have go_backwards=True")
        for name in "stateful", "return_sequences", "return_state":
            if getattr(layer, name) != getattr(self.backward_layer, name):
                raise ValueError(f"Bidirectional: the two layers must agree in `{name}`")
        for one in self.forward_layer, self.backward_layer:
            one.zero_output_for_mask = layer.return_sequences

    def __getattr__(self, name: str) -> Any:
        if name not in ("layer", "stateful", "return_sequences", "return_state"):
            raise AttributeError(f"'Bidirectional' object has no attribute {name!r}")
        return self.forward_layer if name == "layer" else getattr(self.forward_layer, name)

    @property
    def states(self) -> list[Nested] | None:
        """The variables in which stateful layers keep their states."""
        forward, backward = self.forward_layer.states, self.backward_layer.states
        return forward + backward if forward and backward else None

    def reset_state(self) -> None:
        """Set the states of stateful layers to zero."""
        self.forward_layer.reset_state()
        self.backward_layer.reset_state()

    reset_states = reset_state

    def build(self, input_shape: Shape) -> None:
        for layer in self.forward_layer, self.backward_layer:
            if not layer.built:
                layer.build(input_shape)

    def call(
        self, sequences: Tensor, initial_state: Nested = None, mask: Tensor | None = None
    ) -> Any:
        mask = step_mask(mask, sequences)
        half = len(given := as_list(initial_state)) // 2
        starts = (None, None) if initial_state is None else (given[:half], given[half:])
        forward = self.forward_layer(sequences, initial_state=starts[0], mask=mask)
        backward = self.backward_layer(sequences, initial_state=starts[1], mask=mask)
        states = [*forward[1:], *backward[1:]] if self.return_state else []
        first, second = (forward[0], backward[0]) if self.return_state else (forward, backward)
        second = with_mask(ops.flip(second, 1), mask_of(first)) if self.return_sequences else second
        outputs = [_MERGES[self.merge_mode](first, second)] if self.merge_mode else [first, second]
        return (*outputs, *states) if states or not self.merge_mode else outputs[0]


class TimeDistributed(Layer):
    """Applies a layer to each step of inputs of shape (rows, steps, ...), as if it were a row."""

    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        if not isinstance(layer, Layer):
            raise ValueError(f"TimeDistributed needs a layer, not {layer!r}")
        super().__init__(**{"dtype": layer.dtype} | kwargs)
        self.layer = layer

    def _as_input(self, value: Any) -> Tensor:
        return self.layer._as_input(value)

    def call(self, inputs: Nested, mask: Nested = None) -> Nested:
        first, masks = _tree.flatten(inputs)[0], _tree.flatten(mask)
        if any(x.ndim < 3 for x in _tree.flatten(inputs)):
            raise ValueError("needs an input with at least 3 axes: rows, steps and features")
        # The inner layer gets a mask for each step, or for the steps of its own within those.
        inner = (y if y is not None and y.ndim == 3 else step_mask(y, first) for y in masks)
        own = (None if y is None else merge_time(y) for y in inner)
        rows = _tree.map_leaves(lambda x: with_mask(merge_time(x), next(own, None)), inputs)
        trace = cast(tracing.Trace, tracing.current())
        calls, losses = len(trace.layer_calls), len(trace.latest_losses)
        outputs = self.layer(rows)
        trace.latest_losses[losses:] = [  # a penalty was divided by all the steps, not by the rows
            x if x.value in set(trace.losses) else x._replace(value=x.value * ops.shape(first)[1])
            for x in trace.latest_losses[losses:]
        ]
        steps = step_mask(masks[0], first)
        made = (mask_of(y) for *_, ys in trace.layer_calls[calls:] for y in _tree.flatten(ys))
        if steps is None and (mask := next((y for y in made if y is not None), None)) is not None:
            steps = step_mask(
                split_time(mask, first), first
            )  # a word whose letters are all padding

        def with_steps(y: Tensor) -> Tensor:
            mask = steps if (inner := mask_of(y)) is None else split_time(inner, first)
            return with_mask(in_range(split_time(y, first), range_of(y)), mask)

        return _tree.map_leaves(with_steps, outputs)
