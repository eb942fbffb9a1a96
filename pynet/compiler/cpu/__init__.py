"""The CPU back end, of which there is one for each instruction set."""

from collections.abc import Sequence

from pynet.compiler.backend import Backend
from pynet.compiler.cpu.algorithms import choose_algorithms
from pynet.compiler.cpu.lower_convolutions import RULES
from pynet.compiler.planning.tasks import Target
from pynet.ir.tensor import Tensor


class Cpu(Backend):
    """Takes slices of rows through many kernels, and picks an algorithm for each convolution."""

    rules = RULES

    def optimize(self, roots: Sequence[Tensor], target: Target) -> list[Tensor]:
        return choose_algorithms(roots, target)
