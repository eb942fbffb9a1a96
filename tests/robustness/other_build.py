"""A pytest plugin that tests the native modules in the build folder $PYNET_BUILD instead."""

import importlib.util
import os
import sys
from pathlib import Path

assert "pynet" not in sys.modules
paths = [
    path
    for name in ("_core", "_cuda")
    for path in Path(os.environ["PYNET_BUILD"]).glob(f"{name}.*.so")
]
assert paths
for path in paths:
    spec = importlib.util.spec_from_file_location(f"pynet.{path.name.partition('.')[0]}", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
