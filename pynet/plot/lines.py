"""Line plots: training histories, other series, and activation functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pynet import graph, ops
from pynet._numbers import takes_numbers
from pynet._tracebacks import hides_frames
from pynet._typing import Array, TensorLike
from pynet.activations import get as get_activation
from pynet.callbacks import History
from pynet.config import check_choice
from pynet.ir.numeric import to_numbers
from pynet.ir.tables import by_name
from pynet.plot._style import add_legend, colour, count_along_x, dashes, label_axes, new_axes

_Activation = str | Callable[[Any], Any]
_SAMPLES = 800  # even, so that a symmetric range misses the corner that many activations have at 0
_MOST_MARKED = 30  # values in a series, up to which each gets a dot


@takes_numbers
def curves(
    series: Mapping[Any, TensorLike],
    *,
    xlabel: str = "iteration",
    ylabel: str = "loss",
    start: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw each named series of values against their positions, counted from `start`."""
    if not hasattr(series := by_name(series), "items"):
        raise TypeError(f"curves: give a dict of series by name, not a {type(series).__name__}")
    lines = {}
    for name, values in series.items():
        heights = _heights(values, f"curves: {name!r}", most_axes=1)
        lines[str(name)] = start + np.arange(len(heights)), heights
    if not lines:
        raise ValueError("curves: there is no series to draw")
    return _draw_series(ax or new_axes(), lines, xlabel, ylabel)


def history(
    record: History | Mapping[str, Sequence[float]], metric: str = "loss", *, ax: Axes | None = None
) -> Axes:
    """Draw a metric by epoch, on the training data and on any validation data.

    `record` is what `fit` returned, or its `history` dict. Epochs are numbered as `fit` prints
    them.
    """
    logs = record.history if isinstance(record, History) else by_name(record)
    metrics = [name for name in logs if not name.startswith("val_")]
    check_choice("history: metric", metric, *metrics)
    if isinstance(record, History):
        epochs, validated = record.epoch, record.validation_epoch
    else:
        epochs = validated = list(range(len(np.atleast_1d(logs[metric]))))

    lines = {}
    for label, name in ("training", metric), ("validation", f"val_{metric}"):
        if name in logs:
            # A score by class has a second axis.
            values = _heights(logs[name], f"history: {name!r}", most_axes=2)
            when = validated if len(values) == len(validated) else epochs
            if len(when) != len(values):
                raise ValueError(
                    f"history: {name!r} has {len(values)} values for {len(when)} epochs. Only the "
                    "History that fit returned knows which epochs were validated."
                )
            lines[label] = np.add(when, 1), values
    return _draw_series(ax or new_axes(), lines, "epoch", metric)


def _heights(values: TensorLike, what: str, most_axes: int) -> Array:
    heights = to_numbers(values, what).astype(float)
    if not 1 <= heights.ndim <= most_axes:
        raise ValueError(f"{what} has shape {heights.shape}, not one axis")
    return heights


def _draw_series(
    ax: Axes, series: Mapping[str, tuple[Array, Array]], xlabel: str, ylabel: str
) -> Axes:
    lines = []
    for index, (name, (x, y)) in enumerate(series.items(), len(ax.lines)):
        dot = "." if len(x) <= _MOST_MARKED else ""
        lines += ax.plot(x, y, label=name, color=colour(index), ls=dashes(index), marker=dot)
    count_along_x(ax)
    label_axes(ax, xlabel, ylabel)
    add_legend(ax, lines)
    return ax


@hides_frames
def activations(
    functions: _Activation | Sequence[_Activation] | Mapping[str, _Activation],
    *,
    limits: tuple[float, float] = (-3, 3),
    derivatives: bool = True,
    ax: Any = None,
) -> Any:
    """Draw activation functions, and their derivatives as the graph takes them.

    Give names, or functions written with `ops`; the keys of a dict become the labels. With
    derivatives the default is two panels, and `ax` may be a pair of axes or one for both.
    """
    z = np.linspace(*limits, _SAMPLES)
    sampled = {name: _sample(name, function, z) for name, function in _named(functions)}
    if ax is None:
        ax = new_axes((9, 3.6), columns=2) if derivatives else new_axes()
    panels = list(np.ravel(ax))
    if len(panels) not in (1, 1 + derivatives):
        raise ValueError(f"activations: ax has {len(panels)} axes, but one or a pair is needed")
    first, last = panels[0], panels[-1]
    for index, (name, (values, slopes)) in enumerate(sampled.items()):
        style = {"color": colour(index), "ls": dashes(index)}
        add_legend(first, first.plot(z, values, label=name, **style))
        if derivatives and first is last:
            add_legend(last, last.plot(z, slopes, label=f"{name}′", lw=0.8, **style))
        elif derivatives:
            add_legend(last, last.plot(z, slopes, label=name, **style))
    label_axes(last, "z", "derivative")
    label_axes(first, "z", "value and derivative" if derivatives and first is last else "value")
    for panel in panels:
        panel.grid(alpha=0.3)
    return ax


def _named(functions: Any) -> list[tuple[str, _Activation]]:
    if isinstance(functions, Mapping):
        return [(str(name), function) for name, function in functions.items()]
    named: dict[str, _Activation] = {}
    for function in [functions] if isinstance(functions, str) or callable(functions) else functions:
        name = str(getattr(function, "__name__", getattr(function, "name", function)))
        named[f"{name} {len(named) + 1}" if name in named else name] = function
    return list(named.items())


def _sample(name: str, function: _Activation, z: Array) -> tuple[Array, Array]:
    """Return an elementwise function's values and slopes."""
    x = graph.placeholder((len(z),), "float64")
    y = ops.cast(get_activation(function)(x), "float64")
    if y.shape != x.shape:
        raise ValueError(f"activations: {name} turns shape {x.shape} into {y.shape}")
    # Through the added zero, a step function that no gradient passes gets the slope 0.
    (slope,) = graph.grad(ops.sum(y + 0 * x), [x])
    values, slopes = graph.function([x], [y, slope])(z)
    return values, slopes
