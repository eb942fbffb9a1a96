"""The instruction set and the threads that programs run on."""

import math
import operator
import os

import numpy as np

from pynet import _core

_MAX_THREADS = 1024


def _choose_isa() -> str:
    *_, best = _core.INSTRUCTION_SETS
    wanted = os.environ.get("PYNET_ISA", "").lower() or best
    if wanted not in _core.INSTRUCTION_SETS:
        known = ", ".join(_core.INSTRUCTION_SETS)
        raise ValueError(f"PYNET_ISA is {wanted!r}, but this processor offers only: {known}")
    return wanted


def _container_cores(root: str = "/sys/fs/cgroup") -> int:
    """Return the cores that the control group's quota pays for, which OpenMP overlooks."""
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        try:
            words = []
            for name in names:
                with open(f"{root}/{name}") as file:
                    words += file.read().split()
        except OSError:
            continue
        if words[0] not in ("max", "-1"):
            return math.ceil(int(words[0]) / int(words[1]))
    return _MAX_THREADS


isa = _choose_isa()
thread_limit = _container_cores()
obey_openmp = True


def set_num_threads(count: int | None) -> None:
    """Let pynet use up to `count` threads, or as many as the system allows if it is None.

    Small jobs use fewer. Results have the same bits for any number.
    """
    global thread_limit, obey_openmp
    if count is not None and not 1 <= operator.index(count) <= _MAX_THREADS:
        raise ValueError(f"set_num_threads: count must be in 1..{_MAX_THREADS}, not {count}")
    thread_limit = _container_cores() if count is None else int(count)
    obey_openmp = count is None


def get_num_threads() -> int:
    """Return the most threads that a call may use.

    By default that follows `OMP_NUM_THREADS`, threadpoolctl, CPU affinity and container quotas.
    """
    if obey_openmp or not _core.HAS_OPENMP:
        return min(thread_limit, _core.openmp_threads())
    return thread_limit


def show_config() -> None:
    """Print the version, the instruction set in use, the threads and the compiler."""
    from pynet import __version__

    threads = "OpenMP" if _core.HAS_OPENMP else "built without OpenMP"
    print(
        f"pynet:           {__version__}\n"
        f"instruction set: {isa} (available: {', '.join(_core.INSTRUCTION_SETS)})\n"
        f"threads:         {get_num_threads()} ({threads})\n"
        f"compiler:        {_core.COMPILER}\n"
        f"NumPy:           {np.__version__}"
    )
