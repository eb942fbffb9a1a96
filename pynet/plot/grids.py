"""Grids of images, kernels and feature maps. A whole grid goes on one pair of axes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize

from pynet import config
from pynet._typing import Array, TensorLike
from pynet.data.arrays import is_whole, to_numbers
from pynet.layers import Layer
from pynet.models import Model
from pynet.plot import _probe, _style

_GAP, _TITLE_HEIGHT = 0.12, 0.24  # as shares of a picture's longer side
_LARGEST_FIGURE = 12  # inches
_LEAST_DOTS = 8  # along a picture's longer side, so that a gap can be a whole number of dots
_MOST_TICKS = 16
_SIGNED = LinearSegmentedColormap.from_list("signed", [_style.colour(0), "white", _style.colour(1)])


def images(
    pictures: TensorLike,
    titles: Iterable[Any] | None = None,
    *,
    columns: int | None = None,
    values: bool = False,
    colorbar: bool = False,
    limits: tuple[float, float] | None = None,
    cmap: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one image, a stack of them, or a list of images of any sizes, on one colour scale.

    Each has shape (height, width), or a last axis of 1, 3 or 4 channels. `values` writes each
    pixel's number on it. Negative values are blue and positive ones orange; without any negative
    values, the scale goes from white to black. `limits` fixes the ends of the scale.
    """
    tiles = _as_tiles(pictures)
    names = None if titles is None else [str(title) for title in titles]
    if names is not None and len(names) != len(tiles):
        raise ValueError(f"images: there are {len(tiles)} images but {len(names)} titles")
    if (values or colorbar) and any(tile.ndim == 3 for tile in tiles):
        raise ValueError("images: values and colorbar need images of one channel")
    if columns is None:
        columns = len(tiles) if len(tiles) <= 6 else math.ceil(math.sqrt(2 * len(tiles)))
    columns = min(config.check_count("images: columns", columns), len(tiles))

    layout = _lay_out(tiles, columns, titled=names is not None)
    ax = ax or _new_axes(layout, values, colorbar)
    finite = np.concatenate([tile[np.isfinite(tile)] for tile in tiles]).astype(float)
    scale = _colour_scale(finite, limits, cmap)
    _draw_tiles(ax, tiles, layout, scale)
    if values:
        _write_values(ax, tiles, layout, scale, _number_format(finite))
    if names is not None:
        _write_titles(ax, tiles, layout, names)
    if colorbar:
        _style.add_colorbar(ax, scale, "value")
    left, top = -0.5 - layout.gap / 2, -0.5 - layout.gap / 2 - layout.headroom
    ax.set(xlim=(left, left + layout.width), ylim=(top + layout.height, top), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    return ax


class _Layout(NamedTuple):
    """Where the pictures of a grid go, in pixels."""

    corners: list[tuple[float, float]]
    """The centre of each picture's first pixel."""
    width: float
    height: float
    gap: float
    headroom: float
    longest_side: int
    dots: int
    """Along a pixel. Each picture starts at a whole number of them."""


def _lay_out(tiles: list[Array], columns: int, titled: bool) -> _Layout:
    """Give each row the height of its tallest picture, and each column the width of its widest."""
    sizes = np.zeros((math.ceil(len(tiles) / columns), columns, 2), int)
    sizes.reshape(-1, 2)[: len(tiles)] = [tile.shape[:2] for tile in tiles]
    side = int(sizes.max())
    dots = math.ceil(_LEAST_DOTS / side)
    gap, headroom = (round(share * side * dots) / dots for share in (_GAP, _TITLE_HEIGHT * titled))
    tops = np.cumsum([0, *sizes[..., 0].max(1) + gap + headroom])
    lefts = np.cumsum([0, *sizes[..., 1].max(0) + gap])
    corners = [(lefts[i % columns], tops[i // columns]) for i in range(len(tiles))]
    return _Layout(corners, lefts[-1], tops[-1], gap, headroom, side, dots)


def _as_tiles(pictures: TensorLike) -> list[Array]:
    """Return each picture with shape (height, width), or with its 3 or 4 colours last."""
    if not isinstance(pictures, list | tuple):
        pictures = np.atleast_1d(pictures)
    if not len(pictures):
        raise ValueError("images: there is no image to draw")
    stack = [pictures] if np.ndim(pictures[0]) < 2 else pictures
    tiles = [to_numbers(one, "images: an image") for one in stack]
    for tile in tiles:
        if tile.ndim < 2 or tile.shape[2:] not in ((), (1,), (3,), (4,)) or not tile.size:
            raise ValueError(
                f"images: an image has shape {tile.shape}, not (height, width) or (height, width, "
                "channels) with 1, 3 or 4 channels"
            )
    return [tile[..., 0] if tile.shape[2:] == (1,) else tile for tile in tiles]


def _new_axes(layout: _Layout, values: bool, colorbar: bool) -> Axes:
    inches_per_pixel = 0.4 if values else 1.1 / layout.longest_side
    inches = np.array([layout.width, layout.height]) * inches_per_pixel
    inches *= np.clip(inches.max(), 3, _LARGEST_FIGURE) / inches.max()
    ax: Axes = _style.new_axes((inches[0] + 0.4 + colorbar, inches[1] + 0.4))
    return ax


def _colour_scale(
    finite: Array, limits: tuple[float, float] | None, cmap: str | None
) -> ScalarMappable:
    largest = np.abs(finite).max(initial=0) or 1
    low, high = limits or (-largest if finite.min(initial=0) < 0 else 0, largest)
    return ScalarMappable(Normalize(low, high), cmap or (_SIGNED if low == -high else "gray_r"))


def _draw_tiles(ax: Axes, tiles: list[Array], layout: _Layout, scale: ScalarMappable) -> None:
    """Draw one image and one set of frames, since each artist costs about a millisecond."""
    starts = np.array(layout.corners) - 0.5
    ends = starts + [tile.shape[1::-1] for tile in tiles]
    if any(tile.ndim == 3 for tile in tiles):
        tiles = [_as_rgba(tile, scale) for tile in tiles]
    sheet = _paste(tiles, layout)
    right, bottom = np.divide(sheet.shape[1::-1], layout.dots) - 0.5
    image = ax.imshow(
        sheet, scale.cmap, extent=(-0.5, right, bottom, -0.5), origin="upper", aspect="equal"
    )
    image.set_norm(scale.norm)
    (left, top), (right, bottom) = starts.T, ends.T
    frames = np.transpose([(left, top), (right, top), (right, bottom), (left, bottom)], (2, 0, 1))
    ax.add_collection(PolyCollection(list(frames), facecolor="none", edgecolor="0.6", lw=0.6))


def _paste(tiles: list[Array], layout: _Layout) -> Array:
    """Return the pictures in their places, with NaN or a clear colour between them."""
    dots, depth = layout.dots, tiles[0].shape[2:]
    size = round(layout.height * dots), round(layout.width * dots)
    sheet = np.full(size + depth, 0.0 if depth else np.nan)
    for tile, (x, y) in zip(tiles, layout.corners, strict=True):
        top, left, block = round(y * dots), round(x * dots), tile.repeat(dots, 0).repeat(dots, 1)
        sheet[top : top + block.shape[0], left : left + block.shape[1]] = block
    return sheet


def _as_rgba(tile: Array, scale: ScalarMappable) -> Array:
    """Return colours in [0, 1], given those, bytes, standardized values or a single channel."""
    if tile.ndim == 2:
        return scale.to_rgba(tile)
    low, high = scale.get_clim()
    if low == 0:
        high = 1 if high <= 1 and tile.dtype.kind in "bf" else max(high, 255)
    return scale.to_rgba(((tile.astype(float) - low) / (high - low)).clip(0, 1))


def _number_format(finite: Array) -> str:
    """Return a format that gives whole numbers in full, and the largest of others 2 or 3 digits."""
    largest = np.abs(finite).max(initial=0)
    if largest < 1e6 and is_whole(finite):
        return "z.0f"
    if not 0.01 <= largest < 1e6:
        return "z.2g"
    return f"z.{sum(largest < bound for bound in (0.1, 10, 100))}f"


def _write_values(
    ax: Axes, tiles: list[Array], layout: _Layout, scale: ScalarMappable, form: str
) -> None:
    texts = [[[format(float(value), form) for value in row] for row in tile] for tile in tiles]
    letters = max(len(text) for rows in texts for row in rows for text in row)
    for tile, rows, corner in zip(tiles, texts, layout.corners, strict=True):
        _style.write_values(ax, np.array(rows), scale.to_rgba(tile), corner, letters)


def _write_titles(ax: Axes, tiles: list[Array], layout: _Layout, titles: list[str]) -> None:
    letters = max(map(len, titles))
    box = min(tile.shape[1] for tile in tiles) + layout.gap, layout.headroom
    for tile, title, (x, y) in zip(tiles, titles, layout.corners, strict=True):
        foot = x + (tile.shape[1] - 1) / 2, y - 0.5 - layout.gap / 4
        ax.add_artist(_style.FittedText(*foot, title, box, letters, va="bottom"))


def kernels(source: Layer | TensorLike, *, values: bool = False, ax: Axes | None = None) -> Axes:
    """Draw the kernels of a 2-D convolution: a column for each filter, a row for each channel.

    `source` is the layer, or weights of shape (height, width, channels, filters).
    """
    if isinstance(source, Layer):
        if not source.weights:
            raise ValueError(f'kernels: layer "{source.name}" has no weights, or is not built')
        weights = source.get_weights()[0]
    else:
        weights = to_numbers(source, "kernels: source")
    if weights.ndim != 4:
        raise ValueError(
            f"kernels: the weights have shape {weights.shape}, not (height, width, channels, "
            "filters)"
        )
    # A transposed convolution keeps its filters before its channels.
    is_transposed = type(source).__name__.endswith("Transpose")
    table = weights.transpose((3, 2, 0, 1) if is_transposed else (2, 3, 0, 1))
    return _draw_table(table, "filter", "input channel", values, ax)


def feature_maps(
    model: Model, layer: _probe.Place, x: Any, *, values: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw a layer's output: a column for each channel, a row for each image in the batch x.

    `layer` is a layer, its name or position, or a tensor made from the model's inputs.
    """
    tensor = _probe.tensor_at(model, layer, "feature_maps")
    if tensor.ndim != 4:
        raise ValueError(f"feature_maps: {tensor!r} is not a batch of images with channels")
    maps = _probe.values_of(model, tensor, x, "feature_maps")
    if _probe.data_format_of(tensor) == "channels_last":
        maps = np.moveaxis(maps, -1, 1)
    return _draw_table(maps, "channel", "image", values, ax)


def _draw_table(table: Array, across: str, down: str, values: bool, ax: Axes | None) -> Axes:
    """Draw pictures of shape (rows, columns, height, width). A single row wraps, with titles."""
    rows, columns = table.shape[:2]
    tiles = table.reshape(rows * columns, *table.shape[2:])
    if rows == 1:
        titles = [f"{across} {index}" for index in range(columns)]
        return images(tiles, titles, values=values, colorbar=not values, ax=ax)
    ax = images(tiles, columns=columns, values=values, colorbar=not values, ax=ax)
    middle = (np.array(tiles.shape[:0:-1]) - 1) / 2
    centres = _lay_out(list(tiles), columns, titled=False).corners + middle
    for axis, places in [(ax.xaxis, centres[:columns, 0]), (ax.yaxis, centres[::columns, 1])]:
        numbers = range(0, len(places), math.ceil(len(places) / _MOST_TICKS))
        axis.set_ticks(places[numbers], map(str, numbers))
    ax.tick_params(length=0)
    _style.label_axes(ax, across, down)
    return ax
