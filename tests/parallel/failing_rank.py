"""A job in which rank 1 fails, in the way that the first argument names."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

from pynet.callbacks import LambdaCallback
from pynet.parallel import MPI
from tests.training.common import regression, regressor

way, folder = sys.argv[1:]
fails, (x, y) = os.environ["PMI_RANK"] == "1", regression()
Path(folder, f"{os.getpid()}.pid").touch()


def fail(*_):
    Path(folder, "time").write_text(str(time.time()))
    if way == "bad data":
        x[3, 1] = np.nan
    elif way == "lacks mpi4py":
        sys.modules["mpi4py"] = None
    elif way.startswith("exits"):
        sys.exit(0)
    elif way.startswith("SIG"):
        os.kill(os.getpid(), getattr(signal, way))
    else:
        raise KeyError("this rank's own error")


if fails and way == "lacks mpi4py":
    fail()
strategy = MPI(sharded=True)
if fails and way.endswith("before fit"):
    fail()
hooks = [LambdaCallback(on_epoch_end=fail)] if fails else []
try:
    regressor().fit(x, y, epochs=10**9, verbose=0, callbacks=hooks, strategy=strategy)
except KeyError:  # which must not leave the others waiting
    time.sleep(1000)
