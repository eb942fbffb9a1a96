"""Finds where the rows lie in each tensor of a step, and refuses one that ranks cannot divide."""

import math
from collections.abc import Sequence

from pynet.compiler.specialize import RowsMixedError, follow_rows
from pynet.ir.dispatch import unrecorded
from pynet.ir.shapes import Rows, rows_axes
from pynet.ir.tensor import Tensor
from pynet.ops.shaping import Reshape


def indivisible(cause: str) -> ValueError:
    """Return the error for a step that ranks cannot divide."""
    return ValueError(
        f"fit: MPI divides each batch among the ranks, but {cause}. Rows may meet only in sums, "
        "means, maxima and minima over the batch."
    )


class RowAnalysis:
    """The nodes' shapes in terms of the rows.

    It refuses a graph in which a row needs another, except through a sum or a maximum over all.
    """

    def __init__(self, nodes: Sequence[Tensor], feeds: Sequence[Tensor]) -> None:
        symbolic = {x: Tensor(x.op, (), (Rows(1), *x.shape[1:]), x.dtype) for x in feeds}
        try:
            with unrecorded():
                followed, self.reductions = follow_rows(nodes, symbolic)
        except RowsMixedError as error:
            if error.__cause__ is not None:
                cause = f"the model cannot take any number of rows ({error.__cause__})"
                raise indivisible(cause) from None
            raise _mixing(error.node) from None
        self._shapes = {x: tuple(size or 0 for size in followed[x].shape) for x in nodes}
        self._rounds: dict[Tensor, int] = {}
        """How often a tensor's growing axis goes through the batch: twice in `tile(x, 2)`."""
        for node in filter(self.are_in, nodes):
            if not self._keeps_order(node):
                raise _mixing(node)

    def are_in(self, node: Tensor) -> bool:
        """Say whether a tensor grows with the batch, so that each rank has a part of it."""
        return bool(rows_axes(self._shapes[node]))

    def shape(self, node: Tensor) -> tuple[int, ...]:
        """Return a tensor's shape, in which one size may be `Rows`."""
        return self._shapes[node]

    def _keeps_order(self, node: Tensor) -> bool:
        """Note how the rows lie along a node's growing axis. Say whether they do lie along it."""
        before, length = self._layout(node)
        rounds = {self._rounds[x] for x in node.inputs if x in self._rounds}
        if rounds and isinstance(node.op, Reshape):
            count, rest = divmod(rounds.pop() * self._layout(node.inputs[0])[0], before)
            if rest or length % count:
                return False
            rounds = {count}
        if rounds or length == 1:  # otherwise it is made from sizes alone, and suits any order
            self._rounds[node] = min(rounds, default=1)
        return len(rounds) <= 1

    def _layout(self, node: Tensor) -> tuple[int, int]:
        """Return the product of the axes before the growing one, and what a row adds to that."""
        (axis,) = rows_axes(shape := self._shapes[node])
        return max(math.prod(shape[:axis]), 1), int(shape[axis])


def _mixing(node: Tensor) -> ValueError:
    owner = f' in "{node.scope[0]}"' if node.scope[0] else ""
    return indivisible(f"{node.op.label}{owner} relates the rows to one another")
