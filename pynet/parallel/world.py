"""The ranks of an MPI job: their messages, their cores, and how the job ends if one fails."""

import atexit
import functools
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from types import TracebackType
from typing import NoReturn, TypeVar

import numpy as np

from pynet import _affinity, _tracebacks, runtime
from pynet._extras import require
from pynet._typing import Array
from pynet.parallel import launcher

_Message = TypeVar("_Message")

_SPIN_SECONDS, _NAP_SECONDS = 0.01, 0.002


def share_of_cores(own: set[int], neighbours: Sequence[set[int]], quota: int) -> int:
    """Return a rank's threads, given the cores that it and each rank of its host may run on."""
    users = Counter(core for cores in neighbours for core in cores)
    share = sum(1 / users[core] for core in own)
    return max(1, min(int(share + 1e-9), quota // len(neighbours)))


def _add_callers(error: BaseException) -> None:
    """Extend a traceback up to the script's first frame, as if the error had gone uncaught."""
    while (trace := error.__traceback__) and (caller := trace.tb_frame.f_back):
        error.__traceback__ = TracebackType(trace, caller, caller.f_lasti, caller.f_lineno)


class World:
    """All the ranks. Every method but `abort` must be called by each, in the same order."""

    def __init__(self) -> None:
        launcher.end_job_on_error()  # this host may lack mpi4py or its library
        require("mpi4py", "train with MPI")
        self._mpi = mpi = require("mpi4py.MPI", "train with MPI")
        self._comm = mpi.COMM_WORLD.Dup()  # keeps these messages apart from the user's own
        self._operations = {"sum": mpi.SUM, "max": mpi.MAX}
        self._flag = np.zeros(1)
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        host = self._comm.Split_type(mpi.COMM_TYPE_SHARED)
        cores = _affinity.process_cores()
        self.threads = share_of_cores(cores, host.allgather(cores), runtime._container_cores())
        """This rank's part of its host's cores."""
        host.Free()
        if self.size == 1:
            launcher.check_alone(mpi.get_vendor()[0])
        else:
            self._process, self._earlier_hook = os.getpid(), sys.excepthook
            sys.excepthook = self._on_uncaught
            atexit.register(self._on_exit)

    def reduce(self, array: Array, kind: str) -> None:
        """Replace an array by the "sum" or the "max" of all ranks' arrays."""
        self._comm.Allreduce(self._mpi.IN_PLACE, array, self._operations[kind])

    def anyone(self, condition: bool) -> bool:
        """Say whether a condition holds on any rank."""
        self._flag[0] = condition
        self.reduce(self._flag, "max")
        return bool(self._flag[0])

    def table(self, *numbers: float) -> Array:
        """Return a row of these numbers for each rank."""
        rows = np.empty((self.size, len(numbers)))
        self._comm.Allgather(np.array(numbers, float), rows)
        return rows

    def gather(self, message: _Message) -> list[_Message]:
        """Return each rank's message."""
        messages: list[_Message] = self._comm.allgather(message)
        return messages

    def tell(self, message: _Message, speaker: int = 0) -> _Message:
        """Return one rank's message."""
        told: _Message = self._comm.bcast(message, speaker)
        return told

    def copy_from_first(self, array: Array) -> None:
        """Give an array the contents that it has on rank 0."""
        self._comm.Bcast(array)

    def check_all_present(self) -> None:
        """Wait for the other ranks, and raise if one is exiting instead."""
        if (present := self._roll_call(True)) < self.size:
            raise RuntimeError(
                f"fit: {self.size - present} of the {self.size} ranks exited without calling it. "
                "Every rank must call fit."
            )

    def _roll_call(self, present: bool) -> int:
        """Count the ranks that are present. The wait may be long, so it sleeps and heeds Ctrl-C."""
        count, tired = np.array([int(present)]), time.perf_counter() + _SPIN_SECONDS
        request = self._comm.Iallreduce(self._mpi.IN_PLACE, count)
        while not request.Test():
            if time.perf_counter() > tired:
                time.sleep(_NAP_SECONDS)
        return int(count[0])

    def _is_running(self) -> bool:
        """Say whether MPI can still be used: not in a forked child, nor once it is finalized."""
        return os.getpid() == self._process and not self._mpi.Is_finalized()

    def _on_exit(self) -> None:
        if self._is_running():
            self._roll_call(False)

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if self._is_running():
            self.abort(error)
        self._earlier_hook(kind, error, trace)

    def abort(self, error: BaseException) -> NoReturn:
        """Print an error's traceback, and end all ranks, which may be waiting for this one."""
        try:
            _add_callers(error)
            _tracebacks.hide_frames(error)
            # In one write, so that the reports of several ranks don't mingle.
            report = "".join(traceback.format_exception(error))
            sys.stderr.write(f"Rank {self.rank} of {self.size} failed:\n{report}")
            launcher.deliver_output()
        finally:
            self._comm.Abort(1)
            os._exit(1)


@functools.cache
def join() -> World:
    """Return the ranks of this job. The first call starts MPI."""
    return World()
