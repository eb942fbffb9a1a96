"""The native runtime and kernels."""

from typing import Any, final

import numpy as np

from pynet.compiler.plan import Plan

OPCODES: list[str]
"""The instructions of the elementwise interpreter, in the order of their numbers."""
INSTRUCTION_SETS: dict[str, int]
"""The instruction sets that this processor runs, best last, with their vector sizes in bytes."""
MAX_DIMENSIONS: int
HAS_OPENMP: bool
COMPILER: str

def openmp_threads() -> int:
    """Return how many threads OpenMP allows the calling thread."""

@final
class Storage:
    """Aligned, zeroed memory for a variable or a constant."""

    def __init__(self, bytes: int) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def copy_from(self, other: Storage, max_threads: int, /) -> None:
        """Take on the contents of a storage of the same size."""
    def touch(self) -> None:
        """Mark the contents as changed, so that programs recompute what they derived from it."""

@final
class StorageGroup:
    """Some storages, each with the bytes of one of its floats, or 0 if it holds none."""

    def __init__(self, members: list[tuple[Storage, int]], /) -> None: ...
    def all_finite(self, max_threads: int, /) -> bool:
        """Say whether they are free of NaN and infinity."""

    def versions(self) -> list[int]:
        """Return a number for each, which grows whenever it changes."""

@final
class Permutation:
    """The numbers below `size` as int64, in an order that the seed and the round determine."""

    def __init__(self, size: int, seed: int, round: int) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Program:
    """A plan, with its kernels made for one instruction set."""

    def __init__(self, plan: Plan, isa: str) -> None: ...
    def run(
        self,
        feeds: tuple[np.ndarray[Any, Any], ...],
        outputs: tuple[np.ndarray[Any, Any], ...],
        order: Permutation | None,
        start: int,
        stop: int,
        batch_size: int,
        thread_limit: int,
        obey_openmp: bool,
        seconds: float,
        timings: np.ndarray[Any, Any] | None,
        /,
    ) -> tuple[int, int, tuple[int, int, float] | None]:
        """Step through rows `start:stop` without the GIL, until they or the seconds run out.

        Returns the first row not done, the threads used, and any fault as (tag, position, value).
        `timings`, a float64 table, gains the seconds that each thread spent in each instruction.
        """
