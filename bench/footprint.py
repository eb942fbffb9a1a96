"""Peak memory beside PyTorch's, and growth with the rows: python -m bench.footprint (Linux)."""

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


def run(script, job, *arguments):
    given = pickle.dumps((job.model, job.x, job.y, job.batch), protocol=5)
    command = [sys.executable, "-c", MEGABYTES + script, *map(str, arguments)]
    output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    return [float(word) for word in output.split()]


def main():
    print("Peak memory of a process that trains for an epoch, data included")
    for name, make in WORKLOADS.items():
        job = make()
        (ours,), (theirs,) = run(PYNET, job), run(TORCH, job, name)
        print(f"{name:8} pynet {ours:4.0f} MB, PyTorch {theirs:4.0f} MB: {ours / theirs:.0%}")
    print("\nGrowth of tabular, whose predictions take 8 bytes a row")
    job = WORKLOADS["tabular"]()
    for call in ("fit", "predict"):
        for rows in (100_000, 1_000_000):
            seconds, data, added = run(GROWTH, job, call, rows)
            print(f"{call:8}{rows:>10,} rows ({data:.0f} MB): {seconds:.3f} s, {added:.1f} MB more")


if __name__ == "__main__":
    main()
