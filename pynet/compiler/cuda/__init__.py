"""The CUDA back end."""

from collections.abc import Sequence

from pynet.compiler.backend import Backend
from pynet.compiler.cuda.executable import CudaExecutable
from pynet.compiler.cuda.lower_convolutions import RULES
from pynet.compiler.planning.schedule import Phases, schedule
from pynet.compiler.planning.tasks import Task


class Cuda(Backend):
    """Runs whole kernel calls, one after another."""

    rules, executable, slices = RULES, CudaExecutable, False

    def schedule(self, tasks: Sequence[Task]) -> tuple[Phases, Phases]:
        prologue, step = (
            [[[task]] for phase in phases for loop in phase for task in loop]
            for phases in schedule(tasks)
        )
        return prologue, step
