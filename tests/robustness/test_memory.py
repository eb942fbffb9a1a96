"""Huge arrays work, too much is a MemoryError that gives the size, and nothing leaks."""

import ctypes
import gc
import resource

import numpy as np
import pytest

import pynet
from pynet import graph, layers, ops
from tests.robustness.common import X, Y, classifier, memory_use, on_linux, run_apart, train

pytestmark = on_linux


def read_past_32_bits():
    rows, width = 2**16 + 2, 2**15
    x = np.zeros((rows, width), "uint8")  # pages that are only read take no memory
    x[-1, -1], x[-2, 0] = 7, 3
    y = np.zeros(rows)
    y[-2:] = 3, 7
    model = pynet.Sequential([pynet.Input((width,)), layers.Dense(1, None, False, "ones")])
    model.compile(pynet.optimizers.SGD(0.01), "mae")
    np.testing.assert_array_equal(model.predict(x, verbose=0)[:, 0], y)
    model.fit(x, y / 2, verbose=0)
    np.testing.assert_array_equal(np.flatnonzero(model.get_weights()[0] < 1), [0, width - 1])
    assert memory_use("RssAnon") < x.nbytes / 8


def test_an_array_of_more_than_2_to_the_31_elements_is_read_in_place():
    run_apart(read_past_32_bits)


def ask_for_too_much():
    model, rows = classifier(), 2**30
    x, y = np.broadcast_to(X[0], (rows, 128)), np.broadcast_to(Y[0], rows)
    column = graph.placeholder((2**17, 1))
    outer = graph.function([column], ops.sum(ops.softmax(column @ column.T)[::-1] @ column))
    normalizing = pynet.Sequential([layers.Dense(64), layers.BatchNormalization(), layers.Dense(1)])
    normalizing.compile("sgd", "mse")
    expected = train(classifier())
    cap = memory_use("VmSize") + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    calls = {
        "layer": lambda: layers.Dense(2**24).build((None, 128)),
        "batch": lambda: normalizing.fit(x, y, batch_size=rows, shuffle=False, verbose=0),
        "shuffle": lambda: normalizing.fit(x, y, verbose=0),
        "predictions": lambda: model.predict(x, verbose=0),
        "intermediate value": lambda: outer(np.ones(column.shape)),
    }
    for name, call in calls.items():
        print(name, flush=True)
        with pytest.raises(MemoryError, match=r"allocate [\d.]+ [MGT]iB"):
            call()
    assert train(model) == expected


def test_too_much_for_a_memory_cap_is_an_error_that_gives_the_size():
    run_apart(ask_for_too_much)


def drop_models(count):
    """Build, train and drop models of ever new shapes, and compare memory early and late."""

    def memory_after(numbers):
        for number in numbers:
            x = X[:8, : 1 + number % 127]
            model = pynet.Sequential([layers.Dense(64 + number % 79, "relu"), layers.Dense(1)])
            model.compile("adam", "mse")
            model.fit(x, Y[:8], verbose=0)
            model.predict(x, verbose=0)
            if number % 20 == 0:
                gc.collect()
        del model
        gc.collect()
        libc.malloc_trim(0)  # what is free, but kept by the allocator, varies by megabytes
        return np.array([memory_use("RssAnon"), len(gc.get_objects())])

    libc = ctypes.CDLL(None)
    gc.freeze()
    early, late = memory_after(range(150)), memory_after(range(150, count))
    print("bytes and objects:", early, "then", late)
    assert (late - early < [1 << 20, 100]).all()


def test_dropped_models_leave_memory_flat():
    run_apart(drop_models, 300)
