"""Decides which sums over rows are taken part by part, while the rows are in cache.

Otherwise the rows are kept, and summed in a later phase by the thread that uses the result. The
number of parts never depends on the threads, so neither does any result.
"""

import math
from collections.abc import Sequence

from pynet.compiler.planning.tasks import VECTOR_COST, Target
from pynet.ir.loops import Scan
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.linear import is_weight_gradient

_MOST_PARTS = 16
# Below this many elements in a part of the rows, one pass over the whole batch is cheaper.
_WORTH_A_PART = 8192
# With this many rows in a part, though, dividing the batch costs the other kernels nothing.
_ROWS_FOR_TILES = 32
# Fewer parts have this many rows each. They limit the threads, so none may hold more nanoseconds.
_ROWS_IN_A_LARGE_PART, _MOST_WORK_IN_A_PART = 128, 150_000
_WORTH_THREADS = 10_000
_STEPS_IN_A_PART = 192
_ROWS_FOR_A_STEP = 16  # with fewer, a step of a loop mostly waits for its weights
_WORTH_A_STEP = 512  # elements. With fewer, it mostly waits for its calls


def _row_elements(node: Tensor) -> int:
    return sum(known_size(x.shape) for x in node.inputs if x.has_rows)


def _few_parts(target: Target, nodes: Sequence[Tensor]) -> int | None:
    """Return a few parts for a dense network whose batch outweighs its weights.

    Then cores pass each other their gradients, rather than every activation.
    """
    sums = [x for x in nodes if not x.has_rows and x.ndim > 1 and _row_elements(x)]
    if not sums or not all(map(is_weight_gradient, sums)):
        return None
    if any(x.has_rows and x.ndim > 2 for x in nodes):
        return None
    weights = sum(known_size(x.shape) for x in sums)
    work = 3 * target.rows * target.vectors(weights, sums[0].dtype) * VECTOR_COST
    if target.rows < 2 * _ROWS_IN_A_LARGE_PART or work < _WORTH_THREADS:
        return None
    least = max(target.rows / _ROWS_IN_A_LARGE_PART, work / _MOST_WORK_IN_A_PART)
    parts = 1 << math.ceil(math.log2(least))
    pays = target.rows // parts * sum(map(_row_elements, sums)) >= weights
    return parts if pays and parts < _MOST_PARTS else None


def _parts_for_sequences(target: Target, nodes: Sequence[Tensor]) -> int | None:
    """Return parts with enough rows for a loop's step, or enough steps to outweigh the weights."""
    if loops := [x.op for x in nodes if isinstance(x.op, Scan) and x.has_rows]:
        widest = max(known_size(x.shape) for op in loops for x in op.parameters if x.has_rows)
        return _parts_of(target.rows // max(_ROWS_FOR_A_STEP, _WORTH_A_STEP // max(widest, 1)))
    sums = [x for x in nodes if is_weight_gradient(x) and x.inputs[0].has_rows]
    steps = max((x.inputs[0].shape[0] or 0 for x in sums), default=0)
    parts = min(_parts_of(target.rows * steps // _STEPS_IN_A_PART), target.rows)
    weights = sum(known_size(x.shape) for x in sums)
    pays = (
        steps > 1 and parts > 1 and target.rows // parts * sum(map(_row_elements, sums)) >= weights
    )
    return parts if pays else None


def _parts_of(most: int) -> int:
    """Return a power of two, which suits most teams of threads."""
    return min(max(1 << most.bit_length() >> 1, 2), _MOST_PARTS)


class Partition:
    """How one program divides its rows."""

    def __init__(self, target: Target, nodes: Sequence[Tensor]) -> None:
        self._target = target
        chosen = _parts_for_sequences(target, nodes) or _few_parts(target, nodes)
        self.parts, self._takes_all = chosen or _MOST_PARTS, chosen is not None

    def suits(self, node: Tensor) -> bool:
        """Say whether a node is a sum over rows in which a part's rows outweigh its partial sum."""
        if node.has_rows or not self._target.slices:
            return False
        if self._takes_all:
            return _row_elements(node) > 0
        rows = max(self._target.rows / self.parts, 1)
        least = _WORTH_A_PART if rows < _ROWS_FOR_TILES else _WORTH_A_PART // 16
        return _row_elements(node) * rows >= max(least, 2 * known_size(node.shape))
