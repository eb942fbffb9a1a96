"""Estimates how MPI training would scale, from the times of one rank and a model of the network.

Run it without a launcher: python -m bench.mpi_scaling
"""

import math
import time

import pynet
from bench.workloads import WORKLOADS

CASES = "tabular", "mlp", "wide", "convnet", "vgg"
MACHINES = 1, 2, 4, 8, 16, 32, 64
NETWORKS = {"10 Gb/s": (25e-6, 1.25e9), "100 Gb/s": (2e-6, 12.5e9)}  # seconds, bytes a second
STEPS, ROUNDS = 20, 7


def step_seconds(job, rows, strategy):
    """Return the time of a step on that many rows, without that of starting a `fit`."""

    def seconds(steps):
        start = time.perf_counter()
        job.model.fit(job.x, job.y, rows, steps_per_epoch=steps, verbose=0, strategy=strategy)
        return time.perf_counter() - start

    steps = max(STEPS, job.steps // 2)
    few, many = (min(seconds(count) for _ in range(ROUNDS)) for count in (1, 1 + steps))
    return (many - few) / steps


def all_reduce_seconds(machines, size, latency, bandwidth):
    """Return the time of a reduce-scatter and an all-gather by recursive halving and doubling."""
    return 2 * math.log2(machines) * latency + 2 * (1 - 1 / machines) * size / bandwidth


def speedups(plain, steps, size, network):
    """Return the steps a second over a plain fit's, given a rank's time for each count."""
    gains = {n: plain / (steps[n] + all_reduce_seconds(n, size, *network)) for n in MACHINES}
    return gains | {1: 1.0}


def last_worthwhile(gains):
    """Return the fewest machines that reach four fifths of the best speed."""
    return min(n for n in MACHINES if gains[n] >= 0.8 * max(gains.values()))


def main():
    for case in CASES:
        job = WORKLOADS[case]()
        size = sum(weight.array.nbytes for weight in job.model.trainable_weights)
        plain = step_seconds(job, job.batch, None)
        steps = {n: step_seconds(job, job.batch // n, pynet.parallel.MPI()) for n in MACHINES}
        times = ", ".join(f"{job.batch // n} rows {steps[n] * 1e6:.0f} µs" for n in (1, 8, 64))
        print(f"{case}: {size / 1e3:.0f} kB of gradients")
        print(f"  measured: plain step {plain * 1e6:.0f} µs; a rank's step on {times}")
        for name, network in NETWORKS.items():
            same = speedups(plain, steps, size, network)
            grown = speedups(plain, dict.fromkeys(MACHINES, steps[1]), size, network)
            print(
                f"  {name}, estimated: same batch {same[8]:.1f}× at 8, {same[64]:.1f}× at 64, "
                f"stops at {last_worthwhile(same)}; "
                f"growing batch {8 * grown[8]:.1f}× at 8, {64 * grown[64]:.1f}× at 64"
            )


if __name__ == "__main__":
    main()
