"""Keeps the cores that the process was given, which OpenMP's binding of threads would take away.

With `OMP_PROC_BIND` or its kin, each copy of OpenMP's library binds the thread that loads it to its
first place. New threads, child processes and later copies then take that one core for all there is.
So after each such load, the threads get back the cores of all the places. Any other change of
affinity is the user's, and stands. `csrc/runtime/threads.cpp` unbinds the members of a team.
"""

import contextlib
import ctypes
import os
import re
import sys

_VARIABLES = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"
_BINDS = sys.platform == "linux" and not os.environ.keys().isdisjoint(_VARIABLES)

_libraries: set[bytes] = set()  # those whose binding has been undone
_cores: set[int] = set()  # of the process, when they were last looked at


def process_cores() -> set[int]:
    """Return the cores that this process may run on."""
    if sys.platform != "linux":
        return set(range(os.cpu_count() or 1))
    refresh()
    return os.sched_getaffinity(os.getpid())


def unbind() -> None:
    """Let a new thread run on all the cores, though OpenMP may have bound the one that made it."""
    if _BINDS:
        os.sched_setaffinity(0, process_cores())


def refresh() -> None:
    """Undo the binding by any copy of OpenMP that has been loaded since the last call."""
    global _cores
    if not _BINDS or os.sched_getaffinity(0) == _cores:
        return
    found = _loaded_libraries() - _libraries
    firsts, listed = [], set[int]()
    for path in found:
        with contextlib.suppress(OSError, AttributeError):  # a deleted file, or a very old copy
            library = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
            places = _places(library)
            firsts += places[:1]
            # GOMP_CPU_AFFINITY may list cores that were not given. If the library came before
            # pynet, it tells only how many were.
            cores = sorted(set().union(*places))
            listed.update(cores if _cores else cores[: library.omp_get_num_procs()])
    given = (listed & _cores or _cores) if _cores else listed
    for thread in map(int, os.listdir("/proc/self/task") if firsts else ()):
        with contextlib.suppress(OSError):  # it has ended
            if os.sched_getaffinity(thread) in firsts:
                os.sched_setaffinity(thread, given)
    _libraries.update(found)
    _cores = os.sched_getaffinity(os.getpid())


def _loaded_libraries() -> set[bytes]:
    """Return the path of each copy of OpenMP in this process. Most wheels bring their own."""
    try:
        with open("/proc/self/maps", "rb") as file:
            return set(re.findall(rb" (/.*/lib(?:gomp|omp|iomp5)[-.][^/\n]*)\n", file.read()))
    except OSError:
        return set()


def _places(library: ctypes.CDLL) -> list[set[int]]:
    """Return the cores of each place to which a copy of OpenMP binds threads."""
    places = []
    for place in range(library.omp_get_num_places()):
        cores = (ctypes.c_int * library.omp_get_place_num_procs(place))()
        library.omp_get_place_proc_ids(place, cores)
        places.append(set(cores))
    return places


class _ImportWatcher:
    """A finder that finds nothing. A package that loads OpenMP goes on to import something.

    That is the only chance to act before a child is spawned, which cannot tell afterwards that its
    one core was not meant.
    """

    def find_spec(self, *_: object) -> None:
        refresh()


if _BINDS:
    refresh()
    sys.meta_path.insert(0, _ImportWatcher())
