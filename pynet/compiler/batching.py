"""Turns a graph for one value into a graph for rows of such values."""

from collections.abc import Mapping
from typing import Any

from pynet import ops
from pynet.compiler.planning.tasks import dimensions
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor, in_order
from pynet.ops.elementwise import Cast, Map
from pynet.ops.linear import MatMul, is_dense
from pynet.ops.reduction import Reduce
from pynet.ops.shaping import Broadcast, Reshape, Transpose
from pynet.ops.slicing import WHOLE, Concatenate, Slice, Unslice


def for_rows(root: Tensor, leaf: Tensor, values: Tensor) -> Tensor | None:
    """Return the root's value for each row of `values` in place of the leaf.

    Every size in the graph must be known. Returns None if it has an operation without a rule.
    """
    rows, lifted = ops.shape(values)[0], {leaf: values}
    for node in in_order([root]):
        if any(x in lifted for x in node.inputs):
            if (result := _lift(node, lifted, rows)) is None:
                return None
            lifted[node] = result
    return _with_rows(root, lifted, rows)


def rows_within(root: Tensor, elements: int) -> int:
    """Return how many rows, at least one, keep every tensor behind the root within that size."""
    largest = max(known_size(x.shape) for x in in_order([root]) if x.has_rows)
    return max(elements // max(largest, 1), 1)


def _with_rows(x: Tensor, lifted: Mapping[Tensor, Tensor], rows: Any) -> Tensor:
    return lifted[x] if x in lifted else ops.broadcast_to(x, (rows, *dimensions(x)))


def _lift(node: Tensor, lifted: Mapping[Tensor, Tensor], rows: Any) -> Tensor | None:
    def aligned(x: Tensor) -> Tensor:
        """Return an input with the axes that broadcasting would give it, behind its rows."""
        ones = [1] * (node.ndim - x.ndim)
        return ops.reshape(lifted[x], (rows, *ones, *dimensions(x))) if x in lifted else x

    first, shape = node.inputs[0], (rows, *dimensions(node))
    match op := node.op:
        case Map() | Cast():
            return op(*map(aligned, node.inputs))
        case Broadcast():
            return ops.broadcast_to(aligned(first), shape)
        case Reshape():
            return ops.reshape(lifted[first], shape)
        case Transpose(axes):
            return Transpose((0, *(axis + 1 for axis in axes)))(lifted[first])
        case Reduce(kind, axes):
            return Reduce(kind, tuple(axis + 1 for axis in axes))(lifted[first])
        case Slice(cuts):
            return Slice((WHOLE, *cuts))(lifted[first])
        case Unslice(sizes, cuts):
            return Unslice((None, *sizes), (WHOLE, *cuts))(lifted[first], rows)
        case Concatenate(axis):
            return Concatenate(axis + 1)(*(_with_rows(x, lifted, rows) for x in node.inputs))
        case MatMul() if (is_dense(node) or node.ndim == 2) and not all(
            map(lifted.__contains__, node.inputs)
        ):
            return ops.reshape(_lift_product(op, node, lifted, rows), shape)
    return None


def _lift_product(op: MatMul, node: Tensor, lifted: Mapping[Tensor, Tensor], rows: Any) -> Tensor:
    """Return one large product: all the rows of one factor against the other, which is fixed."""

    def matrix(x: Tensor, transposed: bool) -> Tensor:
        sizes = known_size(x.shape[:-1]), dimensions(x)[-1]
        flat = ops.reshape(lifted[x], (rows, *sizes)) if x in lifted else ops.reshape(x, sizes)
        return ops.swapaxes(flat, -1, -2) if transposed else flat

    a, b = node.inputs
    if a in lifted:
        return MatMul(False, op.transpose_b)(matrix(a, op.transpose_a), matrix(b, False))
    swapped = MatMul(False, not op.transpose_a)(matrix(b, not op.transpose_b), matrix(a, False))
    return ops.swapaxes(swapped, -1, -2)
