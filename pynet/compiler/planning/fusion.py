"""Groups the elementwise nodes that can run in one pass over memory."""

from collections import defaultdict
from collections.abc import Sequence

from pynet.compiler.boundary import Assign
from pynet.compiler.planning.levels import delay_to_join, earliest_levels, join
from pynet.compiler.planning.lower_loops import Store
from pynet.compiler.planning.views import View
from pynet.ir.tensor import Constant, Result, Stored, Tensor
from pynet.ops.elementwise import Cast, Map
from pynet.ops.shaping import Reshape

ELEMENTWISE = Map, Cast, Assign


def _origin(x: Tensor) -> Tensor:
    while isinstance(x.op, Reshape | View | Result):
        x = x.inputs[0]
    return x


def group_nodes(nodes: Sequence[Tensor]) -> list[list[Tensor]]:
    """Return the nodes behind each kernel call, in an order in which the calls can run."""
    edges: dict[Tensor, list[tuple[Tensor, bool]]] = {}
    readers = defaultdict(list)
    assignments = [node for node in nodes if isinstance(node.op, Assign)]
    for node in [*(node for node in nodes if not isinstance(node.op, Assign)), *assignments]:
        if isinstance(node.op, Constant | Stored) or _origin(node) is not node:
            continue
        edges[node] = []
        for source in node.inputs:
            origin = _origin(source)
            aligned = (
                isinstance(node.op, ELEMENTWISE) and origin is source and source.shape == node.shape
            )
            if isinstance(origin.op, Stored):
                readers[origin].append((node, aligned))
            elif not isinstance(origin.op, Constant):
                edges[node].append((origin, aligned and isinstance(origin.op, ELEMENTWISE)))
        if isinstance(node.op, Assign):
            edges[node] += readers[node.op.variable]
    # With assignments last, all that only feeds them, such as an optimizer, is drawn up to them.
    floors = dict.fromkeys(assignments, len(edges))
    # What a loop keeps of a step can wait for them, unless it is a state that they overwrite.
    floors |= {x: 2 * len(edges) for x in edges if isinstance(x.op, Store) and edges[x]}
    levels = earliest_levels(edges, floors)
    delay_to_join(edges, levels, {})
    return join(edges, levels)
