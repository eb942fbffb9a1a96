"""Sorts values directly where nothing reads their indices, which is several times quicker."""

from pynet.compiler.cpu.lower_convolutions import RULES
from pynet.compiler.planning.lower_sorting import layout
from pynet.compiler.planning.rules import Context, by_rows
from pynet.compiler.planning.tasks import Target, Task, item_bytes
from pynet.ir import dtypes
from pynet.ir.rewriting import Uses, like
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.sorting import AlongLastAxis, Argsort, Reorder

_ELEMENT_COST = 2.0  # nanoseconds


class SortValues(AlongLastAxis):
    """Floats in the order that `Argsort` gives them."""


def skip_indices(target: Target, node: Tensor, uses: Uses) -> Tensor | None:
    """Use a sorting network, unless the axis is so long that its n log² n steps are slower."""
    if not isinstance(node.op, Reorder) or node.dtype not in dtypes.FLOATS:
        return None
    x, order = node.inputs
    is_own = order.op.key() == Argsort().key() and order.inputs[0] is x
    lanes = target.vector_bytes // item_bytes(x.dtype)
    is_short = 0 < (x.shape[-1] or 0) <= lanes**4
    return like(node, SortValues(), x) if is_own and is_short and uses[order] == 1 else None


@RULES.lowers(SortValues)
def _sort_values(op: SortValues, node: Tensor, context: Context) -> list[Task]:
    cost = _ELEMENT_COST * known_size(node.shape)
    return [by_rows("sort_values", node, layout(node, node), cost)]
