"""Starts real ranks on this machine."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
MPIEXEC = Path(sys.executable).with_name("mpiexec")  # that of the package mpich
TIME_LIMIT = 120  # seconds


def launch(ranks, *arguments, folder=ROOT, options=()):
    """Run Python on that many ranks. mpiexec itself ends them all if they outlast the limit."""
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return subprocess.run(
        [MPIEXEC, *options, "-n", str(ranks), sys.executable, *map(str, arguments)],
        cwd=folder,
        env=inherited | {"MPIEXEC_TIMEOUT": str(TIME_LIMIT), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT + 10,
    )
