"""Rearrangements of images and kernels that turn one convolution into another."""

from collections.abc import Sequence

from pynet import ops
from pynet.compiler.cpu.geometry import Geometry
from pynet.compiler.planning.tasks import dimensions
from pynet.compiler.simplify import reshaped
from pynet.ir.tensor import Tensor
from pynet.ops.shaping import Transpose
from pynet.ops.slicing import WHOLE, Slice, Unslice


def reframe(
    x: Tensor, lengths: Sequence[int], shifts: Sequence[int] = (0, 0), first: int = 1
) -> Tensor:
    """Return x with new lengths on two axes, its contents moved along them and zeros around."""
    shape, taken, placed = list(x.shape), [WHOLE] * x.ndim, [WHOLE] * x.ndim
    for axis, (length, shift) in enumerate(zip(lengths, shifts, strict=True), first):
        old = dimensions(x)[axis]
        start = max(-shift, 0)
        stop = max(min(old, length - shift), start)
        shape[axis] = length
        taken[axis] = WHOLE if (start, stop) == (0, old) else (start, stop, None)
        placed[axis] = WHOLE if stop - start == length else (start + shift, stop + shift, None)
    if any(cut != WHOLE for cut in taken):
        x = Slice(tuple(taken))(x)
    return x if x.shape == tuple(shape) else Unslice(tuple(shape), tuple(placed))(x)


def pad(images: Tensor, geometry: Geometry, padded: Geometry) -> Tensor:
    """Return the images of a convolution as those of its `padded` form."""
    return reframe(images, padded.lengths, [axis.padding for axis in geometry.axes])


def unpad(images: Tensor, geometry: Geometry) -> Tensor:
    """Undo `pad`."""
    return reframe(images, geometry.lengths, [-axis.padding for axis in geometry.axes])


def _fold(x: Tensor, geometry: Geometry, first: int) -> Tensor:
    """Move each stride × stride cell of two axes into the channels that follow them."""
    (height, width, channels), rest = dimensions(x)[first : first + 3], x.shape[first + 3 :]
    down, across = geometry.down.stride, geometry.across.stride
    lead, rows, cells = x.shape[:first], height // down, width // across
    split = reshaped(x, (*lead, rows, down, cells, across * channels, *rest))
    return reshaped(_swap(split, first + 1), (*lead, rows, cells, down * across * channels, *rest))


def _unfold(x: Tensor, geometry: Geometry, first: int) -> Tensor:
    (rows, cells), rest = dimensions(x)[first : first + 2], x.shape[first + 3 :]
    down, across, channels = geometry.down.stride, geometry.across.stride, geometry.channels
    lead = x.shape[:first]
    split = reshaped(x, (*lead, rows, cells, down, across * channels, *rest))
    return reshaped(_swap(split, first + 1), (*lead, rows * down, cells * across, channels, *rest))


def _swap(x: Tensor, axis: int) -> Tensor:
    return Transpose((*range(axis), axis + 1, axis, *range(axis + 2, x.ndim)))(x)


def fold_images(images: Tensor, geometry: Geometry) -> Tensor:
    """Return the images of a strided convolution as those of its `unstrided` form."""
    lengths = [
        a.length * b.stride for a, b in zip(geometry.unstrided().axes, geometry.axes, strict=True)
    ]
    return _fold(reframe(images, lengths, [axis.padding for axis in geometry.axes]), geometry, 1)


def unfold_images(images: Tensor, geometry: Geometry) -> Tensor:
    """Undo `fold_images`."""
    return unpad(_unfold(images, geometry, 1), geometry)


def fold_kernel(kernel: Tensor, geometry: Geometry) -> Tensor:
    """Return the kernel of a strided convolution as that of its `unstrided` form."""
    taps = [-(-axis.taps // axis.stride) * axis.stride for axis in geometry.axes]
    return _fold(reframe(kernel, taps, first=0), geometry, 0)


def unfold_kernel(kernel: Tensor, geometry: Geometry) -> Tensor:
    """Undo `fold_kernel`."""
    return reframe(_unfold(kernel, geometry, 0), [axis.taps for axis in geometry.axes], first=0)


def merge_kernel(kernel: Tensor, geometry: Geometry, count: int) -> Tensor:
    """Return the kernel of `geometry.merged(count)`: shifted copies, side by side as filters."""
    taps, stride = [axis.taps for axis in geometry.merged(count).axes], geometry.across.stride
    return ops.concatenate([reframe(kernel, taps, (0, i * stride), 0) for i in range(count)], -1)


def sum_merged_kernel(kernel: Tensor, geometry: Geometry, count: int) -> Tensor:
    """Return the gradient of a kernel, given that of its `merge_kernel`."""
    axis, filters = geometry.across, geometry.filters
    first, *others = (
        kernel[:, i * axis.stride : i * axis.stride + axis.taps, :, i * filters : (i + 1) * filters]
        for i in range(count)
    )
    return sum(others, first)
