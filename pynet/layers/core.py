"""Inputs, dense layers, embeddings and arbitrary functions."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from pynet import config, ops, regularizers
from pynet._typing import Shape
from pynet.ir import dtypes, tracing
from pynet.ir.leaves import as_tensor, placeholder
from pynet.ir.shapes import DeclaredRows, as_shape
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.building import (
    Biased,
    check_not_bare_rows,
    describe_weight,
    known_axis,
    make_weight,
)
from pynet.layers.calls import LayerCall
from pynet.ops.lookup import look_up
from pynet.ops.masks import filled, with_mask

__all__ = [
    "ActivityRegularization", "Dense", "Embedding", "Identity", "Input", "InputLayer", "Lambda",
    "Masking",
]  # fmt: skip

_NO_LOW_RANK = {"lora_rank": None, "lora_alpha": None, "quantization_config": None}


class InputLayer(Layer):
    """Where data enters a model. `shape` leaves out the batch; None is a size that may vary."""

    _argument_aliases = (*Layer._argument_aliases, "batch_shape", "batch_size")
    _caches = ()  # its call holds its tensor, and leads to no other layer
    _unsupported: ClassVar[Mapping[str, Any]] = dict.fromkeys(
        ["sparse", "ragged", "optional", "tensor", "input_tensor"]
    )

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        *,
        batch_shape: Sequence[int | None] | None = None,
        input_shape: Sequence[int | None] | None = None,
        **kwargs: Any,
    ) -> None:
        """`batch_size` shows in the shapes of tensors, but a model takes any number of rows."""
        super().__init__(**kwargs)
        given = [s for s in (shape, input_shape, batch_shape and batch_shape[1:]) if s is not None]
        if len(given) != 1:
            raise ValueError("Input needs one shape, such as shape=(28, 28, 1)")
        self.shape = as_shape(given[0])
        self.dtype = dtypes.standardize(dtype)
        self.built = True
        rows = batch_shape[0] if batch_shape else batch_size
        rows = None if rows is None else DeclaredRows(config.check_count("batch_size", rows))
        tensor = placeholder((rows, *self.shape), self.dtype, self.name)
        self._first_call = LayerCall(self, ([],), {}, tensor)


def Input(
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    dtype: Any = None,
    *,
    name: str | None = None,
    **kwargs: Any,
) -> Tensor:
    """Return the tensor that stands for a model's input. `shape` leaves out the batch."""
    tensor: Tensor = InputLayer(shape, batch_size, dtype, name=name, **kwargs).output
    return tensor


class Dense(Biased):
    """activation(inputs @ kernel + bias), along the last axis.

    >>> layer = pynet.layers.Dense(8, activation="relu")
    >>> layer(np.ones((32, 4))).shape, layer.kernel.shape
    ((32, 8), (4, 8))
    """

    _argument_aliases = (*Layer._argument_aliases, "input_dim")
    _unsupported: ClassVar[Mapping[str, Any]] = {**Layer._unsupported, **_NO_LOW_RANK}

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        *,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        input_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        if input_dim is not None:
            kwargs["input_shape"] = (input_dim,)
        super().__init__(activation, use_bias, **kwargs)
        self.units = config.check_count("units", units)
        describe_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)

    def build(self, input_shape: Shape) -> None:
        self.kernel = make_weight(self, "kernel", (known_axis(input_shape, -1), self.units))
        self._build_bias(self.units)

    def call(self, inputs: Tensor) -> Tensor:
        check_not_bare_rows(inputs)
        if inputs.shape[-1:] not in ((None,), self.kernel.shape[:1]):
            raise ValueError(f"was built for {self.kernel.shape[0]} features")
        return tracing.call(self.activation, self._add_bias(inputs @ self.kernel, inputs))


class Embedding(Layer):
    """Replaces each whole number in 0..input_dim - 1 by a learned vector. Any other is an error.

    With `mask_zero`, the number 0 is padding, which later layers, losses and metrics leave out.

    >>> pynet.layers.Embedding(input_dim=1000, output_dim=16)(np.array([[4, 999, 0]])).shape
    (1, 3, 16)
    """

    _argument_aliases = (*Layer._argument_aliases, "weights", "input_length")
    _fixed_once_built = "input_dim", "output_dim"
    _unsupported: ClassVar[Mapping[str, Any]] = {**Layer._unsupported, **_NO_LOW_RANK}

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        weights: Any = None,
        *,
        input_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        if input_length is not None:
            kwargs["input_shape"] = (input_length,)
        super().__init__(**kwargs)
        self.input_dim = config.check_count("input_dim", input_dim)
        self.output_dim = config.check_count("output_dim", output_dim)
        self.mask_zero = mask_zero
        settings = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        describe_weight(self, "embeddings", *settings)
        if weights is not None:
            self.build(None)
            listed = isinstance(weights, list) and len(weights) == 1
            self.set_weights(weights if listed else [weights])

    def build(self, input_shape: Shape | None = None) -> None:
        if not self.built:
            self.embeddings = make_weight(self, "embeddings", (self.input_dim, self.output_dim))

    def _as_input(self, value: Any) -> Tensor:
        return as_tensor(value)  # a cast could round large indices

    def call(self, inputs: Tensor) -> Tensor:
        if inputs.dtype == "float32" and self.input_dim > 2**24:
            advice = 'use Input(..., dtype="int64")'
            raise ValueError(f"float32 cannot tell {self.input_dim} indices apart: {advice}")
        return look_up(as_tensor(self.embeddings), inputs, f'layer "{self.name}"')

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        return ops.not_equal(inputs, 0) if self.mask_zero else previous_mask


class Masking(Layer):
    """Marks the steps in which every feature equals `mask_value` as padding, and zeroes them."""

    _casts_inputs = True

    def __init__(self, mask_value: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mask_value = mask_value

    def call(self, inputs: Tensor) -> Tensor:
        return filled(inputs, self.compute_mask(inputs))

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        if math.isnan(self.mask_value):
            return ~ops.all(ops.isnan(inputs), -1)
        return ops.any(ops.not_equal(inputs, self.mask_value), -1)


class Lambda(Layer):
    """Applies a function written with `pynet.ops`. Its output's shape is found by tracing it.

    The function gets `training` and `mask` if it has such arguments. The layer's own `mask` is a
    function of (inputs, mask) that returns the output's.
    """

    _argument_aliases = (*Layer._argument_aliases, "output_shape")

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        *,
        mask: Callable[..., Any] | None = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.function = config.resolve("function", function, {})
        self.arguments, self.mask = arguments or {}, mask

    @property
    def _wants_mask(self) -> bool:
        return self.mask is not None or "mask" in inspect.signature(self.function).parameters

    def call(self, inputs: Any, training: bool = False, **masks: Any) -> Any:
        given, taken = {"training": training, **masks}, inspect.signature(self.function).parameters
        wanted = {name: value for name, value in given.items() if name in taken}
        outputs = tracing.call_again(self._apply, inputs, **wanted)
        if self.mask is None:
            return outputs
        return with_mask(outputs, tracing.call(self.mask, inputs, masks.get("mask")))

    def _apply(self, inputs: Any, **mode: Any) -> Any:
        return self.function(inputs, **self.arguments | mode)


class Identity(Layer):
    """Returns its input."""

    def call(self, inputs: Any) -> Any:
        return inputs


class ActivityRegularization(Identity):
    """Returns its input, and adds an L1 and an L2 penalty on it to the loss."""

    _argument_aliases = (*Layer._argument_aliases, "activity_regularizer")
    _fixed = "l1", "l2"

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(activity_regularizer=regularizers.L1L2(l1, l2), **kwargs)
        self.l1, self.l2 = l1, l2
