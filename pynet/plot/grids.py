"""Grids of images, kernels and feature maps. A whole grid goes on one pair of axes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize

from pynet import config
from pynet._tracebacks import hides_frames
from pynet._typing import Array, TensorLike
from pynet.data.arrays import is_whole
from pynet.ir.dtypes import as_array
from pynet.ir.numeric import to_numbers
from pynet.layers.base import Layer
from pynet.models import Model
from pynet.plot import _probe, _sheet, _style
from pynet.plot._sheet import Layout

_Limits = tuple[float, float] | None
_LARGEST_FIGURE = 12  # inches
_LOWEST_FIGURE = 1.6  # inches, which the label of the vertical axis needs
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
    stacks = _as_stacks(pictures)
    count = sum(map(len, stacks))
    names = None if titles is None else [str(title) for title in titles]
    if names is not None and len(names) != count:
        raise ValueError(f"images: there are {count} images but {len(names)} titles")
    has_colours = any(stack.ndim == 4 for stack in stacks)
    if (values or colorbar) and has_colours:
        raise ValueError("images: values and colorbar need images of one channel")
    if columns is None:
        columns = count if count <= 6 else math.ceil(math.sqrt(2 * count))
    columns = min(config.check_count("images: columns", columns), count)

    layout = _sheet.lay_out(stacks, columns, titled=names is not None)
    ax = ax or _new_axes(layout, values, colorbar)
    scale = _colour_scale(stacks, limits, cmap)
    if has_colours:
        stacks = [_as_rgba(stack, scale, limits) for stack in stacks]
    _sheet.draw(ax, stacks, layout, scale)
    if values:
        _write_values(ax, stacks, layout, scale)
    if names is not None:
        _write_titles(ax, layout, names)
    if colorbar:
        _style.add_colorbar(ax, scale, "value")
    return ax


def _as_stacks(pictures: TensorLike) -> list[Array]:
    """Return arrays of shape (pictures, height, width), or with 3 or 4 colours last."""
    is_list = isinstance(pictures, list | tuple)
    pictures = pictures if is_list else np.atleast_1d(as_array(pictures))
    if not len(pictures):
        raise ValueError("images: there is no image to draw")
    if np.ndim(pictures[0]) < 2:
        pictures, is_list = [pictures], True
    if is_list or pictures.dtype == object:
        stacks = [to_numbers(one, "images: an image")[None] for one in pictures]
    else:
        stacks = [to_numbers(pictures, "images: an image")]
    for shape in (stack.shape[1:] for stack in stacks):
        if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
            raise ValueError(
                f"images: an image has shape {shape}, not (height, width) or (height, width, "
                "channels) with 1, 3 or 4 channels"
            )
    return [stack[..., 0] if stack.shape[3:] == (1,) else stack for stack in stacks]


def _new_axes(layout: Layout, values: bool, colorbar: bool) -> Axes:
    inches_per_pixel = 0.4 if values else 1.1 / layout.sizes.max()
    inches = np.array([layout.width, layout.height]) * inches_per_pixel
    width, height = inches * np.clip(inches.max(), 3, _LARGEST_FIGURE) / inches.max()
    ax: Axes = _style.new_axes((width + 0.4 + colorbar, max(height + 0.4, _LOWEST_FIGURE)))
    return ax


def _finite(stacks: list[Array]) -> Array:
    return np.concatenate([stack[np.isfinite(stack)] for stack in stacks])


def _colour_scale(stacks: list[Array], limits: _Limits, cmap: str | None) -> ScalarMappable:
    if limits is None:
        finite = _finite(stacks)
        least, most = float(finite.min(initial=0)), float(finite.max(initial=0))
        largest = max(-least, most) or 1
        limits = -largest if least < 0 else 0, largest
    low, high = limits
    return ScalarMappable(Normalize(low, high), cmap or (_SIGNED if low == -high else "gray_r"))


def _as_rgba(stack: Array, scale: ScalarMappable, limits: _Limits) -> Array:
    """Return RGBA bytes, given colours in [0, 1], bytes, standardized values or one channel."""
    lines = stack.reshape(-1, *stack.shape[2:])  # matplotlib takes one picture at a time
    if stack.ndim == 4:
        low, high = scale.get_clim()
        if limits is None and low == 0:
            high = 1 if high <= 1 and stack.dtype.kind in "bf" else max(high, 255)
        if stack.dtype != np.uint8 or (low, high) != (0, 255):
            lines = ((lines.astype(float) - low) / (high - low)).clip(0, 1)
    return scale.to_rgba(lines, bytes=True).reshape(*stack.shape[:3], 4)


def _number_format(finite: Array) -> str:
    """Return a format that gives whole numbers in full, and the largest of others 2 or 3 digits."""
    largest = np.abs(finite).max(initial=0)
    if largest < 1e6 and is_whole(finite):
        return "z.0f"
    if not 0.01 <= largest < 1e6:
        return "z.2g"
    return f"z.{sum(largest < bound for bound in (0.1, 10, 100))}f"


def _write_values(ax: Axes, stacks: list[Array], layout: Layout, scale: ScalarMappable) -> None:
    form = _number_format(_finite(stacks).astype(float))
    pictures = [picture for stack in stacks for picture in stack]
    texts = [np.vectorize(format)(picture.astype(float), form) for picture in pictures]
    letters = max(len(text) for table in texts for text in table.flat)
    for picture, table, corner in zip(pictures, texts, layout.corners, strict=True):
        _style.write_values(ax, table, scale.to_rgba(picture), corner, letters)


def _write_titles(ax: Axes, layout: Layout, titles: list[str]) -> None:
    letters = max(map(len, titles))
    box = layout.sizes[:, 0].min() + layout.gap, layout.headroom
    feet = layout.corners[:, 1] - 0.5 - layout.gap / 4
    for title, x, y in zip(titles, layout.centres[:, 0], feet, strict=True):
        ax.add_artist(_style.FittedText(x, y, title, box, letters, va="bottom"))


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


@hides_frames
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
    centres = _sheet.lay_out([tiles], columns, titled=False).centres
    for axis, places in [(ax.xaxis, centres[:columns, 0]), (ax.yaxis, centres[::columns, 1])]:
        numbers = range(0, len(places), math.ceil(len(places) / _MOST_TICKS))
        axis.set_ticks(places[numbers], map(str, numbers))
    ax.tick_params(length=0)
    _style.label_axes(ax, across, down)
    return ax
