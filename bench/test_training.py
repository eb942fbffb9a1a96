import numpy as np
import pytest

import pynet
from bench.jax_peer import Jax
from bench.jobs import Pynet
from bench.torch_peer import Torch
from bench.workloads import WORKLOADS

CONTENDERS = {"pynet": Pynet, "torch": Torch, "jax": Jax}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", WORKLOADS)
def test_step(measure, case, contender):
    """A training step of a whole network, with Adam."""
    job = WORKLOADS[case]()
    if contender == "jax" and job.x.ndim == 4:
        pytest.skip("inside a scan, JAX's CPU convolutions are many times slower than PyTorch's")
    assert np.isfinite(measure(CONTENDERS[contender](job).fit, job.steps))


@pytest.mark.parametrize("contender", ["pynet", "one thread", "too many"])
@pytest.mark.parametrize("case", WORKLOADS)
def test_threads(measure, case, contender):
    """A training step on all threads, beside the same step on one and on four for each core."""
    job, threads = WORKLOADS[case](), pynet.get_num_threads()
    pynet.set_num_threads({"pynet": threads, "one thread": 1, "too many": 4 * threads}[contender])
    try:
        assert np.isfinite(measure(Pynet(job).fit, job.steps))
    finally:
        pynet.set_num_threads(threads)
