"""Grids of images, kernels and feature maps. A whole grid goes on one pair of axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from pynet import config
from pynet._typing import Array, TensorLike
from pynet.layers import Layer
from pynet.models import Model
from pynet.plot import _probe, _style

_GAP, _TITLE_HEIGHT = 0.12, 0.28  # as shares of a picture's longer side
_LARGEST_FIGURE = 12  # inches


def images(
    pictures: TensorLike,
    titles: Sequence[Any] | None = None,
    *,
    columns: int | None = None,
    values: bool = False,
    colorbar: bool = False,
    cmap: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one image, a stack of them, or a list of images of any sizes, on one colour scale.

    Each has shape (height, width), or a last axis of 1, 3 or 4 channels. `values` writes each
    pixel's number on it. Negative values are blue and positive ones red; without any negative
    values, the scale goes from white to black.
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

    height, width = np.max([tile.shape[:2] for tile in tiles], axis=0)
    gap = _GAP * max(height, width)
    headroom = 0 if names is None else _TITLE_HEIGHT * max(height, width)
    pitch = np.array([width + gap, height + gap + headroom])
    size = pitch * (columns, math.ceil(len(tiles) / columns))
    ax = ax or _new_axes(size, 0.4 if values else 1.1 / max(height, width), colorbar)
    scale = _colour_scale(tiles, cmap)
    for index, tile in enumerate(tiles):
        x, y = pitch * (index % columns, index // columns)
        _draw_tile(ax, tile, (x, y), scale, values)
        if names is not None:
            centre = x + (tile.shape[1] - 1) / 2, y - 0.5 - headroom / 2
            box, letters = (pitch[0], headroom), max(map(len, names))
            ax.add_artist(_style.FittedText(*centre, names[index], box, letters))
    left, top = -0.5 - gap / 2, -0.5 - gap / 2 - headroom
    ax.set(xlim=(left, left + size[0]), ylim=(top + size[1], top), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    if colorbar:
        _style.add_colorbar(ax, scale, "value")
    return ax


def _as_tiles(pictures: TensorLike) -> list[Array]:
    """Return each picture with shape (height, width), or with its 3 or 4 colours last."""
    if not isinstance(pictures, list | tuple):
        pictures = np.atleast_1d(pictures)
    if not len(pictures):
        raise ValueError("images: there is no image to draw")
    tiles = [np.asarray(one) for one in ([pictures] if np.ndim(pictures[0]) < 2 else pictures)]
    for tile in tiles:
        if tile.ndim < 2 or tile.shape[2:] not in ((), (1,), (3,), (4,)) or not tile.size:
            raise ValueError(
                f"images: an image has shape {tile.shape}, not (height, width) or (height, width, "
                "channels) with 1, 3 or 4 channels"
            )
    return [tile[..., 0] if tile.shape[2:] == (1,) else tile for tile in tiles]


def _new_axes(pixels: Array, inches_per_pixel: float, colorbar: bool) -> Axes:
    inches = pixels * inches_per_pixel
    inches *= np.clip(inches.max(), 3, _LARGEST_FIGURE) / inches.max()
    ax: Axes = _style.new_axes((inches[0] + 0.4 + colorbar, inches[1] + 0.6))
    return ax


def _colour_scale(tiles: list[Array], cmap: str | None) -> ScalarMappable:
    finite = np.concatenate([tile[np.isfinite(tile)] for tile in tiles]).astype(float)
    largest = np.abs(finite).max(initial=0) or 1
    if finite.min(initial=0) < 0:
        return ScalarMappable(Normalize(-largest, largest), cmap or "RdBu_r")
    return ScalarMappable(Normalize(0, largest), cmap or "gray_r")


def _draw_tile(
    ax: Axes, tile: Array, corner: tuple[float, float], scale: ScalarMappable, values: bool
) -> None:
    """Draw a picture with the centre of its first pixel at `corner`."""
    (height, width), left, top = tile.shape[:2], corner[0] - 0.5, corner[1] - 0.5
    extent = left, left + width, top + height, top
    pixels = tile if tile.ndim == 2 else _as_colours(tile, scale)
    ax.imshow(pixels, scale.cmap, scale.norm, extent=extent, origin="upper", aspect="equal")
    ax.add_artist(Rectangle((left, top), width, height, fill=False, color="0.6", lw=0.6))
    if values:
        texts = np.vectorize(_number, otypes=[object])(tile)
        _style.write_values(ax, texts, scale.to_rgba(tile), corner)


def _as_colours(tile: Array, scale: ScalarMappable) -> Array:
    """Return colours in [0, 1], given those, or bytes, or standardized values."""
    low, high = scale.get_clim()
    if low == 0:
        high = 1 if high <= 1 and tile.dtype.kind in "bf" else max(high, 255)
    return np.asarray((tile.astype(float) - low) / (high - low))


def _number(value: float) -> str:
    """Return a number in few letters: an integer in full, any other to two or three digits."""
    value = float(value) + 0.0  # no minus sign on zero
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.{2 if abs(value) < 1 else 3}g}"


def kernels(source: Layer | TensorLike, *, values: bool = False, ax: Axes | None = None) -> Axes:
    """Draw the kernels of a 2-D convolution: a column for each filter, a row for each channel.

    `source` is the layer, or weights of shape (height, width, channels, filters).
    """
    if isinstance(source, Layer):
        if not source.weights:
            raise ValueError(f'kernels: layer "{source.name}" has no weights, or is not built')
        weights = source.get_weights()[0]
    else:
        weights = np.asarray(source)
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
    earlier = len(ax.images) if ax else 0
    ax = images(tiles, columns=columns, values=values, colorbar=not values, ax=ax)
    extents = np.array([image.get_extent() for image in ax.images[earlier:]])
    ax.set_xticks(extents[:columns, :2].mean(1), map(str, range(columns)))
    ax.set_yticks(extents[::columns, 2:].mean(1), map(str, range(rows)))
    ax.tick_params(length=0)
    _style.label_axes(ax, across, down)
    return ax
