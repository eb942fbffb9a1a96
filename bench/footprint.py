"""Peak memory beside PyTorch's, and its growth with rows, image sizes and dropped models.

python -m bench.footprint (Linux)
"""

import pickle
import subprocess
import sys

from bench.workloads import WORKLOADS

MEGABYTES = """
import re
def megabytes(field):
    return int(re.search(field + ":(.*)kB", open("/proc/self/status").read())[1]) * 1024 / 1e6
"""
# The job arrives as a pickle, because the module that makes it imports PyTorch.
PYNET = """
import pickle, sys
model, x, y, batch = pickle.load(sys.stdin.buffer)
model.fit(x, y, batch_size=batch, verbose=0)
print(megabytes("VmHWM"))
"""
TORCH = """
import sys
from bench.torch_peer import Torch
from bench.workloads import WORKLOADS
Torch(WORKLOADS[sys.argv[1]]()).fit()
print(megabytes("VmHWM"))
"""
GROWTH = """
import pickle, sys, timeit
import numpy as np
model, x, y, batch = pickle.load(sys.stdin.buffer)
model.fit(x, y, batch_size=batch, verbose=0)
x, y = (np.resize(array, (int(sys.argv[2]), *array.shape[1:])) for array in (x, y))
work = {
    "fit": lambda: model.fit(x, y, batch_size=batch, verbose=0),
    "predict": lambda: model.predict(x),
}[sys.argv[1]]
open("/proc/self/clear_refs", "w").write("5")  # forgets the peak so far
before = megabytes("VmRSS")
seconds = min(timeit.repeat(work, number=1, repeat=5))
print(seconds, x.nbytes / 1e6, megabytes("VmHWM") - before)
"""
CONVOLUTIONS = """
import itertools
import numpy as np
import pynet
from pynet import layers
def network(shape, summary):
    model = pynet.Sequential([pynet.Input(shape)])
    for filters in 32, 64, 128:
        model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
        model.add(layers.MaxPooling2D())
    model.add(summary)
    model.add(layers.Dense(64))
    return model
"""
LARGE_IMAGE = """
pynet.set_num_threads(16)  # what is set aside for each thread must not go to the idle ones
model, image = network((512, 512, 3), layers.Flatten()), np.ones((1, 512, 512, 3), "float32")
open("/proc/self/clear_refs", "w").write("5")
before, reserved = megabytes("VmRSS"), megabytes("VmSize")
model.predict(image)
print(megabytes("VmHWM") - before, megabytes("VmSize") - reserved)
"""
IMAGE_SIZES = """
model = network((None, None, 3), layers.GlobalAveragePooling2D())
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
model.predict(np.ones((1, 135, 135, 3), "float32"))
print(megabytes("VmHWM") - before)
for size in itertools.product(range(120, 136), repeat=2):
    model.predict(np.ones((1, *size, 3), "float32"))
print(megabytes("VmHWM") - before)
"""
DROPPED_MODELS = """
import numpy as np
import pynet
from pynet import layers
for count in range(1, 13):
    model = pynet.Sequential([pynet.Input((4096,)), layers.Dense(7000), layers.Dense(4096)])
    model.predict(np.ones((4, 4096), "float32"))
    del model
    if count in (1, 12):
        print(megabytes("VmHWM"))
"""


def run(script, job=None, *arguments):
    given = pickle.dumps(job and (job.model, job.x, job.y, job.batch), protocol=5)
    command = [sys.executable, "-c", MEGABYTES + script, *map(str, arguments)]
    output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    return [float(word) for word in output.split()]


def compare_with_torch():
    print("Peak memory of a process that trains for an epoch, data included")
    for name, make in WORKLOADS.items():
        job = make()
        (ours,), (theirs,) = run(PYNET, job), run(TORCH, job, name)
        print(f"{name:8} pynet {ours:4.0f} MB, PyTorch {theirs:4.0f} MB: {ours / theirs:.0%}")


def grow_rows():
    print("\nGrowth of tabular, whose predictions take 8 bytes a row")
    job = WORKLOADS["tabular"]()
    for call in ("fit", "predict"):
        for rows in (100_000, 1_000_000):
            seconds, data, added = run(GROWTH, job, call, rows)
            print(f"{call:8}{rows:>10,} rows ({data:.0f} MB): {seconds:.3f} s, {added:.1f} MB more")


def grow_images():
    print("\nWhat predict adds to the peak, through three convolutions with pooling")
    added, reserved = run(CONVOLUTIONS + LARGE_IMAGE)
    print(f"one 512×512 image, 16 threads: {added:.0f} MB, and {reserved:.0f} MB of addresses")
    largest, every = run(CONVOLUTIONS + IMAGE_SIZES)
    print(f"256 sizes of a 128-pixel image: {every:.0f} MB; the largest alone: {largest:.0f} MB")


def drop_models():
    print("\nPeak memory of a process that makes, runs and drops models of 230 MB")
    one, twelve = run(DROPPED_MODELS)
    print(f"one model: {one:.0f} MB; twelve: {twelve:.0f} MB")


def main():
    compare_with_torch()
    grow_rows()
    grow_images()
    drop_models()


if __name__ == "__main__":
    main()
