"""Tables of lowering rules, and what they share."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pynet.compiler.boundary import Assign
from pynet.compiler.plan import Unit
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
from pynet.ir.rewriting import like
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Constant, Primitive, Result, Stored, Tensor


class Context:
    """What a rule may know beyond its node."""

    def __init__(
        self,
        target: Target,
        nodes: Sequence[Tensor],
        rules: "Rules",
        checks: list[Tensor],
        lower_graph: Callable[[Sequence[Tensor], Target], list[Task]],
    ) -> None:
        self.target, self.rules, self.checks, self.lower_graph = target, rules, checks, lower_graph
        self.partition = Partition(target, nodes)
        self._results = {(x.inputs[0], x.op.index): x for x in nodes if isinstance(x.op, Result)}
        self._assigned = {x.op.variable for x in nodes if isinstance(x.op, Assign)}

    def is_settled(self, x: Tensor) -> bool:
        """Say whether x is a constant, or a variable that no step changes."""
        return isinstance(owner(x).op, Constant | Stored) and owner(x) not in self._assigned

    def tag(self, node: Tensor) -> int:
        """Return the number under which the node's kernel reports a bad value."""
        self.checks.append(node)
        return len(self.checks) - 1

    def result(self, node: Tensor, index: int) -> Tensor | None:
        """Return a further result of a node, if anything reads it."""
        return self._results.get((node, index))

    def results(self, node: Tensor) -> list[Tensor]:
        """Return all of a node's results, or only the first if nothing reads another."""
        numbers = range(1, 1 + len(node.op.further_results(node)))
        if not any((node, number) in self._results for number in numbers):
            return [node]
        return [node, *(self._results.get((node, n), Result(n)(node)) for n in numbers)]

    def lower(self, op: Primitive, node: Tensor) -> list[Task]:
        """Return the tasks that compute a node with a primitive."""
        if (rule := self.rules.find(op)) is None:
            raise NotImplementedError(f"{op.label} has neither a kernel nor a body")
        return rule(op, node, self)


Lowering = Callable[[Any, Tensor, Context], list[Task]]
_Lowering = TypeVar("_Lowering", bound=Lowering)


class Rules:
    """For kinds of primitive, a function of (op, node, context) that returns the kernel calls."""

    def __init__(self, base: "Rules | None" = None) -> None:
        self.table: ChainMap[type, Lowering] = ChainMap({}, *(base.table.maps if base else ()))

    def lowers(self, *kinds: type[Primitive]) -> Callable[[_Lowering], _Lowering]:
        """Return a decorator that enters the rule for these primitives and their subclasses."""

        def register(rule: _Lowering) -> _Lowering:
            self.table.update(dict.fromkeys(kinds, rule))
            return rule

        return register

    def find(self, op: Primitive) -> Lowering | None:
        """Return a primitive's rule, if there is one."""
        return next(filter(None, map(self.table.get, type(op).__mro__)), None)


COMMON = Rules()
"""The rules for the kernels that every back end has."""
lowers = COMMON.lowers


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
    layout = {"outer": 1, "length": (1, Unit.PARTS), "inner": inner, "stride": size}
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
