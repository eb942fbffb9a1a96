"""Operations on images, under the name that Keras gives them."""

from collections.abc import Sequence

from pynet._typing import TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.ops import creation, elementwise, lookup, shaping
from pynet.ops.window import Span, as_images, count_windows, first_cell, make_spans

__all__ = ["extract_patches"]


def _windows(x: Tensor, axis: int, span: Span) -> Tensor:
    """Return x with two axes in place of one: its windows, and the cells of each."""
    sizes = shaping.shape(x)
    length, count = sizes[axis], span.count(sizes[axis])
    if isinstance(length, int) and span[1:3] == (span.size, 1) and length % span.size == 0:
        return shaping.reshape(x, (*sizes[:axis], count, span.size, *sizes[axis + 1 :]))
    starts = as_tensor(creation.arange(count)) * span.stride - first_cell(span, count, length)
    cells = starts[:, None] + creation.arange(span.size) * span.dilation
    if not span.same:
        return lookup.take(x, cells, axis)
    nearest = elementwise.minimum(elementwise.maximum(cells, 0), length - 1)
    is_inside = shaping.expand_dims(cells == nearest, range(2, x.ndim - axis + 1))
    taken = lookup.take(x, nearest, axis)
    return elementwise.where(is_inside, taken, creation.zeros_like(taken))


@eager(keras="image")
def extract_patches(
    images: TensorLike,
    size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    dilation_rate: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Return each window of one image or a batch as a pixel, whose channels are its pixels in turn.

    `strides` default to `size`, so that patches don't overlap. Three sizes cut volumes.

    >>> pynet.ops.image.extract_patches(np.ones((2, 32, 32, 3)), 8).shape
    (2, 4, 4, 192)
    """
    x, rank = as_tensor(images), 3 if len(shaping.listed(size)) == 3 else 2
    spans = make_spans(rank, size, size if strides is None else strides, dilation_rate, padding)
    if x.ndim - rank not in (1, 2):
        raise ValueError(
            f"extract_patches: needs {rank + 2} axes, or {rank + 1} for a single sample, but got "
            f"shape {x.shape}"
        )

    def extract(batch: Tensor) -> Tensor:
        count_windows("extract_patches", spans, batch.shape[1:-1])
        for axis, span in enumerate(spans):
            batch = _windows(batch, 2 * axis + 1, span)
        last = batch.ndim - 1
        return shaping.merge_axes(batch, 0, *range(1, last, 2), [*range(2, last, 2), last])

    if x.ndim == rank + 2:
        return as_images(x, data_format, extract)
    return shaping.squeeze(as_images(shaping.expand_dims(x, 0), data_format, extract), 0)
