"""The CUDA back end: a plan of whole kernel calls, one after another, and the data for it."""

from collections.abc import Sequence

from pynet.compiler.cuda import lower_convolutions  # noqa: F401 (it registers its rules)
from pynet.compiler.plan import Plan, Port
from pynet.compiler.planning.canonical import canonicalize
from pynet.compiler.planning.lowering import lower
from pynet.compiler.planning.memory import plan_memory
from pynet.compiler.planning.schedule import schedule
from pynet.compiler.planning.tasks import Target
from pynet.graph.tensor import Tensor

_WARP_BYTES = 128


def make_plan(
    roots: Sequence[Tensor], feeds: list[Port], outputs: list[Port], typical_rows: int
) -> tuple[Plan, list[Tensor]]:
    """Return the plan, and the node behind each tag that its kernels may report a fault with."""
    tasks, checks = lower(canonicalize(roots), Target(typical_rows, _WARP_BYTES, is_cpu=False))
    prologue, step = (
        [[[task]] for phase in phases for loop in phase for task in loop]
        for phases in schedule(tasks)
    )
    return plan_memory(prologue, step, feeds, outputs, sliced=False), checks
