"""The native CUDA runtime and kernels. Only a build with PYNET_CUDA has this module."""

from collections.abc import Sequence
from typing import Any, TypeAlias, final

import numpy as np

from pynet.compiler.plan import Plan

def check_device() -> None:
    """Raise a RuntimeError that says why, unless there is a driver and a GPU that can be used."""

def free_bytes() -> int:
    """Return how much of the GPU's memory is free."""

@final
class Memory:
    """Bytes on the GPU."""

    def __init__(self, bytes: int) -> None: ...
    def write(self, offset: int, source: np.ndarray[Any, Any], /) -> None:
        """Copy a contiguous array in."""
    def read(self, target: np.ndarray[Any, Any], /) -> None:
        """Fill a contiguous array."""

Feed: TypeAlias = tuple[Memory, int, Memory | None, Memory | None] | None
"""Values, the bytes of each, and a sparse matrix's starts and columns; or None if never read."""

@final
class Program:
    """A plan, with its kernels."""

    def __init__(self, plan: Plan) -> None: ...
    def run(
        self,
        feeds: Sequence[Feed],
        outputs: Sequence[Memory],
        order: Memory | None,
        start: int,
        stop: int,
        batch_size: int,
        seconds: float,
        /,
    ) -> tuple[int, tuple[int, int, float] | None]:
        """Step through rows `start:stop` without the GIL, until they or the seconds run out.

        Returns the first row not done, and any fault as (tag, position, value).
        """
