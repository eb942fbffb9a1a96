"""No module gets around the layers of pyproject.toml by looking names up in the root package."""

import re
from pathlib import Path

import pynet

PACKAGE = Path(pynet.__file__).parent
MAY_IMPORT_THE_ROOT = (
    "graph/",  # `x + y` and `x.eval()` need the operations and the compiler, which need tensors
    "interop/",  # its files record the version
    "saving/values.py",  # a file may name any public class or function
)


def test_only_a_few_modules_import_the_root_package():
    importers = [
        file.relative_to(PACKAGE).as_posix()
        for file in PACKAGE.rglob("*.py")
        if re.search(r"^ *import pynet\b", file.read_text("utf-8"), re.MULTILINE)
    ]
    assert "graph/tensor.py" in importers
    assert [name for name in importers if not name.startswith(MAY_IMPORT_THE_ROOT)] == []
