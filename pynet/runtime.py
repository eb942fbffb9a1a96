"""The instruction set and the threads that programs run on."""

import math
import operator
import os
import re
from collections.abc import Iterator

import numpy as np

from pynet import _affinity
from pynet._core import COMPILER, HAS_OPENMP, INSTRUCTION_SETS, openmp_threads
from pynet._numbers import takes_numbers

VERSION = "0.1.0"
_MAX_THREADS = 1024
_USUAL_MOUNTS = (2, "/", "/sys/fs/cgroup"), (1, "/", "/sys/fs/cgroup/cpu")


def _choose_isa() -> str:
    *_, best = INSTRUCTION_SETS
    wanted = os.environ.get("PYNET_ISA", "").lower() or best
    if wanted not in INSTRUCTION_SETS:
        known = ", ".join(INSTRUCTION_SETS)
        raise ValueError(f"PYNET_ISA is {wanted!r}, but this processor offers only: {known}")
    return wanted


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())  # a group's name may hold any byte but a line feed
    except OSError:
        return ""


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _mounts(root: str) -> Iterator[tuple[int, str, str]]:
    """Yield, for each mount with CPU quotas, its cgroup version, its top group and its folder."""
    for line in _read(f"{root}/proc/self/mountinfo").split("\n"):
        match line.split(" "):
            case [_, _, _, top, folder, *_, "-", "cgroup2", _, _]:
                yield 2, _unescape(top), _unescape(folder)
            case [_, _, _, top, folder, *_, "-", "cgroup", _, flags] if "cpu" in flags.split(","):
                yield 1, _unescape(top), _unescape(folder)


def _control_groups(root: str) -> Iterator[str]:
    """Yield the folder of each control group that may limit this process: its own, and above."""
    paths = {}
    for line in _read(f"{root}/proc/self/cgroup").split("\n"):
        match line.split(":", 2):
            case [_, "", path]:
                paths[2] = path
            case [_, controllers, path] if "cpu" in controllers.split(","):
                paths[1] = path
    for version, top, folder in list(_mounts(root)) or _USUAL_MOUNTS:
        own, above = (name.rstrip("/").split("/") for name in (paths.get(version, ""), top))
        below = own[len(above) :]
        # A mount may show only other groups. ".." leads out of the process's cgroup namespace.
        if version in paths and own == above + below and ".." not in below:
            yield from ("/".join([root + folder, *below[:n]]) for n in range(len(below) + 1))


def _container_cores(root: str = "") -> int:
    """Return the cores that the tightest quota pays for, which OpenMP overlooks."""
    cores = _MAX_THREADS
    for folder in _control_groups(root):
        files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # version 2, then version 1
        match [word for name in files for word in _read(f"{folder}/{name}").split()]:
            case [quota, period] if (quota + period).isdecimal() and int(quota) and int(period):
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


isa = _choose_isa()
thread_limit = _container_cores()
obey_openmp = True


@takes_numbers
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
    _affinity.refresh()
    if obey_openmp or not HAS_OPENMP:
        return min(thread_limit, openmp_threads())
    return thread_limit


def show_config() -> None:
    """Print the version, the instruction set in use, the threads and the compiler."""
    threads = "OpenMP" if HAS_OPENMP else "built without OpenMP"
    print(
        f"pynet:           {VERSION}\n"
        f"instruction set: {isa} (available: {', '.join(INSTRUCTION_SETS)})\n"
        f"threads:         {get_num_threads()} ({threads})\n"
        f"compiler:        {COMPILER}\n"
        f"NumPy:           {np.__version__}"
    )
