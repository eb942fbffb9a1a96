"""The CPU back end: from a simplified graph to a plan for the native runtime."""

from collections.abc import Sequence

from pynet import _core
from pynet.compiler.cpu import lower_convolutions  # noqa: F401 (it registers its rules)
from pynet.compiler.cpu.algorithms import choose_algorithms
from pynet.compiler.plan import Plan, Port
from pynet.compiler.planning.lowering import lower
from pynet.compiler.planning.memory import plan_memory
from pynet.compiler.planning.schedule import schedule
from pynet.compiler.planning.tasks import Target
from pynet.graph.tensor import Tensor


def make_plan(
    roots: Sequence[Tensor], feeds: list[Port], outputs: list[Port], typical_rows: int, isa: str
) -> tuple[Plan, list[Tensor]]:
    """Return the plan, and the node behind each tag that its kernels may report a fault with."""
    target = Target(typical_rows, _core.INSTRUCTION_SETS[isa])
    tasks, checks = lower(choose_algorithms(roots, target), target)
    return plan_memory(*schedule(tasks), feeds, outputs, sliced=True), checks
