"""The table of lowering rules, and what they share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pynet.compiler.boundary import Assign
from pynet.compiler.plan import Unit
from pynet.compiler.planning.fusion import BY_PRODUCTS
from pynet.compiler.planning.partition import Partition
from pynet.compiler.planning.tasks import (
    ELEMENT_COST,
    Access,
    Partial,
    Target,
    Task,
    elements_of,
    extent_of,
    owner,
    sliced,
)
from pynet.compiler.rewriting import like
from pynet.graph.leaves import Constant, Stored
from pynet.graph.tensor import Primitive, Tensor, known_size


class Context:
    """What a rule may know beyond its node."""

    def __init__(self, target: Target, nodes: Sequence[Tensor]) -> None:
        self.target = target
        self.partition = Partition(target, nodes)
        self.checks: list[Tensor] = []
        self._by_products = {x.inputs[0]: x for x in nodes if isinstance(x.op, BY_PRODUCTS)}
        self._assigned = {x.op.variable for x in nodes if isinstance(x.op, Assign)}

    def is_settled(self, x: Tensor) -> bool:
        """Say whether x is a constant, or a variable that no step changes."""
        return isinstance(owner(x).op, Constant | Stored) and owner(x) not in self._assigned

    def tag(self, node: Tensor) -> int:
        """Return the number under which the node's kernel reports a bad value."""
        self.checks.append(node)
        return len(self.checks) - 1

    def results(self, node: Tensor) -> list[Tensor]:
        """Return the node, and its by-product if anything reads that."""
        return [node, self._by_products[node]] if node in self._by_products else [node]


_Rule = TypeVar("_Rule", bound=Callable[[Any, Tensor, Context], list[Task]])
RULES: dict[type[Primitive], Callable[[Any, Tensor, Context], list[Task]]] = {}


def lowers(*kinds: type[Primitive]) -> Callable[[_Rule], _Rule]:
    """Register a function of (op, node, context) as the rule for these primitives."""

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def by_rows(kernel: str, node: Tensor, parameters: dict[str, Any], cost: float = 0.0) -> Task:
    """Return the task of a kernel that maps the node's inputs to the node, row by row."""
    return Task(kernel, node.dtype, rows_or_whole(node), node.inputs, [node], parameters, cost)


def rows_or_whole(node: Tensor) -> int | None:
    """Return the extent of a task that can be cut only along rows."""
    return None if node.has_rows else 1


def in_parts(
    kernel: str, node: Tensor, parameters: dict[str, Any], context: Context, cost: float = 0.0
) -> list[Task]:
    """Return a task that sums each part of the rows, and one that adds up the parts."""
    partial, size, extent = like(node, Partial()), known_size(node.shape), extent_of(node)
    inner = elements_of(node, extent)
    layout = {"outer": 1, "length": (1, Unit.PARTS), "inner": inner, "step": size}
    summing = Task(kernel, node.dtype, None, node.inputs, [Access(partial)], parameters, cost)
    summing.parts = context.partition.parts
    reading = size * summing.parts * ELEMENT_COST
    return [
        summing,
        Task("sum", node.dtype, extent, [sliced(partial, extent)], [node], layout, reading),
    ]


def checking(task: Task, node: Tensor, context: Context) -> Task:
    """Return the task, set to report a bad value in the node's name before any update."""
    task.parameters["tag"], task.can_fail = context.tag(node), True
    return task
