"""The documents' code and the examples run as they are written."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

from tests.datasets.files import PUBLISHED

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CHECKED_BELOW = {"digits.py", "fashion_mnist.py"}
EXAMPLES = sorted(file for file in ROOT.glob("examples/*.py") if file.name not in CHECKED_BELOW)


def code_of(page):
    """Return a page's Python blocks as one script, with each line at its number in the page."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script


def run(folder, *arguments):
    """Run Python in a process of its own, so that no setting leaks, and return what it prints."""
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def accuracy_in(output):
    return float(re.search(r"^Test accuracy: ([\d.]+)%$", output, re.MULTILINE)[1])


def test_only_python_blocks_are_taken_from_a_page():
    page = "```python\na = 1\n```\n```py\nb = 2\n```\n- Item\n  ```python\n  c = 3\n  ```\n"
    assert code_of(page) == "\na = 1\n\n\n\n\n\n\nc = 3\n"


@pytest.mark.parametrize("file", PAGES + EXAMPLES, ids=lambda file: str(file.relative_to(ROOT)))
def test_code_runs(file, tmp_path):
    if file.suffix == ".md":
        script = tmp_path / f"{file.stem}_page.py"
        script.write_text(code_of(file.read_text("utf-8")), "utf-8")
        file = script
    run(tmp_path, file)


def test_the_demo_learns_the_digits_and_draws_a_picture(tmp_path):
    assert accuracy_in(run(tmp_path, ROOT / "examples/digits.py")) > 97
    assert np.ptp(matplotlib.image.imread(tmp_path / "digits.png")) > 0.5


def test_the_fashion_example_trains_on_the_folder_that_it_is_given(tmp_path):
    for name, content in PUBLISHED.items():
        (tmp_path / name).write_bytes(content)
    output = run(tmp_path, ROOT / "examples/fashion_mnist.py", tmp_path)
    assert "Epoch 5/5" in output
    assert accuracy_in(output) in (0, 50, 100)  # there are two test images
