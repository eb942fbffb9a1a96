"""The confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pynet._typing import Array, TensorLike
from pynet.ir.numeric import refuse_stream
from pynet.ir.tables import to_numpy
from pynet.plot import _style
from pynet.plot._labels import all_classes, are_scores, labels_of, name_of, respelt
from pynet.plot._style import label_axes, new_axes


def confusion_matrix(
    y_true: TensorLike,
    y_pred: TensorLike,
    *,
    class_names: Sequence[Any] | None = None,
    normalize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often each true class, a row, was predicted as each class, a column.

    Give labels, or rows of scores or one-hot rows. `class_names` names the classes in sorted order,
    or by their numbers. With `normalize`, each row shows shares of its true class.
    """
    refuse_stream(y_true, "confusion_matrix: y_true")
    rows = len(np.atleast_1d(to_numpy(y_true)))
    true = labels_of(y_true, rows, "confusion_matrix: y_true")
    known = np.unique(true)
    predicted = labels_of(y_pred, rows, "confusion_matrix: y_pred", known)
    if not rows:
        raise ValueError("confusion_matrix: there are no rows")
    if are_scores(predicted, known):
        raise ValueError(
            "confusion_matrix: y_pred has one score a row, not a label. Use predict_classes."
        )
    predicted = respelt(predicted, known)
    classes = all_classes(known, predicted)
    if class_names is not None and len(class_names) != len(classes):
        if not np.isin(classes, range(len(class_names))).all():
            raise ValueError(
                f"confusion_matrix: {len(class_names)} class_names for classes {classes.tolist()}"
            )
        classes = np.arange(len(class_names))
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (np.searchsorted(classes, true), np.searchsorted(classes, predicted)), 1)
    names = [name_of(name) for name in (classes if class_names is None else class_names)]
    return _draw_matrix(ax or new_axes((5, 4.2)), counts, names, normalize)


def _draw_matrix(ax: Axes, counts: Array, names: list[str], normalize: bool) -> Axes:
    cells = counts / np.maximum(counts.sum(1, keepdims=True), 1) if normalize else counts
    image = ax.imshow(cells, cmap="Blues", vmin=0, vmax=1 if normalize else None)
    texts = np.char.mod("%.2f" if normalize else "%d", cells)
    _style.write_values(ax, texts, image.to_rgba(cells), (0, 0), max(map(len, texts.flat)))
    _style.add_colorbar(ax, image, "share of the true class" if normalize else "rows")
    is_long = max(map(len, names)) > 3
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(names)), names, **_style.LITERAL, **(slant if is_long else {}))
    ax.set_yticks(range(len(names)), names, **_style.LITERAL)
    label_axes(ax, "predicted class", "true class")
    return ax
