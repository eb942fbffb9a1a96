"""Finds how each tensor of a graph depends on the number of rows, and what needs them all."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from pynet.compiler.specialize import specialize
from pynet.graph.leaves import placeholder
from pynet.graph.tensor import Tensor, in_order, known_size
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient
from pynet.ops.creation import Range
from pynet.ops.linear import BatchedMatmul, Dense, OuterSum
from pynet.ops.lookup import ScatterAdd, Take
from pynet.ops.pooling import Pool
from pynet.ops.probability import Softmax, SoftmaxCrossEntropy
from pynet.ops.reduction import Reduce
from pynet.ops.shaping import Reshape, Size, SumTo
from pynet.ops.slicing import WHOLE, Concatenate, Slice

_SUMS = BatchedMatmul, ConvKernelGradient, Dense, OuterSum, ScatterAdd, SumTo
"""Where one of these takes rows and gives none, it adds up a term for each."""


def _indivisible(cause: str) -> ValueError:
    return ValueError(
        f"fit: MPI divides each batch among the ranks, but {cause}. Rows may meet only in sums, "
        "means, maxima and minima over the batch."
    )


def _shapes(nodes: Sequence[Tensor], feeds: Sequence[Tensor], rows: int) -> list[tuple[int, ...]]:
    fixed = {x: placeholder((rows, *x.shape[1:]), x.dtype) for x in feeds}
    try:
        return [tuple(size or 0 for size in x.shape) for x in specialize(nodes, fixed)]
    except ValueError as error:
        raise _indivisible(f"the model cannot take any number of rows ({error})") from None


def _stay_in_their_rows(indices: Tensor) -> bool:
    """Say whether indices are made from the rows' addresses, and not from values found by them."""
    nodes = in_order([indices], lambda x: () if isinstance(x.op, Take | Size) else x.inputs)
    return any(isinstance(node.op, Range) and node.op.addresses_rows for node in nodes)


class Rows:
    """The nodes' shapes for two rows and for three, which show what grows with the batch.

    It refuses a graph in which a row needs another, except through a sum or a maximum over all.
    """

    def __init__(self, nodes: Sequence[Tensor], feeds: Sequence[Tensor]) -> None:
        self._two = dict(zip(nodes, _shapes(nodes, feeds, 2), strict=True))
        self._three = dict(zip(nodes, _shapes(nodes, feeds, 3), strict=True))
        self._rounds: dict[Tensor, int] = {}
        """How often a tensor's growing axis goes through the batch: twice in `tile(x, 2)`."""
        for node in nodes:
            if not self._is_divisible(node):
                owner = f' in "{node.scope[0]}"' if node.scope[0] else ""
                raise _indivisible(f"{node.op.label}{owner} relates the rows to one another")

    def are_in(self, node: Tensor) -> bool:
        """Say whether a tensor grows with the batch, so that each rank has a part of it."""
        return self._two[node] != self._three[node]

    def fixed_shape(self, node: Tensor) -> tuple[int, ...]:
        """Return the shape of a tensor that doesn't grow."""
        return self._two[node]

    def growth(self, node: Tensor, axis: int | None = None) -> int:
        """Return what each row adds to the length of an axis, or to the number of elements."""
        two, three = self._two[node], self._three[node]
        return math.prod(three) - math.prod(two) if axis is None else three[axis] - two[axis]

    def reduction(self, node: Tensor) -> str | None:
        """Return "sum" or "max" if a tensor is that of its values for the parts of a batch."""
        if self.are_in(node) or not any(map(self.are_in, node.inputs)):
            return None
        if isinstance(node.op, Reduce) and node.op.kind != "argmax":
            return node.op.kind
        return "sum" if isinstance(node.op, _SUMS) else None

    def check_fixed(self, results: Iterable[Tensor]) -> None:
        """Raise if any of these, which every rank must end up with, has a part for each row."""
        if any(map(self.are_in, results)):
            raise _indivisible("a variable is given a value for each row")

    def _is_divisible(self, node: Tensor) -> bool:
        if self.are_in(node):
            proportional = known_size(self._two[node]) == 2 * self.growth(node)
            return proportional and not self._works_along_rows(node) and self._follow_rows(node)
        takes_rows = any(map(self.are_in, node.inputs)) and not isinstance(node.op, Size)
        return not takes_rows or self.reduction(node) is not None

    def _follow_rows(self, node: Tensor) -> bool:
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
        axis = next(axis for axis in range(node.ndim) if self.growth(node, axis))
        return max(math.prod(self._two[node][:axis]), 1), self.growth(node, axis)

    def _works_along_rows(self, node: Tensor) -> bool:
        match node.op:
            case Range():
                return not node.op.addresses_rows
            case Slice(cuts):
                return any(self.growth(node, axis) for axis, cut in enumerate(cuts) if cut != WHOLE)
            case Concatenate(axis):
                return self.growth(node, axis) != 0
            case Softmax() | SoftmaxCrossEntropy():
                return self.growth(node.inputs[0], -1) != 0
            case Conv() | ConvInputGradient() | Pool():
                return self.growth(node, 0) == 0
            case Take():
                table, indices = node.inputs
                return self.growth(table, 0) != 0 and not _stay_in_their_rows(indices)
        return False
