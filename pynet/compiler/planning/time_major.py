"""Lays out the sequences of a loop step by step, so that its kernels use each step where it lies.

A sequence holds its rows one after another. Within a slice of rows, a time-major one holds the
first step of each, then the second, and so on. Dense layers and their gradients don't mind the
order, so between loops most sequences are never put back.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pynet.compiler.planning.epilogues import Fused
from pynet.compiler.planning.tasks import owner
from pynet.compiler.simplify import reshaped
from pynet.ir.loops import Scan
from pynet.ir.rewriting import Uses, like, rewrite
from pynet.ir.shapes import Rows, known_size
from pynet.ir.tensor import Primitive, Result, Tensor, in_order
from pynet.ops.elementwise import Cast, Map
from pynet.ops.linear import MatMul, is_weight_gradient
from pynet.ops.reduction import Reduce


class Order(NamedTuple):
    """A tensor of any shape, seen as `rows` × `steps` equal pieces."""

    rows: int
    steps: int

    def moves_whole(self, x: Tensor, axis: int) -> bool:
        """Say whether no piece ends among the elements that x has from that axis on."""
        return axis > 0 and known_size(x.shape[:axis]) % (int(self.rows) * self.steps) == 0


class SwapSteps(Primitive):
    """Makes a tensor time-major or, if `back`, undoes that. The shape stays."""

    order: Order
    back: bool = False


def to_time_major(roots: Sequence[Tensor]) -> list[Tensor]:
    """Return the roots of a canonical graph whose loops read and write time-major sequences."""
    if not any(isinstance(x.op, Scan) for x in in_order(roots)):
        return list(roots)
    return rewrite(rewrite(roots, _around_loops, _postpone), _advance)


def _order_of(sequence: Tensor) -> Order | None:
    rows, steps, *_ = *sequence.shape, 1
    is_alike = steps == 1 or (rows == 1 and type(rows) is not Rows)
    return None if is_alike or not known_size(sequence.shape) else Order(rows or 0, steps or 0)


def _undone(x: Tensor) -> Order | None:
    """Return the order that x was in, if it has just been put back."""
    op = owner(x).op
    return op.order if isinstance(op, SwapSteps) and op.back else None


def _ordered(x: Tensor, order: Order | None) -> Tensor:
    if order is None:
        return x
    if _undone(x) == order:
        return reshaped(owner(x).inputs[0], x.shape)
    return reshaped(like(owner(x), SwapSteps(order), owner(x)), x.shape)


def _around_loops(node: Tensor, uses: Uses) -> Tensor | None:
    if isinstance(node.op, Scan):
        starts, sequences, invariants = node.op.split(node.inputs)
        sequences = [_ordered(x, _order_of(x)) for x in sequences]
        return like(node, node.op, *starts, *sequences, *invariants)
    if not isinstance(node.op, Result) or not isinstance(loop := node.inputs[0].op, Scan):
        return None
    order = _order_of(node) if node.op.index > len(loop.carries) else None
    return order and like(node, SwapSteps(order, back=True), node)


def _stepwise_inputs(node: Tensor, order: Order) -> list[Tensor]:
    """Return the inputs whose steps a node maps to its own one by one, if it only does that."""
    if not order.moves_whole(node, node.ndim - 1):
        return []
    if isinstance(node.op, Fused) and isinstance(node.op.product, MatMul):
        return [node.inputs[0], *node.inputs[2 + node.op.bias :]]
    varying = [x for x in node.inputs if x.has_rows or x.ndim > 1]
    is_elementwise = isinstance(node.op, Map | Cast)
    return varying if is_elementwise and all(x.shape == node.shape for x in varying) else []


def _on_ordered(node: Tensor, inputs: Sequence[Tensor], order: Order) -> Tensor:
    ordered = {x: _ordered(x, order) for x in inputs}
    return like(node, node.op, *(ordered.get(x, x) for x in node.inputs))


def _postpone(node: Tensor, uses: Uses) -> Tensor | None:
    """Put a sequence back after the node that reads it, or never if the node sums its steps."""
    if (order := next(filter(None, map(_undone, node.inputs)), None)) is None:
        return None
    x = node.inputs[0]
    if isinstance(node.op, Reduce) and node.op.kind == "sum":
        sums_steps = node.op.axes[0] == 0 and order.moves_whole(x, len(node.op.axes))
    else:
        sums_steps = is_weight_gradient(node) and order.moves_whole(x, x.ndim - 1)
    if sums_steps:
        return _on_ordered(node, node.inputs, order)
    inputs = _stepwise_inputs(node, order)
    if not inputs or any(_undone(x) != order for x in inputs):
        return None
    return like(node, SwapSteps(order, back=True), _on_ordered(node, inputs, order))


def _advance(node: Tensor, uses: Uses) -> Tensor | None:
    """Order the input of a product rather than its result, since its gradient needs that too."""
    if not isinstance(op := node.op, SwapSteps) or op.back or uses[x := node.inputs[0]] > 1:
        return None
    if not isinstance(x.op, Fused) or len(inputs := _stepwise_inputs(x, op.order)) != 1:
        return None
    return _on_ordered(x, inputs, op.order)
