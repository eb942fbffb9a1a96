"""Each comparison runs in each type, and in each of the ways to run a step."""

import functools

import pytest

import pynet
from tests.pytorch.comparison import BATCH_SIZE, ROWS, batches_of, compare


def in_fit(model, data):
    return model.fit(data, batch_size=BATCH_SIZE, shuffle=False, verbose=0).history["loss"][0]


def in_eager_fit(model, data):
    model.run_eagerly = True
    return in_fit(model, data)


def in_a_loop(model, data, decorator=lambda step: step):
    step, total = decorator(model.train_step), 0
    for batch in batches_of(data):
        model.reset_metrics()
        total += float(step(batch)["loss"]) * len(batch["x"])
    return total / ROWS


MODES = {
    "fit": in_fit,
    "eager_fit": in_eager_fit,
    "function": functools.partial(in_a_loop, decorator=pynet.function),
    "arrays": in_a_loop,
}


@pytest.fixture(params=MODES)
def assert_trains_alike(request, dtype):
    """`compare`, in one mode. The layers that the test makes are seeded, and of one type."""
    pynet.utils.set_random_seed(0)
    pynet.backend.set_floatx(dtype)
    yield functools.partial(compare, MODES[request.param], dtype)
    pynet.backend.set_floatx("float32")
