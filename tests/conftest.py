"""Fixtures that any test may ask for."""

import signal
from collections import Counter

import numpy as np
import pytest

from pynet import _core, runtime
from pynet.compiler import check_device, plans
from pynet.compiler.backend import Backend
from pynet.graph import evaluation
from pynet.graph.cache import Traced

# A shell script's background job starts with Ctrl-C ignored, and tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run only each Nth test")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]


def pytest_terminal_summary(terminalreporter):
    """Give each reason for skipping once: a missing GPU skips thousands of tests."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} {reason}")


@pytest.fixture(autouse=True)
def forget_plans():
    """Keep a test that changes the compiler's choices from meeting another's plans."""
    plans._plans.clear()


@pytest.fixture
def plans_made(monkeypatch):
    """A list that gains each plan that a back end makes."""
    made, original = [], Backend.plan

    def plan(*args):
        made.append((result := original(*args))[0])
        return result

    monkeypatch.setattr(Backend, "plan", plan)
    for cache in plans._plans, evaluation._computations:  # an earlier test may have the same graph
        cache.clear()
    return made


@pytest.fixture
def traces(monkeypatch):
    """A list that gains an entry for each real trace, as opposed to a replay."""
    made, original = [], Traced.__init__
    monkeypatch.setattr(Traced, "__init__", lambda *args: made.append(original(*args)))
    return made


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def gpu():
    """Skip the test, and say why, unless CUDA can be used."""
    try:
        check_device("tests", "cuda")
    except RuntimeError as error:
        pytest.skip(str(error))


def compile_for(isa, request, monkeypatch):
    if isa == "cuda":
        request.getfixturevalue("gpu")
    monkeypatch.setattr(runtime, "isa", isa)


@pytest.fixture(params=_core.INSTRUCTION_SETS)
def cpu_isa(request, monkeypatch):
    """Run the test once for each instruction set that this processor has."""
    compile_for(request.param, request, monkeypatch)
    return request.param


@pytest.fixture(params=[*_core.INSTRUCTION_SETS, "cuda"])
def isa(request, monkeypatch):
    """Run the test once for each instruction set that this processor has, and on the GPU."""
    compile_for(request.param, request, monkeypatch)
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Run the test on each device, with all that it compiles."""
    compile_for("cuda" if request.param == "cuda" else runtime.isa, request, monkeypatch)
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def set_threads():
    """Give the test `pynet.set_num_threads`, and restore the default afterwards."""
    yield runtime.set_num_threads
    runtime.set_num_threads(None)
