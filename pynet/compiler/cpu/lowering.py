"""Turns each node of a canonical graph into kernel calls."""

from collections.abc import Sequence

# Importing these modules registers their rules.
from pynet.compiler.cpu import lower_arrays, lower_images, lower_products  # noqa: F401
from pynet.compiler.cpu.bytecode import elementwise_task
from pynet.compiler.cpu.fusion import BY_PRODUCTS, ELEMENTWISE, group_nodes
from pynet.compiler.cpu.rules import RULES, Context
from pynet.compiler.cpu.tasks import Target, Task
from pynet.compiler.rewriting import count_uses
from pynet.graph.tensor import Tensor, in_order


def lower(roots: Sequence[Tensor], target: Target) -> tuple[list[Task], list[Tensor]]:
    """Return the tasks in dependency order, and the node behind each tag of a run-time check."""
    nodes = in_order(roots)
    uses = count_uses(nodes)
    by_products = {node.inputs[0]: node for node in nodes if isinstance(node.op, BY_PRODUCTS)}
    context = Context(target, by_products)
    tasks = []
    for group in group_nodes(nodes):
        node = group[0]
        if isinstance(node.op, ELEMENTWISE):
            tasks.append(elementwise_task(group, uses, target))
        else:
            tasks += RULES[type(node.op)](node.op, node, context)
    return tasks, context.checks
