"""Replaces formulas that overflow as they are typed by equal ones that don't.

This happens as each node is built, so gradients are taken of the stable form.
"""

from collections.abc import Callable

from pynet import ops
from pynet.graph.connections import is_verbatim, source
from pynet.graph.leaves import scalar_value
from pynet.graph.tensor import Tensor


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


def _is_same(a: Tensor, b: Tensor) -> bool:
    """Say whether two tensors are one, or the same operation typed twice, as `-z` often is."""
    return a is b or (a.op.key(), *map(id, a.inputs)) == (b.op.key(), *map(id, b.inputs))


def _is_shifted(z: Tensor) -> bool:
    """Say whether `logsumexp` has already taken the peak from z."""
    peak = z.inputs[1] if z.op.label == "subtract" else z
    return peak.op.label == "where" and peak.inputs[1].op.label == "StopGradient"


def _sum_of_exp(x: Tensor) -> tuple[Tensor, tuple[int, ...], bool] | None:
    """Return the arguments if x is `sum(exp(z), axes, keepdims)`."""
    total = x.inputs[0] if x.op.label == "Reshape" else x
    z = argument_of("exp", total.inputs[0]) if total.op.label == "sum" else None
    if z is None or 0 in z.shape or _is_shifted(z):
        return None
    axes: tuple[int, ...] = vars(total.op)["axes"]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(z.shape))
    return (z, axes, x is not total) if x is total or x.shape == kept else None


def _log(x: Tensor) -> Tensor | None:
    if (summed := _sum_of_exp(x)) is not None:
        return ops.logsumexp(*summed)
    if (z := _exponent_in_one_plus_exp(x)) is not None:
        return ops.softplus(z)
    if (z := argument_of("sigmoid", x)) is not None:
        return -ops.softplus(_negated(z))
    if (z := argument_of("softmax", x)) is not None:
        return ops.log_softmax(z)
    return None


def _log1p(x: Tensor) -> Tensor | None:
    z = argument_of("exp", x)
    return None if z is None else ops.softplus(z)


def _divide(top: Tensor, bottom: Tensor) -> Tensor | None:
    exponent = argument_of("exp", top)
    if exponent is not None and (summed := _sum_of_exp(bottom)) is not None:
        scores, axes, keepdims = summed
        meets = keepdims or axes == (0,)  # else the sums would broadcast along other axes
        is_softmax = meets and len(axes) == 1 and _is_same(exponent, scores)
        return ops.softmax(scores, axes[0]) if is_softmax else None
    if (z := _exponent_in_one_plus_exp(bottom)) is None:
        return None
    if exponent is not None and _is_same(exponent, z):
        return ops.sigmoid(z)
    share = ops.sigmoid(_negated(z))
    return share if scalar_value(top) == 1 else top * share


def _subtract(first: Tensor, second: Tensor) -> Tensor | None:
    z = argument_of("sigmoid", second)
    return ops.sigmoid(_negated(z)) if z is not None and scalar_value(first) == 1 else None


_RULES: dict[str, Callable[..., Tensor | None]] = {
    "log": _log,
    "log1p": _log1p,
    "divide": _divide,
    "subtract": _subtract,
}


def rewrite(node: Tensor) -> Tensor:
    """Return a stable equivalent of a new node, or the node itself."""
    rule = _RULES.get(node.op.label)
    better = None if rule is None or is_verbatim() else rule(*node.inputs)
    return node if better is None else better
