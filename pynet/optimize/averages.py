"""Running averages, as momentum and Adam keep them and as noisy loss curves need them."""

import numpy as np

from pynet import config
from pynet._typing import Array, TensorLike
from pynet.optimize.objective import widened


def ewma(series: TensorLike, a: float, debias: bool = False) -> Array:
    """Return `y[n] = a x[n] + (1 - a) y[n-1]` along the first axis, with `y[0] = x[0]`.

    With `debias` it starts from zero and is divided by the weight so far, as in Adam and in
    pandas's `ewm(alpha=a).mean()`. NaN is a missing value: the average holds through it.

    >>> pynet.optimize.ewma([8, 0, 0], a=0.5)
    array([8., 4., 2.])
    """
    if not 0 < a <= 1:
        raise ValueError(f"ewma: a must be above 0 and at most 1, not {a}")
    x = _as_series("ewma", series)
    present = ~np.isnan(x)
    if present.all():
        return _smooth(x, a, debias)
    result = np.empty_like(x)
    for column in np.ndindex(x.shape[1:]):
        result[:, *column] = _smooth_past_gaps(x[:, *column], present[:, *column], a, debias)
    return result


def moving_average(series: TensorLike, window: int) -> Array:
    """Return the mean of the last `window` values along the first axis; NaN until there are."""
    window = config.check_count("moving_average: window", window)
    x = _as_series("moving_average", series)
    result = np.empty_like(x)
    result[: window - 1] = np.nan
    if window <= len(x):
        np.divide(_window_sums(x, window), window, out=result[window - 1 :])
    return result


def _window_sums(x: Array, window: int) -> Array:
    """Sum each window as the tail of one block of that length plus the head of the next.

    Unlike a running total, this never subtracts: a NaN or a huge value leaves no trace behind.
    """
    blocks = np.zeros((len(x) // window + 1, window, *x.shape[1:]))
    in_line = len(blocks) * window, *x.shape[1:]
    blocks.reshape(in_line)[: len(x)] = x
    sums = np.empty_like(blocks)
    np.cumsum(blocks[:, ::-1], axis=1, out=sums[:, ::-1])
    sums[:-1, 1:] += np.cumsum(blocks, axis=1, out=blocks)[1:, :-1]
    return sums.reshape(in_line)[: len(x) - window + 1]


def _as_series(caller: str, series: TensorLike) -> Array:
    x = widened(series).astype(np.float64, copy=False)
    if not x.ndim:
        raise ValueError(f"{caller}: expected a series, but got the single number {x}")
    return x


def _smooth(x: Array, a: float, debias: bool) -> Array:
    if debias:
        weights = _fading_sum(np.ones((len(x), *[1] * (x.ndim - 1))), 1 - a)
        totals = _fading_sum(x.copy(), 1 - a)
        totals /= weights
        return totals
    terms = a * x
    terms[:1] = x[:1]
    return _fading_sum(terms, 1 - a)


def _smooth_past_gaps(x: Array, present: Array, a: float, debias: bool) -> Array:
    """Smooth one series, and repeat the last average wherever a value is missing."""
    if debias:  # the weights go on fading through a gap
        totals = _fading_sum(np.where(present, x, 0), 1 - a)
        weights = _fading_sum(present.astype(np.float64), 1 - a)
        averages = totals[present] / weights[present]
    else:
        averages = _smooth(x[present], a, debias)
    held: Array = np.concatenate([[np.nan], averages])[np.cumsum(present)]
    return held


def _fading_sum(terms: Array, keep: float) -> Array:
    """Turn the terms into `y[n] = terms[n] + keep y[n-1]`. The odd ones obey the same rule."""
    if len(terms) > 1 and keep:
        terms[1::2] = odd = _fading_sum(terms[1::2] + keep * terms[:-1:2], keep * keep)
        terms[2::2] += keep * odd[: (len(terms) - 1) // 2]
    return terms
