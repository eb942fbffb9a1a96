"""The CPU back end: from a simplified graph to a plan for the native runtime."""

from collections.abc import Sequence

from pynet import _core
from pynet.compiler.cpu.canonical import canonicalize
from pynet.compiler.cpu.lowering import lower
from pynet.compiler.cpu.memory import plan_memory
from pynet.compiler.cpu.schedule import schedule
from pynet.compiler.cpu.tasks import Target
from pynet.compiler.plan import Plan, Port
from pynet.graph.tensor import Tensor


def make_plan(
    roots: Sequence[Tensor], feeds: list[Port], outputs: list[Port], typical_rows: int, isa: str
) -> tuple[Plan, list[Tensor]]:
    """Return the plan, and the node behind each tag that its kernels may report a fault with."""
    target = Target(typical_rows, _core.INSTRUCTION_SETS[isa])
    tasks, checks = lower(canonicalize(roots, target), target)
    prologue, step = schedule(tasks)
    buffers, phases = plan_memory(prologue, step)
    return Plan(buffers, feeds, outputs, phases[: len(prologue)], phases[len(prologue) :]), checks
