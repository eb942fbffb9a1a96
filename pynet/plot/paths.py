"""The paths that optimizers take over a function of one or two numbers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from pynet import optimize
from pynet._tracebacks import hides_frames
from pynet._typing import Array
from pynet.optimize.objective import Formula
from pynet.plot import _style
from pynet.plot._sampling import Sampler, sampler
from pynet.plot._style import add_legend, colour, label_axes, new_axes

_Range = tuple[float, float]
_CURVE_SAMPLES, _CONTOUR_SAMPLES, _CONTOURS = 400, 80, 12
_MARGIN = 0.25


@hides_frames
def descent(
    f: Formula,
    results: optimize.Result | Mapping[str, optimize.Result],
    *,
    xlim: _Range | None = None,
    ylim: _Range | None = None,
    tangents: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the iterates of `optimize.minimize` on the curve of f, or over its contours.

    `results` is one result, or a dict of them by name. f is a function of one or two numbers; with
    one, `tangents` adds the slope at each iterate. The view fits the paths unless it is given.
    """
    named = results if isinstance(results, Mapping) else {"iterates": results}
    if not all(isinstance(result, optimize.Result) for result in named.values()):
        raise TypeError("descent: give a result of optimize.minimize, or a dict of them by name")
    shapes = sorted({result.path.shape[1:] for result in named.values()})
    if len(shapes) != 1 or (size := math.prod(shapes[0])) not in (1, 2):
        raise ValueError(f"descent: x must be one number or two throughout, not shapes {shapes}")
    paths = {str(name): result.path.reshape(-1, size) for name, result in named.items()}
    visited = np.concatenate(list(paths.values()))
    if tangents and size == 2:
        raise ValueError("descent: tangents need a function of one number")

    sample = sampler(f, shapes[0])
    ax = ax or new_axes()
    if size == 1:
        xlim = xlim or _style.padded_range(visited, _MARGIN)
        _draw_on_curve(ax, sample, paths, xlim, tangents)
    else:
        fitted_x, fitted_y = _window(visited)
        xlim, ylim = xlim or fitted_x, ylim or fitted_y
        _draw_on_contours(ax, sample, paths, xlim, ylim)
    ax.set_xlim(xlim)
    if ylim is not None:
        ax.set_ylim(ylim)
    return ax


def _window(points: Array) -> list[_Range]:
    """Return ranges around the points, of which neither is under half as long as the other."""
    centres, spans = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)
    reaches = np.maximum(spans, spans.max() / 2) / 2
    return [
        _style.padded_range(ends, _MARGIN) for ends in np.c_[centres - reaches, centres + reaches]
    ]


def _draw_paths(ax: Axes, paths: Mapping[str, Array]) -> None:
    lines = []
    for index, (name, points) in enumerate(paths.items()):
        look: dict[str, Any] = {"color": colour(index), "marker": _style.marker(index)}
        lines += ax.plot(*points.T, label=name, lw=1, markersize=4, zorder=3, **look)
    starts = np.array([points[0] for points in paths.values()])
    lines += ax.plot(*starts.T, "ko", label="start", markersize=10, fillstyle="none", zorder=3)
    add_legend(ax, lines)


def _draw_on_curve(
    ax: Axes, sample: Sampler, paths: Mapping[str, Array], xlim: _Range, tangents: bool
) -> None:
    x = np.linspace(*xlim, _CURVE_SAMPLES)
    add_legend(ax, ax.plot(x, sample(x)[0], color="0.4", label="f"))
    _draw_paths(ax, {name: np.c_[path, sample(path)[0]] for name, path in paths.items()})
    label_axes(ax, "x", "f(x)")
    if tangents:
        reach = np.array([-1, 1]) * (xlim[1] - xlim[0]) / 9
        visited = np.concatenate(list(paths.values()))
        values, slopes = sample(visited)
        segments = list(np.stack([visited + reach, values[:, None] + slopes * reach], axis=-1))
        lines = LineCollection(segments, color=colour(len(paths)), lw=0.8, label="tangents")
        ax.add_collection(lines, autolim=False)  # a steep tangent should not widen the view
        add_legend(ax, [lines])


def _draw_on_contours(
    ax: Axes, sample: Sampler, paths: Mapping[str, Array], xlim: _Range, ylim: _Range
) -> None:
    across, up = np.linspace(*xlim, _CONTOUR_SAMPLES), np.linspace(*ylim, _CONTOUR_SAMPLES)
    values, _ = sample(np.stack(np.meshgrid(across, up), axis=-1))
    heights = np.ma.masked_invalid(values.reshape(len(up), len(across)))
    # Rings that enclose growing shares of the view show a narrow valley as well as its walls.
    shares = np.linspace(0, 1, _CONTOURS + 2)[1:-1] ** 2
    levels = np.unique(np.quantile(heights.compressed(), shares))
    contours = ax.contour(across, up, heights, levels, colors="0.65", linewidths=0.7)
    contours.set_linestyle("-")
    ax.clabel(contours, levels[1::3], fmt="%.3g", fontsize="x-small", colors="0.35")
    _draw_paths(ax, paths)
    ax.set_aspect("equal")  # so that right angles look right
    label_axes(ax, "x0", "x1")
