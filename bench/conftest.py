"""Times each contender, and ends the run with the table of ratios.

A benchmark takes the parameters `case`, which is its row, and `contender`; any others name its
column.
"""

import gc
import time

import pytest
import torch

import pynet
from bench import SETTLING_SECONDS, keep_freed_memory
from bench.report import SUBJECT, Report

REPORT = pytest.StashKey[Report]()


def pytest_configure(config):
    config.stash[REPORT] = Report()
    keep_freed_memory()
    torch.set_num_threads(pynet.get_num_threads())


def pytest_itemcollected(item):
    if item.callspec.params["contender"] != SUBJECT:
        item.add_marker(pytest.mark.peer)


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash[REPORT].lines():
        terminalreporter.write_line(line)


@pytest.fixture
def own_heap():
    """Hide the peers' objects from the collector, which would walk them during long chains."""
    gc.freeze()
    gc.collect()
    yield
    gc.unfreeze()


@pytest.fixture
def no_subnormals(contender):
    """Gradients vanish along a long loop, and PyTorch is slow on subnormals unless it is told."""
    torch.set_flush_denormal(contender == "torch")
    yield
    torch.set_flush_denormal(False)


@pytest.fixture
def measure(benchmark, request):
    """Give a function that times `work`, which makes `steps` steps, and returns its result."""
    column = dict(request.node.callspec.params)
    case, contender = column.pop("case"), column.pop("contender")
    title = request.function.__doc__.removesuffix(".")

    def measure(work, steps=1):
        if benchmark.disabled:
            return benchmark(work)
        time.sleep(SETTLING_SECONDS)
        work()  # compiles, and wakes this library's threads
        result = benchmark(work)
        seconds = benchmark.stats["min"] / steps
        request.config.stash[REPORT].add(title, case, " ".join(column.values()), contender, seconds)
        return result

    return measure
