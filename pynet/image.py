"""Convolution, pooling and ReLU on plain arrays: one image, or a stack along the leading axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from pynet import _missing, config, graph, ops
from pynet._numbers import takes_numbers
from pynet._typing import Array, TensorLike
from pynet.graph import Tensor
from pynet.ir import dtypes
from pynet.ir.dtypes import as_array

__all__ = ["convolve", "max_pool", "relu"]

# SciPy's name for each way to continue an image, and NumPy's.
_PADDINGS = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}
_EXACT_INTEGERS = 2**53  # float64 holds every integer below this
_CACHED_PROGRAMS = 32


def convolve(
    image: TensorLike, kernel: TensorLike, mode: str = "reflect", cval: float = 0
) -> Array:
    """Convolve each image with a 2-D kernel, which is flipped, as `scipy.ndimage.convolve` does.

    `mode` continues the image past its edges: "reflect", "mirror", "nearest", "wrap", or
    "constant" with `cval`. A float image keeps its type. An integer image gives int64 if the
    kernel and `cval` are integers too, and float64 otherwise.

    >>> pynet.image.convolve([[1, 2, 3]], [[1, 1, 1]], mode="constant")
    array([[3, 6, 5]])
    """
    pixels, weights = as_array(image), as_array(kernel)
    plan = _plan(pixels.shape, pixels.dtype, weights.shape, weights.dtype, mode, float(cval))
    if not pixels.size:
        return np.empty(pixels.shape, plan.dtype)
    result, bound = plan.plain(pixels, weights)
    if not float(bound) < plan.limit:
        if plan.dtype == "int64":
            raise OverflowError(
                f"convolve: the sums may reach {bound:.3g}, but integers are exact only below "
                "2**53. Convert the image to float64."
            )
        if not np.isfinite(weights).all():
            raise ValueError("convolve: the kernel holds NaN or infinity")
        result, _ = plan.careful(pixels, weights)
    return cast(Array, result)


@takes_numbers
def max_pool(image: TensorLike, size: int | Sequence[int] = 2) -> Array:
    """Return the maximum of each block of `size`, or of (height, width).

    Blocks at the bottom and right may be ragged, so 5×5 gives 3×3.
    """
    pixels = as_array(image)
    _check_rank("max_pool", pixels.shape)
    sizes = [config.check_count("max_pool: size", n) for n in np.atleast_1d(size).tolist()]
    if len(sizes) != 2 and np.ndim(size):
        raise ValueError(f"max_pool: size must be a number or a pair, not {size!r}")
    result: Array = _pooling(pixels.shape, pixels.dtype, sizes[0], sizes[-1])(pixels)
    return result.astype(pixels.dtype, copy=False)


def relu(image: TensorLike) -> Array:
    """Return a copy with zeros for the negative pixels. NaN stays NaN."""
    pixels = as_array(image)
    return np.asarray(ops.relu(pixels), pixels.dtype)


def _check_rank(caller: str, shape: tuple[int, ...]) -> None:
    if len(shape) < 2:
        raise ValueError(f"{caller}: expected an image or a stack of images, but got shape {shape}")


class _Plan(NamedTuple):
    """Two programs that return a convolution, and a number that is large if any result is."""

    plain: graph.Function
    careful: graph.Function
    """Slower, but right for images that hold NaN or infinity."""
    dtype: str
    limit: float
    """The plain result can be trusted if its bound is below this."""


@functools.lru_cache(_CACHED_PROGRAMS)
def _plan(
    shape: tuple[int, ...],
    image_type: np.dtype[Any],
    size: tuple[int, ...],
    kernel_type: np.dtype[Any],
    mode: str,
    cval: float,
) -> _Plan:
    _check_rank("convolve", shape)
    if len(size) != 2 or not all(size):
        raise ValueError(f"convolve: the kernel must be a non-empty matrix, but has shape {size}")
    config.check_choice("convolve: mode", mode, *_PADDINGS)
    dtype = _result_type(image_type, kernel_type, cval if mode == "constant" else 0.0)

    *stack, height, width = (max(length, 1) for length in shape)
    x = graph.placeholder((*stack, height, width), "float64")
    kernel = graph.placeholder(size, "float64")
    margins = [(0, 0), *(((length - 1) // 2, length // 2) for length in size), (0, 0)]
    padded = ops.pad(ops.reshape(x, (-1, height, width, 1)), margins, _PADDINGS[mode], cval)

    def program(slide: Callable[[Tensor, Tensor], Tensor]) -> graph.Function:
        sums = ops.reshape(slide(padded, kernel[::-1, ::-1, None, None]), ops.shape(x))
        # Integers must be exact in every partial sum, which the final ones don't show.
        exact = dtype == "int64"
        bound = (
            ops.max(ops.abs(padded)) * ops.sum(ops.abs(kernel)) if exact else ops.abs(ops.sum(sums))
        )
        return graph.function([x, kernel], (ops.cast(sums, dtype), bound))

    limit = _EXACT_INTEGERS if dtype == "int64" else math.inf
    return _Plan(program(_slide), program(_slide_past_non_finite), dtype, limit)


def _result_type(image: np.dtype[Any], kernel: np.dtype[Any], cval: float) -> str:
    pixels, weights = dtypes.of_data(image), dtypes.of_data(kernel)
    if pixels in dtypes.FLOATS:
        return pixels
    return "float64" if weights in dtypes.FLOATS or not cval.is_integer() else "int64"


def _slide(images: Tensor, kernel: Tensor) -> Tensor:
    images, kernel = ops.cast(images, "float64"), ops.cast(kernel, "float64")
    return ops.conv(images, kernel, data_format="channels_last")


def _slide_past_non_finite(images: Tensor, kernel: Tensor) -> Tensor:
    """Slide so that NaN and infinity reach only the outputs that give them a non-zero weight.

    The finite pixels are summed and the others are counted, with NaN as both infinities at once.
    """
    high, low = ~(images < math.inf), ~(images > -math.inf)
    rises = _slide(high, kernel > 0) + _slide(low, kernel < 0) > 0
    falls = _slide(low, kernel > 0) + _slide(high, kernel < 0) > 0
    sums = _slide(ops.where(high | low, 0, images), kernel)
    return sums + ops.where(rises, math.inf, 0.0) - ops.where(falls, math.inf, 0.0)


@functools.lru_cache(_CACHED_PROGRAMS)
def _pooling(
    shape: tuple[int, ...], dtype: np.dtype[Any], down: int, across: int
) -> graph.Function:
    *stack, height, width = shape
    down, across = min(down, max(height, 1)), min(across, max(width, 1))
    x = graph.placeholder(shape, dtypes.of_data(dtype))
    # Repeating the last line and column fills the ragged blocks and changes no maximum.
    margins = [(0, 0)] * len(stack) + [(0, -height % down), (0, -width % across)]
    blocks = *stack, math.ceil(height / down), down, math.ceil(width / across), across
    tiled = ops.reshape(ops.pad(x, margins, "edge"), blocks)
    return graph.function([x], ops.max(tiled, axis=(-3, -1)))


_missing.explain_in(__name__)
