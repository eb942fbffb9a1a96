"""Each script runs in a new process. pynet's time includes importing NumPy."""

import subprocess
import sys

import pytest

FIRST_EPOCH = """
import pynet
import numpy as np

x = np.linspace(0, 1, 1024 * 64, dtype="float32").reshape(1024, 64)
model = pynet.Sequential(
    [pynet.Input((64,)), pynet.layers.Dense(30, "relu"), pynet.layers.Dense(10, "softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, np.arange(1024) % 10, verbose=0)
"""
SCRIPTS = {"import": "import pynet", "first_epoch": FIRST_EPOCH}


@pytest.mark.benchmark(min_rounds=10)
@pytest.mark.parametrize("contender", ["pynet", "numpy"])
@pytest.mark.parametrize("case", SCRIPTS)
def test_startup(measure, case, contender, monkeypatch):
    """Start-up of a whole process, beside one that only imports NumPy."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # an installed copy has bytecode
    script = SCRIPTS[case] if contender == "pynet" else "import numpy"
    measure(lambda: subprocess.run([sys.executable, "-c", script], check=True))
