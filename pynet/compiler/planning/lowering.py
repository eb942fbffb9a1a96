"""Turns each node of a canonical graph into kernel calls."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

# Importing these modules registers their rules.
from pynet.compiler.planning import (  # noqa: F401
    lower_arrays,
    lower_loops,
    lower_pooling,
    lower_products,
    lower_sorting,
)
from pynet.compiler.planning.bytecode import elementwise_task
from pynet.compiler.planning.fusion import ELEMENTWISE, group_nodes
from pynet.compiler.planning.lower_lookups import sparse_gradient_of, sparse_update_task
from pynet.compiler.planning.rules import Context, Rules
from pynet.compiler.planning.tasks import Target, Task
from pynet.compiler.planning.time_major import to_time_major
from pynet.compiler.planning.views import to_views
from pynet.ir.rewriting import count_uses, rewrite
from pynet.ir.tensor import Tensor, in_order
from pynet.ops.elementwise import opcode_of


def lower(
    roots: Sequence[Tensor],
    target: Target,
    rules: Rules,
    optimize: Callable[[Sequence[Tensor], Target], list[Tensor]],
    checks: list[Tensor],
) -> list[Task]:
    """Return the tasks in dependency order. `checks` gains the node behind each fault's tag."""
    nodes = in_order(roots := rewrite(to_time_major(optimize(roots, target)), to_views))
    copied = [x.inputs[0] for x in nodes if opcode_of(x) == "copy"]
    if len(set(copied)) < len(copied):
        nodes = in_order(rewrite(roots))  # merges equal copies
    uses = count_uses(nodes)
    inner = functools.partial(lower, rules=rules, optimize=optimize, checks=checks)
    context = Context(target, nodes, rules, checks, inner)
    groups = group_nodes(nodes)
    sparse = {
        group[0]: gradient
        for group in groups
        if target.slices
        and not target.repeats
        and isinstance(group[0].op, ELEMENTWISE)
        and (gradient := sparse_gradient_of(group, uses, context)) is not None
    }
    never_made = set(sparse.values())
    tasks = []
    for group in groups:
        node = group[0]
        if node in sparse:
            new = [sparse_update_task(group, sparse[node], uses, context)]
        elif isinstance(node.op, ELEMENTWISE):
            new = [elementwise_task(group, uses, target)]
        else:
            new = [] if node in never_made else context.lower(node.op, node)
        for task in new:
            task.scope = Counter(member.scope for member in group).most_common(1)[0][0]
        tasks += new
    return tasks
