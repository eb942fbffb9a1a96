"""Costs that must grow no faster than the job, counted in plans, traces, calls and bytes."""

import gc
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import layers, ops
from tests.robustness.common import memory_use, run_apart
from tests.training.common import normal, regression, regressor, stack

MB = 1 << 20
X, Y = regression()


def convolutions():
    pairs = (
        (layers.Conv2D(n, 3, 1, "same", activation="relu"), layers.MaxPooling2D())
        for n in (32, 64, 128)
    )
    return [layer for pair in pairs for layer in pair]


def predict_one_large_image():
    model = stack(*convolutions(), layers.Flatten(), layers.Dense(64), shape=(512, 512, 3))
    image, before = np.ones((1, 512, 512, 3), "float32"), memory_use("RssAnon")
    reserved = memory_use("VmSize")
    pynet.set_num_threads(1)
    model.predict(image)
    assert memory_use("VmSize") - reserved < 300 * MB
    pynet.set_num_threads(16)
    model.predict(image)
    assert memory_use("RssAnon") - before < 300 * MB


def predict_many_sizes():
    model = stack(*convolutions(), layers.GlobalAveragePooling2D(), shape=(None, None, 3))
    model.predict(np.ones((1, 136, 136, 3), "float32"))
    before = memory_use("RssAnon")
    for height, width in np.ndindex(16, 16):
        model.predict(np.ones((1, 120 + height, 120 + width, 3), "float32"))
    assert memory_use("RssAnon") - before < 64 * MB  # the budget of the caches, twice


@pytest.mark.parametrize("job", [predict_one_large_image, predict_many_sizes])
def test_prediction_takes_the_memory_of_the_rows_that_it_has(job):
    run_apart(job)


def test_batches_of_many_lengths_are_traced_and_planned_once(traces, plans_made):
    parts = layers.Embedding(50, 8), layers.Conv1D(16, 3), layers.GlobalMaxPooling1D()
    model = stack(*parts, layers.Dense(1), shape=(None,), optimizer="adam")
    batches = [(np.ones((4, length), "int32"), Y[:4]) for length in range(20, 120)]
    model.fit(batches, verbose=0)
    counts = len(traces), len(plans_made)
    model.fit(batches, verbose=0)
    assert (len(traces), len(plans_made)) == counts == (200, 100)


class Recurrent(layers.Layer):
    def build(self, input_shape):
        self.kernel = self.add_weight((8, 8))

    def call(self, x):
        state = x[:, 0]
        for time in range(1, x.shape[1]):
            state = ops.tanh(x[:, time] + state @ self.kernel)
        return state


def test_a_python_loop_over_slices_takes_linear_work_and_memory(plans_made):
    for length in 30, 300:
        model = stack(layers.Embedding(50, 8), Recurrent(), layers.Dense(1), shape=(length,))
        model.train_on_batch(np.ones((4, length)), Y[:4])
    for measure in lambda p: p.cost(32), lambda p: sum(b.bytes + b.row_bytes for b in p.buffers):
        short, long = map(measure, plans_made)
        assert long < 11 * short


def test_dropped_models_are_freed_before_many_more_are_made():
    storages = []
    gc.disable()
    try:
        for _ in range(6):
            model = stack(layers.Dense(5000, kernel_initializer="zeros"), shape=(4000,))  # 80 MB
            storages.append(weakref.ref(model.weights[0].storage))
            assert sum(storage() is not None for storage in storages) <= 2
    finally:
        gc.enable()


def test_toggling_trainable_goes_back_to_a_step_that_is_known(traces, plans_made):
    model = regressor()
    for turn in range(8):
        model.layers[0].trainable, before = turn % 2 == 0, model.get_weights()[0]
        model.train_on_batch(X, Y)
        assert np.array_equal(model.get_weights()[0], before) == turn % 2
    assert (len(traces), len(plans_made)) == (4, 2)


def test_an_average_of_weights_is_planned_once_for_each_shape(plans_made):
    pairs = [
        [pynet.Variable(normal(*shape, seed=i)) for i in (0, 1)] for shape in 3 * [(4, 5), (5,)]
    ]
    for rate in 0.01, 0.02, 0.3:
        for a, b in pairs:
            expected = (1 - rate) * a.numpy() + rate * b.numpy()
            a.assign((1 - rate) * a + rate * b)
            assert_allclose(a.numpy(), expected, atol=1e-6)
    assert len(plans_made) == 2


def count_calls(job):
    """Return how many functions, Python's and C's, a job calls."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        job()
    finally:
        sys.setprofile(None)
    return count


def test_adding_layers_and_the_first_step_take_linear_work():
    def work(depth):
        model = stack()
        adding = count_calls(lambda: [model.add(layers.Dense(3)) for _ in range(depth)])
        model.compile("adam", "mse")
        return np.array([adding, count_calls(lambda: model.train_on_batch(X, X))])

    assert (work(200) < 10.5 * work(20)).all()
