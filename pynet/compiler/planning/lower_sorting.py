"""Lowering rules for sorting, and for moving elements by its indices."""

import math

from pynet.compiler.planning.rules import Context, by_rows, lowers, rows_or_whole
from pynet.compiler.planning.tasks import Task, count
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.sorting import Argsort, Reorder, RestoreOrder

_MOVE_COST = 0.5  # nanoseconds to read or move an element on its own


def layout(x: Tensor, order: Tensor) -> dict[str, object]:
    """Return the parameters that the kernels in csrc/kernels/sorting.cpp share."""
    return {"matrix_rows": count(x.shape[:-1]), "length": x.shape[-1], "count": order.shape[-1]}


@lowers(Argsort)
def _argsort(op: Argsort, node: Tensor, context: Context) -> list[Task]:
    (x,) = node.inputs
    moves = known_size(x.shape) + known_size(node.shape) * math.log2(node.shape[-1] or 1)
    parameters = layout(x, node) | {"descending": op.descending}
    cost = _MOVE_COST * moves
    return [Task("argsort", x.dtype, rows_or_whole(node), [x], [node], parameters, cost)]


@lowers(Reorder)
def _reorder(op: Reorder, node: Tensor, context: Context) -> list[Task]:
    return [by_rows("reorder", node, layout(*node.inputs), _MOVE_COST * known_size(node.shape))]


@lowers(RestoreOrder)
def _restore_order(op: RestoreOrder, node: Tensor, context: Context) -> list[Task]:
    order = node.inputs[1]
    cost = _MOVE_COST * known_size(order.shape)
    return [by_rows("restore_order", node, layout(node, order), cost)]
