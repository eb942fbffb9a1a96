"""Fixes every dimension of a graph but the number of rows, which stays a run-time argument."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pynet.compiler.boundary import RowCount
from pynet.compiler.simplify import drop_identities, transposed
from pynet.ir import dtypes
from pynet.ir.leaves import constant, scalar_value
from pynet.ir.loops import Scan, close, item_of, length_of, stand_in
from pynet.ir.rewriting import between
from pynet.ir.shapes import Rows, rows_axes
from pynet.ir.tensor import Alias, Along, Leaf, Placeholder, Primitive, Tensor, in_order, scoped
from pynet.ops.creation import Range
from pynet.ops.elementwise import Cast, Map, opcode_of
from pynet.ops.shaping import Size, Sized, Transpose

_SIZE_ARITHMETIC = {
    "abs", "add", "floor_divide", "maximum", "minimum", "mod", "multiply", "negative", "subtract",
}  # fmt: skip


class RowsMixedError(Exception):
    """A node relates the rows to one another, or suits only some numbers of them."""

    def __init__(self, node: Tensor) -> None:
        self.node = node


class Followed(NamedTuple):
    """A graph whose sizes are all numbers or `Rows`."""

    nodes: dict[Tensor, Tensor]
    """What stands for each node."""
    reductions: Mapping[Tensor, str]
    """The nodes that take the "sum" or the "max" over the rows."""


def follow_rows(roots: Sequence[Tensor], feeds: Mapping[Tensor, Tensor]) -> Followed:
    """Rebuild a graph on `feeds`, or raise if it could not take a batch in parts.

    This one rule serves threads, which take slices of the rows, and the ranks of an MPI job.
    """
    done, reductions = dict(feeds), {}
    has_rows = any(feed.has_rows for feed in feeds.values())
    for old in between(feeds, roots):
        inputs = [done[source] for source in old.inputs]
        try:
            with scoped(old.scope):
                node = done[old] = _rebuild(old, inputs)
        except ValueError as error:
            if has_rows:
                raise RowsMixedError(old) from error
            raise
        if has_rows and not isinstance(old.op, Size | Alias):
            if (along := along_rows(old.op, node, inputs)) == "mixes":
                raise RowsMixedError(old)
            if along != "maps":
                reductions[old] = along
    return Followed(done, reductions)


def along_rows(op: Primitive, node: Tensor, inputs: list[Tensor]) -> Along:
    """Say what a primitive does with the rows of its inputs, to give that node."""
    growing = len(rows_axes(node.shape))
    if isinstance(op, Range) and growing and not op.addresses_rows:
        return "mixes"
    places = [(index, axis) for index, x in enumerate(inputs) for axis in rows_axes(x.shape)]
    if not places:
        return "maps" if growing < 2 else "mixes"
    applied = Tensor(op, tuple(inputs), node.shape, node.dtype)
    along, *others = {op.along(applied, *place) for place in places}
    return along if not others and growing == (along == "maps") else "mixes"


def specialize(roots: Sequence[Tensor], feeds: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Like `follow_rows`, for kernels: they want the rows on axis 0, and only sum over them."""
    nodes, reductions = follow_rows(roots, feeds)
    results = [nodes[root] for root in roots]
    unfit = {
        node: old
        for old, node in nodes.items()
        if rows_axes(node.shape[1:]) or isinstance(node.op, Range) or reductions.get(old) == "max"
    }
    for node in filter(unfit.__contains__, in_order(results) if unfit else ()):
        raise RowsMixedError(unfit[node])
    return results


def specialize_loop(op: Scan, inputs: Sequence[Tensor]) -> Tensor:
    """Return a loop on specialized inputs, whose steps must take the rows one by one."""
    starts, sequences, invariants = op.split(inputs)
    carries, items = {stand_in(x): x for x in starts}, {item_of(x): x for x in sequences}
    feeds = dict(zip(op.parameters, [*carries, *items, *invariants], strict=True))
    nodes, reductions = follow_rows(op.roots, feeds)
    length = length_of(sequences) if sequences else op.length
    if reductions or type(length) is Rows or any(rows_axes(x.shape[1:]) for x in nodes.values()):
        raise ValueError("a loop relates the rows to one another")
    updates, outputs = ([nodes[x] for x in group] for group in (op.updates, op.outputs))
    return close(carries, items, updates, outputs, length, op.reverse)


def _rebuild(old: Tensor, inputs: list[Tensor]) -> Tensor:
    match op := old.op:
        case Placeholder():
            raise ValueError(f"no value is fed for {old!r}: add it to the inputs")
        case Leaf():
            return old
        case Alias():
            return inputs[0]
        case Scan():
            return specialize_loop(op, inputs)
        case Transpose(axes):  # a loop over the first axis may so get its rows back
            return transposed(inputs[0], axes)
        case Size(axis):
            length = inputs[0].shape[axis] or 0
            rows, factor = Tensor(RowCount(), (), (), "int64"), constant(int(length), "int64")
            return _fold(Map("multiply")(rows, factor)) if type(length) is Rows else factor
        case Sized(sizes):
            count = len(inputs) - sizes.count(None)
            given = iter(inputs[count:])
            known = [_size(next(given)) if size is None else size for size in sizes]
            return op.resolve(tuple(known), inputs[:count])
        case Map() | Cast() if not old.shape:
            return _fold(op(*inputs))
    return op(*inputs)


def _size(x: Tensor) -> int:
    """Return the size that a scalar stands for."""
    if isinstance(x.op, RowCount):
        return Rows(1)
    if opcode_of(x) in ("multiply", "floor_divide"):
        a, b = map(_size, x.inputs)
        if opcode_of(x) == "multiply" and (type(a) is Rows) != (type(b) is Rows):
            return Rows(a * b) if a * b else 0
        if opcode_of(x) == "floor_divide" and type(b) is not Rows and b and a % b == 0:
            return Rows(a // b)
    size: int | None = scalar_value(x)
    if size is None or size < 0:
        raise ValueError(
            "a size must follow from the shapes of the inputs, and not be negative. That holds for "
            "a loop's bounds and a slice's length too. For a block at any place, use ops.slice."
        )
    return size


def _fold(node: Tensor) -> Tensor:
    """Carry out arithmetic on sizes. All other arithmetic is left to the kernels."""
    values = [scalar_value(source) for source in node.inputs]
    if None not in values and node.inputs[0].dtype in dtypes.INTEGERS:
        if isinstance(node.op, Cast):
            return constant(values[0], node.dtype)
        if (opcode := opcode_of(node)) in _SIZE_ARITHMETIC:
            with np.errstate(all="ignore"):
                return constant(getattr(np, str(opcode))(*values), node.dtype)
    simpler = drop_identities(node)
    return node if simpler is None else simpler
