"""The operations that can end a formula which overflows as it is typed. They build an equal one.

This happens as each node is built, so gradients are taken of the stable form.
"""

from collections.abc import Callable

from pynet._typing import TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.leaves import scalar_value
from pynet.ir.tensor import Tensor, unaliased
from pynet.ops import elementwise, probability, reduction
from pynet.ops.elementwise import apply, define, of_float, opcode_of
from pynet.ops.probability import activation_of
from pynet.ops.reduction import Reduce
from pynet.ops.shaping import Reshape
from pynet.ops.signs import is_same

__all__ = ["divide", "log", "log1p", "subtract"]


def _argument_of(opcode: str, x: Tensor) -> Tensor | None:
    """Return z if x is `opcode(z)`."""
    x = unaliased(x)
    return x.inputs[0] if opcode_of(x) == opcode else None


def _exponent_in_one_plus_exp(x: Tensor) -> Tensor | None:
    if opcode_of(x) == "add":
        for one, other in (x.inputs, x.inputs[::-1]):
            if scalar_value(one) == 1:
                return _argument_of("exp", other)
    return None


def _negated(x: Tensor) -> Tensor:
    inner = _argument_of("negative", x)
    return -x if inner is None else inner


def _sum_of_exp(x: Tensor) -> tuple[Tensor, tuple[int, ...], bool] | None:
    """Return the arguments if x is `sum(exp(z), axes, keepdims)`."""
    total = x.inputs[0] if isinstance(x.op, Reshape) else x
    if not isinstance(total.op, Reduce) or total.op.kind != "sum":
        return None
    z, axes = _argument_of("exp", total.inputs[0]), total.op.axes
    if z is None or 0 in z.shape:
        return None
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(z.shape))
    return (z, axes, x is not total) if x is total or x.shape == kept else None


def _log(x: Tensor) -> Tensor | None:
    if (summed := _sum_of_exp(x)) is not None:
        return reduction.logsumexp(*summed)
    if (z := _exponent_in_one_plus_exp(x)) is not None:
        return of_float("softplus", z)
    if (z := _argument_of("sigmoid", x)) is not None:
        return -of_float("softplus", _negated(z))
    is_softmax = activation_of(x) == "softmax"
    return probability.log_softmax(unaliased(x).inputs[0]) if is_softmax else None


def _log1p(x: Tensor) -> Tensor | None:
    z = _argument_of("exp", x)
    return None if z is None else of_float("softplus", z)


def _divide(top: Tensor, bottom: Tensor) -> Tensor | None:
    exponent = _argument_of("exp", top)
    if exponent is not None and (summed := _sum_of_exp(bottom)) is not None:
        scores, axes, keepdims = summed
        meets = keepdims or axes == (0,)  # else the sums would broadcast along other axes
        is_softmax = meets and len(axes) == 1 and is_same(exponent, scores)
        return probability.softmax(scores, axes[0]) if is_softmax else None
    if (z := _exponent_in_one_plus_exp(bottom)) is None:
        return None
    if exponent is not None and is_same(exponent, z):
        return of_float("sigmoid", z)
    fraction = of_float("sigmoid", _negated(z))
    return fraction if scalar_value(top) == 1 else top * fraction


def _subtract(first: Tensor, second: Tensor) -> Tensor | None:
    z = _argument_of("sigmoid", second)
    return of_float("sigmoid", _negated(z)) if z is not None and scalar_value(first) == 1 else None


def _stabilized(rule: Callable[..., Tensor | None], node: Tensor) -> Tensor:
    better = rule(*node.inputs)
    return node if better is None else better


@eager(2)
def subtract(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 - x2."""
    return _stabilized(_subtract, apply("subtract", x1, x2))


@eager(2)
def divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 / x2, as floats."""
    return _stabilized(_divide, apply("divide", x1, x2, at_least="float"))


@eager()
def log(x: TensorLike) -> Tensor:
    """Return the natural logarithm."""
    return _stabilized(_log, of_float("log", x))


@eager()
def log1p(x: TensorLike) -> Tensor:
    """Return log(1 + x), accurately for small x."""
    return _stabilized(_log1p, of_float("log1p", x))


def _log1p_by_log(x: Tensor) -> Tensor:
    """Near zero, add back what rounding took from 1 + x."""
    total = x + 1
    return of_float("log", total) + elementwise.where(abs(x) < 0.5, (x - (total - 1)) / total, 0)


define("log", lambda g, y, x: g / x, onnx="Log", cost=4)
define("log1p", lambda g, y, x: g / (1 + x), body=_log1p_by_log, cost=4)
