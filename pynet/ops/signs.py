"""Tells a root at the minimum of its argument, as in a distance of 0, from one at the edge.

The first has a gradient of 0. Only the second has an infinite one.
"""

from collections.abc import Sequence

from pynet.ir import dtypes
from pynet.ir.tensor import Constant, Rearrangement, Tensor, in_order

_NEVER_NEGATIVE = "abs", "exp", "power", "relu", "sigmoid", "softmax", "softplus", "sqrt"
_KEEP_SIGNS = "add", "divide", "max", "maximum", "minimum", "multiply", "sum", "where"


def is_same(a: Tensor, b: Tensor) -> bool:
    """Say whether two tensors are one, or the same operation typed twice, as `-z` often is."""
    return a is b or (a.op.key(), *map(id, a.inputs)) == (b.op.key(), *map(id, b.inputs))


def is_never_negative(x: Tensor) -> bool:
    """Say whether x is made of squares, absolute values and the like."""
    return all(_terms(node) or _is_source(node) for node in in_order([x], _terms))


def _terms(node: Tensor) -> Sequence[Tensor]:
    """Return the inputs that decide whether a node can be negative, if that is up to them."""
    keeps = node.op.label in _KEEP_SIGNS or isinstance(node.op, Rearrangement)
    floats = [x for x in node.inputs if x.dtype in dtypes.FLOATS]
    return floats if keeps and not _is_source(node) else ()


def _is_source(node: Tensor) -> bool:
    label = node.op.label
    if isinstance(node.op, Constant):
        return bool((node.op.value >= 0).all())
    if label in ("multiply", "MatMul"):
        return is_same(*map(_unarranged, node.inputs))
    if label in ("maximum", "where"):  # a floor, as clip has too
        return any(isinstance(x.op, Constant) and not x.op.value.any() for x in node.inputs)
    is_count = label == "Cast" and node.inputs[0].dtype not in dtypes.FLOATS
    return is_count or label in _NEVER_NEGATIVE


def _unarranged(x: Tensor) -> Tensor:
    while x.op.label in ("Alias", "Reshape", "Transpose"):
        x = x.inputs[0]
    return x
