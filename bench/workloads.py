"""The eight networks of docs/performance.md, with their batch sizes."""

from bench.jobs import Job, dense_stack
from pynet import layers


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
