"""Draws a grid of pictures as one image, since each artist costs about a millisecond."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from numpy.lib.stride_tricks import sliding_window_view

from pynet._typing import Array

_GAP, _TITLE_HEIGHT = 0.12, 0.24  # as shares of a picture's longer side
_LEAST_DOTS = 8  # along a picture's longer side, so that a gap can be a whole number of dots
_MOST_FRAMED = 64  # pictures along a side; more are so small that frames would hide them
_UNIT_SQUARE = (0, 0), (1, 0), (1, 1), (0, 1)


class Layout(NamedTuple):
    """Where the pictures of a grid go, in pixels."""

    corners: Array
    """The (x, y) of the centre of each picture's first pixel."""
    sizes: Array
    """Each picture's (width, height)."""
    width: float
    height: float
    gap: float
    headroom: float
    dots: int
    """Along a pixel. Each picture starts at a whole number of them."""
    framed: bool

    @property
    def centres(self) -> Array:
        """The (x, y) of the middle of each picture."""
        centres: Array = self.corners + (self.sizes - 1) / 2
        return centres


def lay_out(stacks: list[Array], columns: int, titled: bool) -> Layout:
    """Give each row the height of its tallest picture, and each column the width of its widest."""
    sizes = np.repeat([stack.shape[2:0:-1] for stack in stacks], list(map(len, stacks)), axis=0)
    cells = np.pad(sizes, [(0, -len(sizes) % columns), (0, 0)]).reshape(-1, columns, 2)
    side, framed = int(sizes.max()), max(cells.shape[:2]) <= _MOST_FRAMED
    dots = math.ceil(_LEAST_DOTS / side) if framed or titled else 1
    gap = max(round(_GAP * side * dots), 1) / dots
    headroom = round(_TITLE_HEIGHT * side * dots) / dots if titled else 0
    lefts = np.cumsum([0, *cells[..., 0].max(0) + gap])
    tops = np.cumsum([0, *cells[..., 1].max(1) + gap + headroom])
    row, column = np.divmod(np.arange(len(sizes)), columns)
    corners = np.c_[lefts[column], tops[row]]
    return Layout(corners, sizes, lefts[-1], tops[-1], gap, headroom, dots, framed)


def draw(ax: Axes, stacks: list[Array], layout: Layout, scale: ScalarMappable) -> None:
    """Fill the axes with stacks of pictures, which are all of values or all of RGBA bytes."""
    sheet = _paste(stacks, layout)
    right, bottom = np.divide(sheet.shape[1::-1], layout.dots) - 0.5
    extent = -0.5, right, bottom, -0.5
    ax.imshow(sheet, scale.cmap, extent=extent, origin="upper", aspect="equal").set_norm(scale.norm)
    if layout.framed:
        frames = layout.corners[:, None] - 0.5 + layout.sizes[:, None] * _UNIT_SQUARE
        ax.add_collection(PolyCollection(list(frames), facecolor="none", edgecolor="0.6", lw=0.6))
    left = -0.5 - layout.gap / 2
    top = left - layout.headroom
    ax.set(xlim=(left, left + layout.width), ylim=(top + layout.height, top), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def _paste(stacks: list[Array], layout: Layout) -> Array:
    """Return the pictures in their places, with NaN or a clear colour between them."""
    dots = layout.dots
    starts = np.rint(layout.corners * dots).astype(int)
    width, height = (starts + layout.sizes * dots).max(0)
    if stacks[0].ndim == 4:
        sheet = np.zeros((height, width, 4), np.uint8)
    else:
        sheet = np.full((height, width), np.nan, np.result_type("f", *{s.dtype for s in stacks}))
    for stack in stacks:
        (left, top), starts = starts[: len(stack)].T, starts[len(stack) :]
        blocks = stack if dots == 1 else stack.repeat(dots, 1).repeat(dots, 2)
        places = sliding_window_view(sheet, blocks.shape[1:], writeable=True)
        places[top, left] = blocks if blocks.ndim == 3 else blocks[:, None]
    return sheet
