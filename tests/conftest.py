"""Fixtures that any test may ask for."""

import signal

import numpy as np
import pytest

from pynet import _core, runtime

# A shell script's background job starts with Ctrl-C ignored, and tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=_core.INSTRUCTION_SETS)
def isa(request, monkeypatch):
    """Run the test once for each instruction set that this processor has."""
    monkeypatch.setattr(runtime, "isa", request.param)
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def set_threads():
    """Give the test `pynet.set_num_threads`, and restore the default afterwards."""
    yield runtime.set_num_threads
    runtime.set_num_threads(None)
