"""Replaces formulas that overflow as they are typed by equal ones that don't.

This happens as each node is built, so gradients are taken of the stable form.
"""

from pynet import ops
from pynet.graph.leaves import scalar_value
from pynet.graph.tensor import Tensor


def source(x: Tensor) -> Tensor:
    """Return the tensor that computes x, looking through the marks that layers leave."""
    while x.op.label == "LayerOutput":
        x = x.inputs[0]
    return x


def argument_of(label: str, x: Tensor) -> Tensor | None:
    """Return z if x is `label(z)`."""
    x = source(x)
    return x.inputs[0] if x.op.label == label else None


def _exponent_in_one_plus_exp(x: Tensor) -> Tensor | None:
    if x.op.label == "add":
        for one, other in (x.inputs, x.inputs[::-1]):
            if scalar_value(one) == 1:
                return argument_of("exp", other)
    return None


def _negated(x: Tensor) -> Tensor:
    inner = argument_of("negative", x)
    return -x if inner is None else inner


def rewrite(node: Tensor) -> Tensor:
    """Return a stable equivalent of a new node, or the node itself."""
    label, first, last = node.op.label, node.inputs[0], node.inputs[-1]
    if label == "log":
        if (z := _exponent_in_one_plus_exp(first)) is not None:
            return ops.softplus(z)
        if (z := argument_of("sigmoid", first)) is not None:
            return -ops.softplus(_negated(z))
        if (z := argument_of("softmax", first)) is not None:
            return ops.log_softmax(z)
    elif label == "log1p" and (z := argument_of("exp", first)) is not None:
        return ops.softplus(z)
    elif label == "divide" and (z := _exponent_in_one_plus_exp(last)) is not None:
        if scalar_value(first) == 1:
            return ops.sigmoid(_negated(z))
        return (
            ops.sigmoid(z) if argument_of("exp", first) is z else first * ops.sigmoid(_negated(z))
        )
    elif label == "subtract" and (z := argument_of("sigmoid", last)) is not None:
        return ops.sigmoid(_negated(z)) if scalar_value(first) == 1 else node
    return node
