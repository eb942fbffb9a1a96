"""What can be told of an MPI launcher, and asked of it, without the MPI library."""

import contextlib
import os
import signal
import sys
import time
from types import TracebackType

# What launchers tell a process, nearest launcher first, with the value that means it is alone.
_VARIABLES = {
    "OMPI_COMM_WORLD_SIZE": "1",
    "PMI_SIZE": "1",
    "SLURM_STEP_NUM_TASKS": "1",
    "PMIX_RANK": "0",
}
_FORWARDING_SECONDS = 0.2


def check_alone(library: str) -> None:
    """Raise if a launcher started several processes, though MPI says that this one is alone."""
    name = next((name for name in _VARIABLES if name in os.environ), None)
    if name is not None and os.environ[name] != _VARIABLES[name]:
        raise RuntimeError(
            f"MPI: a launcher started several processes ({name}={os.environ[name]}), but each "
            "believes that it is alone. The launcher doesn't match the library that mpi4py uses, "
            f"{library}: use that library's mpiexec, or give srun the --mpi option that suits it."
        )


def deliver_output() -> None:
    """Give the launcher time to pass on what was printed, which it may drop when a job aborts."""
    for stream in sys.stderr, sys.stdout:
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    time.sleep(_FORWARDING_SECONDS)


def end_job_on_error() -> None:
    """Under MPICH, make an uncaught error end this process by a signal, after its traceback.

    Its mpiexec takes no notice of a rank that exits before it starts MPI, so the others would
    wait for ever. It does end the job for a signal.
    """
    if os.environ.get("PMI_SIZE", "1") == "1":
        return
    earlier_hook, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        earlier_hook(kind, error, trace)
        if os.getpid() == process and not hasattr(sys, "ps1"):  # not a fork, nor at a prompt
            deliver_output()
            signal.raise_signal(signal.SIGKILL)

    sys.excepthook = hook
