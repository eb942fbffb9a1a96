"""Fixes every dimension of a graph but the number of rows, which stays a run-time argument."""

from collections.abc import Mapping, Sequence

import numpy as np

from pynet.compiler.boundary import RowCount
from pynet.compiler.simplify import drop_identities
from pynet.graph import dtypes
from pynet.graph.leaves import constant, scalar_value
from pynet.graph.tensor import Alias, Leaf, Placeholder, Tensor, in_order, scoped
from pynet.ops.elementwise import Cast, Map
from pynet.ops.shaping import Size, Sized

_SIZE_ARITHMETIC = {"add", "subtract", "multiply", "floor_divide", "mod", "maximum", "minimum"}


class RowsMixedError(Exception):
    """The graph can only be compiled for one number of rows at a time."""


def specialize(roots: Sequence[Tensor], feeds: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Rebuild the roots on `feeds`. Afterwards None in a shape is the rows, and only on axis 0."""
    done = dict(feeds)
    has_rows = any(feed.has_rows for feed in feeds.values())
    for old in in_order(roots, lambda node: () if node in feeds else node.inputs):
        if old in done:
            continue
        inputs = [done[source] for source in old.inputs]
        with scoped(old.scope):
            node = done[old] = _rebuild(old, inputs, has_rows)
        if any(node is source for source in inputs):
            continue
        touches_rows = node.has_rows or any(source.has_rows for source in node.inputs)
        if None in node.shape[1:] or (touches_rows and not node.op.keeps_rows(node)):
            raise RowsMixedError
    return [done[root] for root in roots]


def _rebuild(old: Tensor, inputs: list[Tensor], has_rows: bool) -> Tensor:
    match op := old.op:
        case Placeholder():
            raise ValueError(f"no value is fed for {old!r}: add it to the inputs")
        case Leaf():
            return old
        case Alias():
            return inputs[0]
        case Size(axis):
            length = inputs[0].shape[axis]
            return (
                Tensor(RowCount(), (), (), "int64") if length is None else constant(length, "int64")
            )
        case Sized(sizes):
            count = len(inputs) - sizes.count(None)
            given = iter(inputs[count:])
            known = [_size(next(given), has_rows) if size is None else size for size in sizes]
            return op.resolve(tuple(known), inputs[:count])
        case Map() | Cast() if not old.shape:
            return _fold(op(*inputs))
    return op(*inputs)


def _size(tensor: Tensor, has_rows: bool) -> int | None:
    if isinstance(tensor.op, RowCount):
        return None
    size: int | None = scalar_value(tensor)
    if size is None and has_rows:
        raise RowsMixedError
    if size is None or size < 0:
        raise ValueError("a size must follow from the shapes of the inputs, and not be negative")
    return size


def _fold(node: Tensor) -> Tensor:
    """Carry out arithmetic on sizes. All other arithmetic is left to the kernels."""
    values = [scalar_value(source) for source in node.inputs]
    if None not in values and node.inputs[0].dtype in dtypes.INTEGERS:
        if isinstance(node.op, Cast):
            return constant(values[0], node.dtype)
        if node.op.label in _SIZE_ARITHMETIC:
            with np.errstate(all="ignore"):
                return constant(getattr(np, node.op.label)(*values), node.dtype)
    simpler = drop_identities(node)
    return node if simpler is None else simpler
