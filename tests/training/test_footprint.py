import subprocess
import sys

import pytest

TRAINING = """
import re, sys
import numpy as np
import pynet

def peak_bytes():
    # Not getrusage, whose peak a new process inherits from its parent.
    return 1024 * int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])

dtype, path = sys.argv[1:]
shape = (16_000, 4096 // np.dtype(dtype).itemsize)
x = np.memmap(path, dtype, "w+", shape=shape) if path else np.empty(shape, dtype)
x[:] = 1
y = np.arange(len(x)) % 2
model = pynet.Sequential([pynet.layers.Dense(2, "softmax")])
model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])

def work(x, y):
    model.fit(x, y, validation_split=0.3, class_weight={0: 2}, verbose=0)
    model.evaluate(x[::2], y[::2], verbose=0)
    model.predict(x)

work(x[:100], y[:100])
before = peak_bytes()
work(x, y)
print((peak_bytes() - before) / x.nbytes)
"""


def run(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("dtype", "mapped"), [("uint8", False), ("float64", False), ("f4", True)])
def test_training_adds_no_copy_of_the_data(dtype, mapped, tmp_path):
    assert float(run(TRAINING, dtype, str(tmp_path / "x") if mapped else "")) < 0.2


def test_importing_and_training_load_no_package_but_numpy():
    code = """
import sys
before = set(sys.modules)
import pynet
model = pynet.Sequential([pynet.layers.Dense(1)])
model.compile("adam", "mse")
model.fit([[1]], [1], verbose=0)
loaded = {name for name in set(sys.modules) - before if getattr(sys.modules[name], "__file__", 0)}
print(*sorted({name.partition(".")[0] for name in loaded} - sys.stdlib_module_names))
"""
    assert run(code).split() == ["numpy", "pynet"]
