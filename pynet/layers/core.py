"""Inputs, dense layers, embeddings and arbitrary functions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from pynet import activations, config, constraints, initializers, regularizers
from pynet._typing import Shape, override
from pynet.graph import dtypes
from pynet.graph.leaves import Variable, as_shape, as_tensor, placeholder
from pynet.graph.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.calls import Call
from pynet.ops.lookup import look_up


class InputLayer(Layer):
    """Where data enters a model. `shape` leaves out the batch; None is a size that may vary."""

    _argument_aliases = (*Layer._argument_aliases, "batch_shape", "batch_size")

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        name: str | None = None,
        batch_shape: Sequence[int | None] | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        """Any batch size is accepted at run time, so `batch_size` changes nothing."""
        super().__init__(name=name)
        given = [s for s in (shape, input_shape, batch_shape and batch_shape[1:]) if s is not None]
        if len(given) != 1:
            raise ValueError("Input needs one shape, such as shape=(28, 28, 1)")
        self.shape = as_shape(given[0])
        self.dtype = dtypes.standardize(dtype)
        self.built = True
        self._first_call = Call(
            self, ([],), {}, placeholder((None, *self.shape), self.dtype, self.name)
        )


def Input(
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    dtype: Any = None,
    name: str | None = None,
    batch_shape: Sequence[int | None] | None = None,
) -> Tensor:
    """Return the tensor that stands for a model's input. `shape` leaves out the batch."""
    tensor: Tensor = InputLayer(shape, batch_size, dtype, name, batch_shape).output
    return tensor


def known_axis(input_shape: Shape, axis: int, ranks: Sequence[int] = range(2, 17)) -> int:
    """Return the size of the axis that a layer's weights depend on."""
    if not all(isinstance(size, int | None) for size in input_shape):
        raise ValueError("needs one input tensor, not several")
    if len(input_shape) not in ranks:
        amount = f"{ranks[0]}" if len(ranks) == 1 else f"at least {ranks[0]}"
        raise ValueError(f"needs an input with {amount} axes, counting the batch")
    size = input_shape[axis]
    if size is None:
        raise ValueError(f"the size of axis {axis} must be known")
    return size


def make_weight(layer: Layer, role: str, shape: Sequence[int], name: str | None = None) -> Variable:
    """Add the weight that the layer's `<role>_initializer`, regularizer and constraint describe."""
    settings = {
        kind: getattr(layer, f"{role}_{kind}")
        for kind in ("initializer", "regularizer", "constraint")
    }
    return layer.add_weight(shape, name=name or role, **settings)


def describe_weight(
    layer: Layer, role: str, initializer: Any, regularizer: Any, constraint: Any
) -> None:
    """Store the settings that `make_weight` reads, under Keras's names."""
    setattr(layer, f"{role}_initializer", initializers.get(initializer))
    setattr(layer, f"{role}_regularizer", regularizers.get(regularizer))
    setattr(layer, f"{role}_constraint", constraints.get(constraint))


class Biased(Layer):
    """A layer that ends by adding a bias along the last axis and applying an activation."""

    _casts_inputs = True

    def __init__(
        self,
        activation: Any = None,
        use_bias: bool = True,
        bias_initializer: Any = "zeros",
        bias_regularizer: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        describe_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    def _build_bias(self, units: int) -> None:
        self.bias = make_weight(self, "bias", (units,)) if self.use_bias else None

    def _add_bias(self, x: Tensor) -> Tensor:
        return x if self.bias is None else x + self.bias


class Dense(Biased):
    """activation(inputs @ kernel + bias), along the last axis."""

    _argument_aliases = (*Layer._argument_aliases, "input_dim")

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

    @override
    def build(self, input_shape: Shape) -> None:
        self.kernel = make_weight(self, "kernel", (known_axis(input_shape, -1), self.units))
        self._build_bias(self.units)

    @override
    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(self._add_bias(inputs @ self.kernel))


class Embedding(Layer):
    """Replaces each whole number in 0..input_dim - 1 by a learned vector. Any other is an error."""

    _argument_aliases = (*Layer._argument_aliases, "weights", "input_length")

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        weights: Any = None,
        input_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        if mask_zero:
            raise ValueError("Embedding: mask_zero=True is not supported, as pynet passes no masks")
        if input_length is not None:
            kwargs["input_shape"] = (input_length,)
        super().__init__(**kwargs)
        self.input_dim = config.check_count("input_dim", input_dim)
        self.output_dim = config.check_count("output_dim", output_dim)
        self.mask_zero = mask_zero
        describe_weight(
            self,
            "embeddings",
            embeddings_initializer,
            embeddings_regularizer,
            embeddings_constraint,
        )
        if weights is not None:
            self.build(None)
            self.set_weights(
                weights if isinstance(weights, list) and len(weights) == 1 else [weights]
            )

    @override
    def build(self, input_shape: Shape | None = None) -> None:
        if not self.built:
            self.embeddings = make_weight(self, "embeddings", (self.input_dim, self.output_dim))

    def _as_input(self, value: Any) -> Tensor:
        return as_tensor(value)  # a cast could round large indices

    @override
    def call(self, inputs: Tensor) -> Tensor:
        if inputs.dtype == "float32" and self.input_dim > 2**24:
            raise ValueError(
                f'float32 cannot tell {self.input_dim} indices apart: use Input(..., dtype="int64")'
            )
        return look_up(as_tensor(self.embeddings), inputs, f'layer "{self.name}"')


class Lambda(Layer):
    """Applies a function written with `pynet.ops`. Its output's shape is found by tracing it."""

    _argument_aliases = (*Layer._argument_aliases, "output_shape")

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.function = config.resolve("function", function, {})
        self.arguments = arguments or {}

    @override
    def call(self, inputs: Any, training: bool = False) -> Any:
        wanted = "training" in inspect.signature(self.function).parameters
        return self.function(inputs, **self.arguments, **({"training": training} if wanted else {}))


class Identity(Layer):
    """Returns its input."""

    @override
    def call(self, inputs: Any) -> Any:
        return inputs
