"""What a device gives the compiler: its rules, its passes, its schedule and its loader."""

from collections.abc import Sequence

from pynet.compiler.executable import Executable
from pynet.compiler.plan import Plan, Port
from pynet.compiler.planning.canonical import canonicalize
from pynet.compiler.planning.lowering import lower
from pynet.compiler.planning.memory import plan_memory
from pynet.compiler.planning.rules import Rules
from pynet.compiler.planning.schedule import Phases, schedule
from pynet.compiler.planning.tasks import Target, Task
from pynet.ir.loops import Scan
from pynet.ir.tensor import Alias, Primitive, Tensor
from pynet.ops.elementwise import Map


class Backend:
    """A way to run graphs. A primitive that it has no rule for is expanded into its body."""

    rules: Rules
    executable: type[Executable] = Executable
    slices = True
    """Whether work goes through caches in slices, which packing and partial sums serve."""

    def __init__(self, name: str, vector_bytes: int) -> None:
        self.name, self.vector_bytes = name, vector_bytes

    def supports(self, op: Primitive) -> bool:
        """Say whether a primitive needs no expansion."""
        if isinstance(op, Scan):
            return all(self.supports(x.op) for x in op.nodes)
        is_basic = isinstance(op, Map | Alias) or type(op).body is Primitive.body
        return is_basic or self.rules.find(op) is not None

    def optimize(self, roots: Sequence[Tensor], target: Target) -> list[Tensor]:
        """Return the roots of an equal graph, in the forms that the rules take."""
        return canonicalize(roots)

    def schedule(self, tasks: Sequence[Task]) -> tuple[Phases, Phases]:
        """Return the phases of the prologue and of the step."""
        return schedule(tasks)

    def plan(
        self, roots: Sequence[Tensor], feeds: list[Port], outputs: list[Port], target: Target
    ) -> tuple[Plan, list[Tensor]]:
        """Return the plan, and the node behind each tag that a kernel may report a fault with."""
        checks: list[Tensor] = []
        tasks = lower(roots, target, self.rules, self.optimize, checks)
        return plan_memory(*self.schedule(tasks), feeds, outputs, self.slices), checks
