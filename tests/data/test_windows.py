"""Sliding windows beside a plain loop."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet.data.windows import timeseries_dataset_from_array as windows

SERIES = np.random.default_rng(0).normal(size=(40, 2))
ROWS = np.arange(40)


def joined(batches):
    return [np.concatenate(part) for part in zip(*batches, strict=True)]


@pytest.mark.parametrize(
    ("length", "stride", "rate", "first", "end", "targets"),
    [(1, 1, 1, 0, 40, 40), (5, 1, 1, 0, 40, 40), (4, 3, 2, 5, 33, 40), (3, 2, 1, 4, 40, 21)],
)
def test_each_window_that_fits_comes_with_the_target_of_its_first_row(
    length, stride, rate, first, end, targets
):
    spans = [(i, SERIES[i:end:rate][:length]) for i in range(first, targets, stride)]
    starts, expected = zip(*[(i, span) for i, span in spans if len(span) == length], strict=True)
    table = pd.DataFrame(SERIES)
    batches = windows(table, ROWS[:targets], length, stride, rate, 4, False, None, first, end)
    x, y = joined(batches)
    assert_array_equal(x, expected)
    assert_array_equal(y, starts)
    assert len(batches) == len(list(batches))


def test_each_pass_has_a_new_order_that_the_seed_fixes():
    batches, again = (windows(ROWS, ROWS, 3, batch_size=7, shuffle=True, seed=1) for _ in range(2))
    (x, first), (_, second) = joined(batches), joined(batches)
    assert_array_equal(x[:, 0], first)
    assert sorted(first) == sorted(second) == list(range(38))
    assert first.tolist() == joined(again)[1].tolist() != second.tolist()


def test_a_model_learns_from_windows_as_from_their_arrays():
    batches = windows(SERIES, SERIES[5:, 0], 5, batch_size=8)
    x, y = joined(batches)
    predictions = []
    for data, inputs in [((batches,), windows(SERIES[:-1], None, 5)), ((x, y, 8), x)]:
        pynet.utils.set_random_seed(0)
        model = pynet.Sequential([pynet.layers.Flatten(), pynet.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(*data, epochs=2, shuffle=False, verbose=0)
        predictions.append(model.predict(inputs))
    assert_allclose(*predictions, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampling_rate": 20}, "no window of 41 rows"),
        ({"end_index": 41}, "end_index"),
        ({"start_index": -1}, "start_index"),
        ({"batch_size": None}, "batch_size"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        windows(SERIES, None, 3, **settings)
