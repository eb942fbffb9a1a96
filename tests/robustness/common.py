"""A small model, and processes of their own for checks that could hang, crash or leak settings."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pynet
from pynet import _core, layers

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 60  # seconds

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
with_openmp = pytest.mark.skipif(not _core.HAS_OPENMP, reason="this build has one thread")

X = np.random.default_rng(0).standard_normal((1024, 128), "float32")
Y = X[:, :4].argmax(1)


def classifier(seed=0):
    """Return a model with dropout whose steps are large enough for a team of threads."""
    pynet.utils.set_random_seed(seed)
    hidden = [layers.Dense(256, "relu"), layers.Dropout(0.1)]
    model = pynet.Sequential([pynet.Input((128,)), *hidden, layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def train(model, epochs=2):
    """Train a classifier, and return the bits of its predictions."""
    model.fit(X, Y, batch_size=256, epochs=epochs, verbose=0)
    return model.predict(X, verbose=0).tobytes()


def run_python(*arguments, **variables):
    """Run Python with these environment variables. It must end well, with nothing on stderr."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=inherited | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            output, errors = process.communicate(timeout=TIME_LIMIT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any children that hang
    assert (process.returncode, errors) == (0, ""), errors
    return output


def run_apart(function, *arguments, first="", **variables):
    """Call a module's function in a new process, after the code `first`. Return what it prints."""
    name = function.__name__
    code = f"{first}\nfrom {function.__module__} import {name}\n{name}(*{arguments!r})"
    return run_python("-c", code, **variables)


def memory_use(kind):
    """Return the bytes of a line of Linux's account of this process, such as RssAnon."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[kind].split()[0]) << 10
