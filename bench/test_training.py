import numpy as np
import pytest

from bench.jax_peer import Jax
from bench.jobs import Job, Pynet, dense_stack
from bench.torch_peer import Torch
from pynet import layers

CONTENDERS = {"pynet": Pynet, "torch": Torch, "jax": Jax}


def conv_stack(filters, size, padding="valid", repeats=1):
    stack = []
    for count in filters:
        for _ in range(repeats):
            stack.append(layers.Conv2D(count, size, padding=padding, activation="relu"))
        stack.append(layers.MaxPooling2D())
    return [*stack, layers.Flatten()]


WORKLOADS = {
    "moons": lambda: Job((2,), dense_stack(4, 2, 2, activation="sigmoid"), batch=32, steps=4000),
    "digits": lambda: Job((64,), dense_stack(30, 10, activation="sigmoid"), batch=32, steps=2000),
    "tabular": lambda: Job((32,), dense_stack(128, 64, 2), batch=64, steps=1000),
    "mlp": lambda: Job((784,), dense_stack(256, 128, 10), batch=128, steps=200),
    "wide": lambda: Job((1024,), dense_stack(1024, 1024, 10), batch=256, steps=20),
    "lenet": lambda: Job(
        (28, 28, 1), conv_stack([6, 16], 5) + dense_stack(120, 84, 10), batch=128, steps=40
    ),
    "convnet": lambda: Job(
        (28, 28, 1), conv_stack([32, 64], 3) + dense_stack(10), batch=128, steps=20
    ),
    "vgg": lambda: Job(
        (32, 32, 3), conv_stack([32, 64, 128], 3, "same", 2) + dense_stack(10), batch=64, steps=4
    ),
}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", WORKLOADS)
def test_step(measure, case, contender):
    """A training step of a whole network, with Adam."""
    job = WORKLOADS[case]()
    if contender == "jax" and job.x.ndim == 4:
        pytest.skip("inside a scan, JAX's CPU convolutions are many times slower than PyTorch's")
    assert np.isfinite(measure(CONTENDERS[contender](job).fit, job.steps))
