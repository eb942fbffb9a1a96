"""LSTMs over sequences of signals, images or volumes, with convolutions in place of products."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pynet import config, ops
from pynet._typing import Nested, Shape
from pynet.ir.leaves import placeholder
from pynet.ir.tensor import Tensor
from pynet.layers.building import known_axis
from pynet.layers.cells import LSTMCell, States
from pynet.layers.recurrent import WithOwnCell
from pynet.ops.window import check_data_format, check_padding, positive_tuple

__all__ = ["ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"]


class ConvLSTMCell(LSTMCell):
    """One step of a ConvLSTM. Strides, padding and dilation apply to the inputs, not the state."""

    _argument_aliases = (*LSTMCell._argument_aliases, "units")
    _fixed_once_built = "filters", "kernel_size", "data_format", "use_bias"

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: int | Sequence[int] = 1,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        rank: int,
        **kwargs: Any,
    ) -> None:
        filters = config.check_count("filters", filters)
        super().__init__(filters, activation, recurrent_activation, use_bias, **kwargs)
        self.filters, self.rank = filters, rank
        self.kernel_size = positive_tuple("kernel_size", kernel_size, rank)
        self.strides = positive_tuple("strides", strides, rank)
        self.dilation_rate = positive_tuple("dilation_rate", dilation_rate, rank)
        self.padding = check_padding(padding, ("valid", "same"))
        self.data_format = check_data_format(data_format)

    @property
    def _channel_axis(self) -> int:
        return 1 if self.data_format == "channels_first" else -1

    def build(self, input_shape: Shape) -> None:
        channels = known_axis(input_shape, self._channel_axis)
        self._make_weights((*self.kernel_size, channels), (*self.kernel_size, self.filters), ())

    def _convolved(self, x: Tensor) -> Tensor:
        if x.shape[self._channel_axis] != (channels := self.kernel.shape[-2]):
            raise ValueError(f"was built for {channels} channels")
        return ops.conv(
            x, self.kernel, self.strides, self.padding, self.data_format, self.dilation_rate
        )

    def call(self, inputs: Tensor, states: States, training: bool = False) -> Any:  # type: ignore[override]
        h, c = states
        previous = self._dropped(h, self.recurrent_dropout, training)
        gates = self._convolved(self._dropped(inputs, self.dropout, training))
        if self.bias is not None:
            gates += ops.reshape(self.bias, (-1, *[1] * self.rank * (self._channel_axis == 1)))
        gates += ops.conv(previous, self.recurrent_kernel, 1, "same", self.data_format)
        return self._updated(gates, c, self._channel_axis)


class _ConvLSTM(WithOwnCell):
    rank: ClassVar[int]
    _cell_type = ConvLSTMCell
    _argument_aliases = (*WithOwnCell._argument_aliases, "rank", "units")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, rank=self.rank, **kwargs)

    def build(self, input_shape: Shape) -> None:
        known_axis(input_shape, 2 if self.cell._channel_axis == 1 else -1, [self.rank + 3])
        super().build(input_shape)

    def get_initial_state(self, batch_size: Any) -> list[Nested]:
        """Return zeros for each state, for inputs of the shape that it was built for."""
        (shape,) = self._build_arguments or [()]
        if not shape or None in shape[2:]:
            raise ValueError(f'layer "{self.name}" has not been built for steps of a known size')
        return self._initial_state(placeholder(shape, self.dtype), batch_size)

    def _initial_state(self, sequences: Tensor, rows: Any) -> list[Nested]:
        sizes = [rows, *ops.shape(self.cell._convolved(sequences[:, 0]))[1:]]
        sizes[self.cell._channel_axis] = self.filters
        return [ops.zeros(sizes, self.dtype) for _ in "hc"]


class ConvLSTM1D(_ConvLSTM):
    """A convolutional LSTM over inputs of shape (rows, steps, length, channels)."""

    rank = 1


class ConvLSTM2D(_ConvLSTM):
    """A convolutional LSTM over inputs of shape (rows, steps, height, width, channels).

    It takes `filters`, `kernel_size`, `strides`, `padding`, `data_format` and `dilation_rate` as
    `Conv2D` does, and the arguments of `LSTM` but for `units`.

    >>> pynet.layers.ConvLSTM2D(4, 3, padding="same")(np.ones((2, 5, 8, 8, 1))).shape
    (2, 8, 8, 4)
    """

    rank = 2


class ConvLSTM3D(_ConvLSTM):
    """A convolutional LSTM over inputs of shape (rows, steps, depth, height, width, channels)."""

    rank = 3
