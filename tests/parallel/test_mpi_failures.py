"""However one rank fails, the whole job ends. Then, what needs no second rank."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.parallel.launching import ROOT, TIME_LIMIT, launch

SECONDS_TO_END = 10


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("way", "texts"),
    [
        ("raises", ["Rank 1 of 2 failed", "in fail\n", "this rank's own error"]),
        ("raises before fit", ["Rank 1 of 2 failed", "in fail\n", "this rank's own error"]),
        ("lacks mpi4py", ["pip install mpi4py"]),
        ("bad data", ["Rank 1 of 2 failed", "NaN", "row 3"]),
        ("exits", ["SystemExit"]),
        ("exits before fit", ["1 of the 2 ranks exited without calling it"]),
        ("SIGINT", ["KeyboardInterrupt"]),
        ("SIGKILL", []),
    ],
)
def test_a_failing_rank_ends_the_job(way, texts, tmp_path):
    job = launch(2, "-m", "tests.parallel.failing_rank", way, tmp_path)
    deadline = float((tmp_path / "time").read_text()) + SECONDS_TO_END
    while any(is_running(file.stem) for file in tmp_path.glob("*.pid")) and time.time() < deadline:
        time.sleep(0.05)
    assert time.time() < deadline
    assert job.returncode != 0
    for text in texts:
        assert text in job.stderr


SWEEP = """
import os, sys, time, pynet, pynet.parallel
assert sys.excepthook is sys.__excepthook__
if os.environ["PMI_RANK"] == "1":
    raise KeyError("this run's own error")
time.sleep(1)
print("finished")
"""


def test_runs_that_only_share_a_launcher_fail_alone():
    job = launch(2, "-c", SWEEP)
    assert "this run's own error" in job.stderr
    assert job.stdout == "finished\n"


def run_alone(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", f"import sys, pynet\n{code}"],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT,
    )


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_launcher_that_the_library_does_not_understand_is_an_error(variable):
    job = run_alone("pynet.parallel.MPI()", **{variable: "2"})
    assert job.returncode != 0
    assert f"({variable}=2), but each believes that it is alone" in job.stderr


def test_mpi4py_is_imported_only_for_the_strategy_and_named_if_it_is_missing():
    code = "kind = pynet.parallel.MPI\nassert 'mpi4py' not in sys.modules\n"
    job = run_alone(code + "sys.modules['mpi4py'] = None\nkind()")
    assert job.stderr.endswith("pip install mpi4py\n")


ONE_RANK = """
import numpy as np, pytest
from pynet import layers, ops
from tests.training.common import regression, regressor, stack
x, y = regression()
strategy = pynet.parallel.MPI()
assert (strategy.rank, strategy.size) == (0, 1)
losses = [regressor().fit(x, y, strategy=each).history["loss"] for each in (strategy, None)]
np.testing.assert_allclose(*losses, 1e-6)
with pytest.raises(ValueError, match="row 0"):
    regressor().fit(x * np.nan, y, strategy=strategy)
with pytest.raises(ValueError, match='Slice in "mixer" relates the rows'):
    mixer = layers.Lambda(lambda x: ops.flip(x, 0), name="mixer")
    stack(layers.Dense(1), mixer).fit(x, y, strategy=strategy)
"""


def test_without_a_launcher_there_is_one_rank_and_errors_are_raised_as_usual():
    job = run_alone(ONE_RANK, SLURM_NTASKS="8")  # as in a batch script, outside srun
    assert job.returncode == 0, job.stderr
