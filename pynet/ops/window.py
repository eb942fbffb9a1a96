"""The geometry of a window that slides over an image, for convolution and pooling."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pynet._typing import Shape
from pynet.ir.tensor import Tensor
from pynet.ops import elementwise, shaping

image_data_format = "channels_last"
"""Where the channels are for the operations and layers that don't say."""


class Span(NamedTuple):
    """A window along one axis."""

    size: int
    stride: int
    dilation: int
    same: bool

    @property
    def reach(self) -> int:
        """The distance from the first cell to just past the last."""
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        """Return how many windows fit an axis."""
        return -(-length // self.stride) if self.same else (length - self.reach) // self.stride + 1

    def padding(self, length: int) -> tuple[int, int]:
        """Return the cells added before and after an axis. An odd one goes at the end."""
        total = max((self.count(length) - 1) * self.stride + self.reach - length, 0)
        return total // 2, total - total // 2


POINT = Span(1, 1, 1, False)
"""The window that leaves an axis as it is."""


class Window(NamedTuple):
    """A window over NHWC images."""

    down: Span
    across: Span

    def slide(self, caller: str, shape: Shape) -> Shape:
        """Return the batch size, height and width of the result for images of this shape."""
        return shape[0], *count_windows(caller, self, shape[1:3])


def count_windows(caller: str, spans: Sequence[Span], lengths: Shape) -> Shape:
    """Return how many windows fit each axis, or raise if none does."""
    pairs = zip(spans, lengths, strict=True)
    counts = tuple(None if length is None else span.count(length) for span, length in pairs)
    if any(count is not None and count < 1 for count in counts):
        raise ValueError(
            f"{caller}: a window of {'×'.join(str(span.reach) for span in spans)} doesn't fit an "
            f'input of {"×".join(map(str, lengths))}. Use a smaller one, or padding="same".'
        )
    return counts


def first_cell(span: Span, count: Any, length: Any) -> Any:
    """Return the padding ahead of `count` windows on an axis. Both may be scalar tensors."""
    if not span.same:
        return 0
    if isinstance(length, int):
        return span.padding(length)[0]
    return elementwise.maximum((count - 1) * span.stride + span.reach - length, 0) // 2


def positive_tuple(name: str, value: int | Iterable[int], length: int) -> tuple[int, ...]:
    """Return one positive integer for each spatial axis."""
    try:
        items = value if isinstance(value, Iterable) else [value] * length
        result = tuple(map(operator.index, items))
    except TypeError:
        result = ()
    if len(result) != length or min(result) < 1:
        raise ValueError(f"{name} must be a positive integer or {length} of them, not {value!r}")
    return result


def check_padding(padding: str, allowed: tuple[str, ...] = ("valid", "same")) -> str:
    """Return the name of a padding in lower case."""
    if not isinstance(padding, str) or padding.lower() not in allowed:
        raise ValueError(f"padding must be one of {allowed}, not {padding!r}")
    return padding.lower()


def check_data_format(data_format: str | None) -> str:
    """Return the name of a data format, or the default one for None."""
    if data_format not in (None, "channels_last", "channels_first"):
        raise ValueError(
            f'data_format must be "channels_last" or "channels_first", not {data_format!r}'
        )
    return data_format or image_data_format


def make_spans(rank: int, size: Any, strides: Any, dilation: Any, padding: str) -> list[Span]:
    """Return a span for each axis of an image or a volume. A sequence is an image of height 1."""
    same = check_padding(padding) == "same"
    sizes = positive_tuple("the window's size", size, rank)
    steps = positive_tuple("strides", strides, rank)
    gaps = positive_tuple("dilation_rate", dilation, rank)
    spans = [Span(sizes[axis], steps[axis], gaps[axis], same) for axis in range(rank)]
    return [POINT, *spans] if rank == 1 else spans


def spatial_rank(caller: str, x: Tensor) -> int:
    """Return 1 for a batch of sequences, 2 for one of images and 3 for one of volumes."""
    if x.ndim not in (3, 4, 5):
        raise ValueError(
            f"{caller}: needs a batch of sequences, images or volumes, but got shape {x.shape}"
        )
    return x.ndim - 2


def as_images(x: Tensor, data_format: str | None, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of NHWC images or NDHWC volumes, to sequences too, in either data format."""
    channel_axis = 1 if check_data_format(data_format) == "channels_first" else -1
    last = shaping.moveaxis(x, channel_axis, -1)
    result = function(last if x.ndim > 3 else shaping.expand_dims(last, 1))
    return shaping.moveaxis(result if x.ndim > 3 else shaping.squeeze(result, 1), -1, channel_axis)
