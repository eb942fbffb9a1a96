"""What makes a window over NDHWC volumes from one over images, by treating the depth apart.

The batch stays on axis 0 throughout, so that one program serves any number of rows.
"""

from collections.abc import Callable
from typing import Any

from pynet.ir.tensor import Tensor
from pynet.ops import elementwise, shaping, slicing
from pynet.ops.slicing import WHOLE, Cut, Unslice
from pynet.ops.window import Span


def by_plane(function: Callable[[Tensor], Tensor], volumes: Tensor) -> Tensor:
    """Apply a function of images to the plane at each depth."""
    rows, depth, *plane = shaping.shape(volumes)
    images = function(shaping.reshape(volumes, (rows * depth, *plane)))
    return shaping.reshape(images, (rows, depth, *shaping.shape(images)[1:]))


def flatten_kernel(kernel: Tensor) -> Tensor:
    """Return a kernel for images, whose third axis is (tap along the depth, channel)."""
    taps, height, width, inner, outer = shaping.shape(kernel)
    return shaping.reshape(shaping.moveaxis(kernel, 0, 2), (height, width, taps * inner, outer))


def gather_taps(volumes: Tensor, span: Span, groups: int) -> Tensor:
    """Return a plane for each window along the depth, with channels (group, tap, channel)."""
    rows, depth, height, width, channels = shaping.shape(volumes)
    x = shaping.reshape(volumes, (rows, depth, height * width * groups, channels // groups))
    x = _padded(x, span) if span.same else x
    taps = slicing.concatenate([x[:, slice(*cut)] for cut in _cuts(span, span.reach)], -1)
    return shaping.reshape(taps, (*shaping.shape(taps)[:2], height, width, span.size * channels))


def scatter_taps(planes: Tensor, span: Span) -> Tensor:
    """Add each plane's channels (tap, channel) to the depths that its window covers."""
    taps, extent = slicing.split(planes, span.size, -1), max(span.reach, span.stride)
    rows, count, *plane = shaping.shape(taps[0])
    surplus = extent - span.stride
    sizes, unknown = shaping.split_sizes(
        "conv_transpose", (rows, count * span.stride + surplus, *plane)
    )
    first, *others = (
        Unslice(sizes, (WHOLE, cut, WHOLE, WHOLE, WHOLE))(tap, *unknown)
        for tap, cut in zip(taps, _cuts(span, extent), strict=True)
    )
    total = sum(others, first)
    return total[:, surplus // 2 : surplus // 2 - surplus or None] if span.same else total


def _cuts(span: Span, extent: int) -> list[Cut]:
    """Return each tap's cut of an axis of any length, on which a window takes `extent` cells."""
    starts = range(0, span.reach, span.dilation)
    return [(start, start + 1 - extent or None, span.stride) for start in starts]


def _padded(x: Tensor, span: Span) -> Tensor:
    """Pad axis 1 as for a stride of 1, and drop the leading cells that a longer one skips."""
    most = span.reach - 1
    padded = slicing.pad(x, [(0, 0), (most // 2, most - most // 2), (0, 0), (0, 0)])
    if span.stride == 1:
        return padded
    total = most - (shaping.shape(x)[1] - 1) % span.stride
    larger: Any = max if isinstance(total, int) else elementwise.maximum
    return padded[:, most // 2 - larger(total, 0) // 2 :]
