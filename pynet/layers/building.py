"""What the built-in layers share when they check an input's shape and make their weights."""

from collections.abc import Sequence
from typing import Any

from pynet import activations, constraints, initializers, regularizers
from pynet._typing import Shape
from pynet.ir.leaves import Variable
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.ops.ranges import in_range, range_of

_ADD_AN_AXIS = "For one sample, pass x[None]; for one feature, x[:, None]."


def check_one_input(input_shape: Shape) -> None:
    """Refuse the shapes of several tensors."""
    if not all(isinstance(size, int | None) for size in input_shape):
        raise ValueError("needs one input tensor, not several")


def known_axis(input_shape: Shape, axis: int, ranks: Sequence[int] = range(2, 17)) -> int:
    """Return the size of the axis that a layer's weights depend on."""
    check_one_input(input_shape)
    if len(input_shape) not in ranks:
        amount = f"{ranks[0]}" if len(ranks) == 1 else f"at least {ranks[0]}"
        advice = f". {_ADD_AN_AXIS}" if len(input_shape) == 1 else ""
        raise ValueError(f"needs an input with {amount} axes, counting the batch{advice}")
    size = input_shape[axis]
    if size is None:
        raise ValueError(f"the size of axis {axis} must be known")
    return size


def check_not_bare_rows(x: Tensor) -> None:
    """Refuse a batch of single numbers, whose rows a built layer would take for its features."""
    if x.ndim == 1 and x.has_rows:
        raise ValueError(f"needs an axis for the batch and one for the features. {_ADD_AN_AXIS}")


def make_weight(
    layer: Layer, role: str, shape: Sequence[int], name: str | None = None, **instead: Any
) -> Variable:
    """Add the weight that `describe_weight` has stored the settings of, but for those given."""
    if layer.built:
        raise ValueError(f'layer "{layer.name}" is already built')
    kinds = "initializer", "regularizer", "constraint"
    settings = {kind: getattr(layer, f"{role}_{kind}") for kind in kinds}
    weight = layer.add_weight(shape, name=name or role, **settings | instead)
    layer._roles = {**layer._roles, role: weight}
    return weight


def describe_weight(
    layer: Layer, role: str, initializer: Any, regularizer: Any, constraint: Any
) -> None:
    """Store the settings that `make_weight` reads, under Keras's names."""
    setattr(layer, f"{role}_initializer", initializers.get(initializer))
    setattr(layer, f"{role}_regularizer", regularizers.get(regularizer))
    setattr(layer, f"{role}_constraint", constraints.get(constraint))


def check_softmax(units: int | None) -> None:
    """Refuse to build a softmax over one unit. A size that varies may still be 1 at run time."""
    if units == 1:
        raise ValueError(
            'softmax over a single unit is always 1. Use "sigmoid" for two classes, or one unit '
            "for each class."
        )


class Biased(Layer):
    """A layer that ends by adding a bias along the last axis and applying an activation."""

    _casts_inputs = True
    _fixed_once_built = "use_bias", "units", "filters", "kernel_size", "groups", "depth_multiplier"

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
        if self.activation is activations.softmax:
            check_softmax(units)
        self.bias = make_weight(self, "bias", (units,)) if self.use_bias else None

    def _add_bias(self, product: Tensor, inputs: Tensor) -> Tensor:
        if self.bias is not None:
            return in_range(product + self.bias, "unbounded")
        is_mixture = range_of(inputs) == "softmax"  # of probabilities, which may well be some too
        return in_range(product, None if is_mixture else "unbounded")
