"""What all plots share: colours, new axes, and text that is shown as it was typed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from pynet._typing import Array

# Okabe and Ito's colours, which colour-blind readers can tell apart, and two more. Markers and
# dashes tell the same story without colour, and repeat with other periods.
_COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9",
    "#d55e00", "#000000", "#f0e442", "#882255", "#999999",
)  # fmt: skip
_MARKERS = "os^Dv<>PXp*"
_DASHES = "-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (2, 1))

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which a dollar sign is a dollar sign."""


def colour(index: int) -> str:
    """Return the colour of a series or a class."""
    return _COLOURS[index % len(_COLOURS)]


def marker(index: int) -> str:
    """Return the marker of a series or a class."""
    return _MARKERS[index % len(_MARKERS)]


def dashes(index: int) -> Any:
    """Return the line style of a series."""
    return _DASHES[index % len(_DASHES)]


def new_axes(size: tuple[float, float] = (5.5, 4), columns: int = 1) -> Any:
    """Return the axes of a new figure, whose size is in inches."""
    from matplotlib import pyplot  # a caller who brings axes may be doing without it

    # Unlike "constrained", this layout leaves room for the labels of axes with a fixed aspect.
    return pyplot.subplots(1, columns, figsize=size, layout="compressed")[1]


def label_axes(ax: Axes, x: object, y: object) -> None:
    """Name both axes."""
    ax.set_xlabel(str(x), **LITERAL)
    ax.set_ylabel(str(y), **LITERAL)


def count_along_x(ax: Axes) -> None:
    """Put the horizontal ticks on whole numbers only."""
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def add_legend(ax: Axes, handles: Sequence[Artist], **options: Any) -> None:
    """Show the labels of these artists, after those that the legend already has."""
    earlier = ax.get_legend()
    entries = [] if earlier is None else zip(earlier.legend_handles, earlier.texts, strict=True)
    shown = [(handle, text.get_text()) for handle, text in entries if handle is not None]
    shown += [(handle, str(handle.get_label())) for handle in handles]
    legend = ax.legend(*zip(*shown, strict=True), fontsize="small", **options)
    for text in (*legend.texts, legend.get_title()):
        text.set(**LITERAL)


def add_colorbar(ax: Axes, scale: ScalarMappable, label: str) -> None:
    """Put a colour bar beside the axes, as tall as they are."""
    bar = ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(label, **LITERAL)


class FittedText(Text):
    """Centred text that shrinks to fit a box in data units, however the figure is laid out."""

    _LARGEST = 10.0  # points
    _LETTER_WIDTH = 0.68  # of the font size

    def __init__(
        self, x: float, y: float, text: str, box: tuple[float, float], letters: int, **options: Any
    ) -> None:
        super().__init__(x, y, text, ha="center", **LITERAL, **options)
        self.set_in_layout(False)
        self._box, self._letters = box, max(letters, 1)

    def draw(self, renderer: RendererBase) -> None:
        origin, corner = self.get_transform().transform([(0, 0), self._box])
        width, height = np.abs(corner - origin) / renderer.points_to_pixels(1.0)
        fitting = min(width / (self._LETTER_WIDTH * self._letters), 0.75 * height)
        self.set_fontsize(min(fitting, self._LARGEST))
        super().draw(renderer)


def write_values(
    ax: Axes, texts: Array, colours: Array, corner: tuple[float, float], letters: int
) -> None:
    """Write a text on each cell of an image, in black or white to suit the cell's RGBA colour."""
    is_dark = (colours[..., :3] @ (0.299, 0.587, 0.114) < 0.5) & (colours[..., 3] > 0)
    for (row, column), text in np.ndenumerate(texts):
        x, y = corner[0] + column, corner[1] + row
        ink = "white" if is_dark[row, column] else "black"
        ax.add_artist(
            FittedText(x, y, str(text), (0.9, 0.9), letters, color=ink, va="center_baseline")
        )


def padded_range(values: Array, margin: float) -> tuple[float, float]:
    """Return the range of the values, widened at each end by a share of its length."""
    low, high = float(values.min()), float(values.max())
    padding = margin * (high - low) or max(1.0, margin * abs(high))
    return low - padding, high + padding
