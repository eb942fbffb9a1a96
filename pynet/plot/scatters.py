"""Labelled points in a plane: decision boundaries and embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb, to_rgba_array
from matplotlib.patches import Patch

from pynet import config
from pynet._tracebacks import hides_frames
from pynet._typing import Array, TensorLike
from pynet.data.arrays import check_finite
from pynet.ir import tables
from pynet.ir.numeric import to_numbers
from pynet.models import Model
from pynet.plot import _probe, _style
from pynet.plot._labels import all_classes, are_scores, labels_of, name_of, respelt
from pynet.plot._style import add_legend, colour, label_axes, new_axes

_TINT = 0.25  # how much of its class's colour a region has
_PROBES, _POWERS = 8, 6  # random directions, and how often the covariance turns them


@hides_frames
def decision_boundary(
    classifier: Any,
    x: TensorLike,
    y: TensorLike = None,
    *,
    threshold: float | None = None,
    resolution: int = 400,
    ax: Axes | None = None,
) -> Axes:
    """Colour the plane around the points x, of shape (rows, 2), by the class that is predicted.

    `classifier` is a model, anything with `predict`, or a function of an array of points. It may
    return labels, a score for each class, or one score. One score is cut at `threshold`, which by
    default is a model's own, or else 0.5 if all the scores are within [0, 1] and 0 if not.
    """
    points = to_numbers(x, "decision_boundary: x").astype(float)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"decision_boundary: x must have shape (rows, 2), not {points.shape}")
    if not np.isfinite(points).all():
        row = np.isfinite(points).all(1).argmin()
        raise ValueError(f"decision_boundary: row {row} of x is {points[row]}, which is not finite")
    labels = None if y is None else labels_of(y, len(points), "decision_boundary: y")
    known = np.unique([] if labels is None else labels)

    resolution = config.check_count("decision_boundary: resolution", resolution, 2)
    across, up = (np.linspace(*_style.padded_range(v, 0.1), resolution) for v in points.T)
    grid = np.stack(np.meshgrid(across, up), -1).reshape(-1, 2)
    columns = tables.column_names(x)
    table = grid if columns is None else tables.library_of(x).like(x, grid)
    predicted = _classify(classifier, table, threshold, known)
    classes = np.unique(predicted) if labels is None else all_classes(known, predicted)
    regions = np.searchsorted(classes, predicted).reshape(resolution, resolution)

    ax = ax or new_axes()
    _draw_regions(ax, across, up, regions)
    _draw_points(ax, points, labels, classes)
    label_axes(ax, *(("x0", "x1") if columns is None else columns))
    return ax


def _classify(classifier: Any, grid: Any, threshold: float | None, known: Array) -> Array:
    """Return a label for each point, spelt as the `known` labels are."""
    if isinstance(classifier, Model):
        predict = classifier.predict_classes if threshold is None else classifier.predict
        answers = np.asarray(predict(grid, verbose=0))
    else:
        answers = tables.to_numpy(getattr(classifier, "predict", classifier)(grid))
    if answers.ndim not in (1, 2) or len(answers) != len(grid):
        raise ValueError(
            f"decision_boundary: the classifier returned shape {answers.shape} for {len(grid)} "
            "points, not a label or a row of scores for each"
        )
    if answers.dtype.kind == "f" and np.isnan(answers).any():
        raise ValueError("decision_boundary: the classifier returned NaN")
    if answers.size == len(grid):
        answers = answers.ravel()
        if threshold is not None or are_scores(answers, known):
            return _cut(answers, threshold, known)
    elif threshold is not None:
        raise ValueError(f"decision_boundary: threshold cuts one score, not {answers.shape[1]}")
    return respelt(labels_of(answers, len(grid), "decision_boundary: the answer", known), known)


def _cut(scores: Array, threshold: float | None, known: Array) -> Array:
    """Return the second of two labels where a score is above the threshold, else the first."""
    if threshold is None:
        threshold = 0.5 if ((scores >= 0) & (scores <= 1)).all() else 0
    above = (scores > threshold).astype(int)
    return known[above] if len(known) == 2 else above


def _tint(index: int) -> Array:
    return np.asarray(1 - _TINT * (1 - np.array(to_rgb(colour(index)))))


def _draw_regions(ax: Axes, across: Array, up: Array, regions: Array) -> None:
    tints = to_rgba_array([_tint(index) for index in range(regions.max() + 1)])
    pixels = np.rint(255 * tints).astype(np.uint8)[regions]
    extent = across[0], across[-1], up[0], up[-1]
    ax.imshow(pixels, extent=extent, origin="lower", aspect="auto", interpolation="nearest")
    for index in np.unique(regions)[1:]:  # the others' outlines include the first's
        ax.contour(across, up, regions == index, [0.5], colors="0.25", linewidths=0.8)


def _draw_points(ax: Axes, points: Array, labels: Array | None, classes: Array) -> None:
    style: dict[str, Any] = {"s": np.clip(4000 / len(points), 14, 60), "ec": "white", "lw": 0.4}
    if labels is None:
        ax.scatter(*points.T, color="0.3", zorder=3, **style)
    handles: list[Artist] = []
    for index, label in enumerate(classes):
        name = name_of(label)
        if labels is not None and (members := labels == label).any():
            look = {"color": colour(index), "marker": _style.marker(index), **style}
            handles.append(ax.scatter(*points[members].T, label=name, zorder=3, **look))
        else:
            handles.append(Patch(color=tuple(_tint(index)), label=name))
    if handles:
        add_legend(ax, handles, title="class", loc="upper left", bbox_to_anchor=(1, 1))


def embedding(
    model: Model, layer: _probe.Place, x: Any, y: TensorLike = None, *, ax: Axes | None = None
) -> Axes:
    """Scatter the rows of x where a layer puts them, marked by their labels y.

    `layer` is a layer, its name or position, or a tensor made from the model's inputs. More than
    two units are projected on their first two principal components.
    """
    tensor = _probe.tensor_at(model, layer, "embedding")
    values = _probe.values_of(model, tensor, x, "embedding")
    if not len(values) or values[0].size < 2:
        raise ValueError(f"embedding: two units and a row are needed, but got shape {values.shape}")
    check_finite(values, "embedding: the layer's output", None)
    labels = None if y is None else labels_of(y, len(values), "embedding: y")
    points, names = values.reshape(len(values), -1), ("unit 0", "unit 1")
    if points.shape[1] > 2:
        points, names = _project(points), ("principal component 1", "principal component 2")
    ax = ax or new_axes()
    _draw_points(ax, points, labels, np.unique([] if labels is None else labels))
    label_axes(ax, *(f"{tensor.name}: {name}" if tensor.name else name for name in names))
    return ax


def _project(points: Array) -> Array:
    """Return the first two principal components, without the cost of finding all the others.

    Multiplying by the covariance turns random directions towards the leading ones. The two are
    then sought among all the directions that this passed through.
    """
    centred = points - points.mean(0, dtype=float)
    blocks = [np.random.default_rng(0).normal(size=(points.shape[1], _PROBES))]
    for _ in range(_POWERS):
        blocks.append(np.linalg.qr(((centred @ blocks[-1]).T @ centred).T).Q)
    reduced = centred @ np.linalg.qr(np.hstack(blocks[1:])).Q
    rising = np.linalg.eigh(reduced.T @ reduced).eigenvectors
    components: Array = reduced @ rising[:, [-1, -2]]
    return components
