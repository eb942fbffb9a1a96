"""A pytest plugin that tests the native module in the build folder $PYNET_BUILD instead."""

import importlib.util
import os
import sys
from pathlib import Path

(path,) = Path(os.environ["PYNET_BUILD"]).glob("_core*.so")
core = importlib.util.module_from_spec(importlib.util.spec_from_file_location("pynet._core", path))
core.__spec__.loader.exec_module(core)
assert "pynet" not in sys.modules
sys.modules["pynet._core"] = core


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run only each Nth test")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]
