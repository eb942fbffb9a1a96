import numpy as np
import pandas as pd
import pytest

from pynet.optimize import ewma, moving_average


@pytest.fixture(params=["whole", "with gaps"])
def table(request, rng):
    values = rng.normal(size=(300, 3))
    if request.param == "with gaps":
        values[rng.random(values.shape) < 0.1] = values[0, 0] = np.nan
    return pd.DataFrame(values)


@pytest.mark.parametrize("a", [0.001, 0.3, 0.999, 1])
def test_ewma_matches_pandas(table, a):
    plain = table.ewm(alpha=a, adjust=False, ignore_na=True).mean()
    np.testing.assert_allclose(ewma(table, a), plain, rtol=0, atol=1e-13)
    debiased = table.ewm(alpha=a).mean()
    np.testing.assert_allclose(ewma(table, a, debias=True), debiased, rtol=0, atol=1e-13)


@pytest.mark.parametrize("window", [1, 4, 300, 301])
def test_moving_average_matches_pandas(table, window):
    expected = table.rolling(window).mean()
    np.testing.assert_allclose(moving_average(table, window), expected, rtol=0, atol=1e-13)


def test_a_huge_value_leaves_no_trace_once_it_is_out_of_the_window():
    assert moving_average([1, 1e30, 1, 2, 3, np.inf, 4, 5, 6], 3)[[4, 8]].tolist() == [2, 5]


def test_the_series_is_untouched_and_may_be_empty():
    series = np.arange(5.0)
    ewma(series, 0.5), ewma(series, 0.5, debias=True), moving_average(series, 2)
    assert series.tolist() == [0, 1, 2, 3, 4]
    assert ewma([], 0.5).shape == moving_average([], 2).shape == (0,)


@pytest.mark.parametrize(
    ("average", "arguments", "message"),
    [
        (ewma, ([1], 0), "a must"),
        (ewma, ([1], 1.5), "a must"),
        (ewma, (1, 0.5), "series"),
        (moving_average, ([1], 0), "window"),
    ],
)
def test_bad_arguments_are_named(average, arguments, message):
    with pytest.raises(ValueError, match=message):
        average(*arguments)


def test_the_largest_unsigned_integers_do_not_wrap_around():
    assert moving_average(np.array([2**63], np.uint64), 1) == 2.0**63
