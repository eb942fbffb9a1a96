"""Files stay in the page cache, so loading is timed without the disk and saving with it."""

import os
import subprocess
import sys

import pytest
import safetensors.numpy

import pynet
from pynet import layers

FIRST_PREDICTION = "import sys, pynet; pynet.models.load_model(sys.argv[1]).predict([[0] * 64])"
SCRIPTS = {"import": "import sys, pynet", "first_prediction": FIRST_PREDICTION}


def save_durably(arrays, path):
    """`save_file` returns before the data is on the disk; pynet's `save` does not."""
    safetensors.numpy.save_file(arrays, path)
    with open(path, "rb") as file:
        os.fsync(file.fileno())


@pytest.mark.parametrize("contender", ["pynet", "safetensors"])
@pytest.mark.parametrize("case", ["save", "load"])
def test_large_model(measure, case, contender, tmp_path):
    """A model of 100 MB, with pynet's checksum, beside the bare arrays in safetensors."""
    model = pynet.Sequential([pynet.Input((2500,)), *(layers.Dense(2500) for _ in range(4))])
    arrays, path = {weight.name: weight.numpy() for weight in model.weights}, tmp_path / "m.pynet"
    save, load = {
        "pynet": (model.save, pynet.models.load_model),
        "safetensors": (lambda path: save_durably(arrays, path), safetensors.numpy.load_file),
    }[contender]
    save(path)
    measure(lambda: (save if case == "save" else load)(path))
    path.unlink()


@pytest.mark.benchmark(min_rounds=10)
@pytest.mark.parametrize("contender", ["pynet"])
@pytest.mark.parametrize("case", SCRIPTS)
def test_small_model(measure, case, contender, tmp_path, monkeypatch):
    """A whole process that loads a small model and predicts once, and one that only imports."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # an installed copy has bytecode
    hidden = [layers.Dense(30, "relu"), layers.BatchNormalization(), layers.Dropout(0.2)]
    model = pynet.Sequential([pynet.Input((64,)), *hidden, layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit([[0.0] * 64] * 2, [0, 1], verbose=0)
    model.save(path := tmp_path / "m.pynet")
    measure(lambda: subprocess.run([sys.executable, "-c", SCRIPTS[case], path], check=True))
