"""Max and average pooling. Padding never takes part in either."""

from collections.abc import Sequence
from typing import Any

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.tensor import Along, Gradients, Primitive, Result, Tensor
from pynet.ops import shaping, volumes
from pynet.ops.elementwise import as_float
from pynet.ops.shaping import Sized, split_sizes
from pynet.ops.window import POINT, Window, as_images, count_windows, make_spans, spatial_rank

__all__ = ["average_pool", "max_pool"]


class Pool(Primitive):
    """One value for each window and channel. Its kernel is named after its class."""

    window: Window

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x = inputs[0]
        return (*self.window.slide("pool", x.shape), x.shape[3]), x.dtype

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps" if axis == 0 else "mixes"


class Unpool(Sized):
    """Spreads one value for each window over images of the given sizes."""

    window: Window

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps" if axis == 0 else "mixes"


class MaxPool(Pool):
    """The largest value in each window, and its argmax: of equal ones, the first."""

    def further_results(self, node: Tensor) -> Sequence[tuple[Shape, str]]:
        return [(node.shape, node.dtype)]

    def vjp(self, node: Tensor, upstream: Any, wanted: Sequence[bool]) -> Gradients:
        return [_max_unpool(upstream[0], Result(1)(node), node.inputs[0], self.window)]


class MaxUnpool(Unpool):
    """(values, argmax) → each value at its argmax, and zeros elsewhere."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [TakeAtArgmax(self.window)(upstream, node.inputs[1])]


class TakeAtArgmax(Pool):
    """(images, argmax) → the value at each argmax."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        x, argmax = node.inputs
        return [_max_unpool(upstream, argmax, x, self.window)]


def _max_unpool(values: Tensor, argmax: Tensor, like: Tensor, window: Window) -> Tensor:
    sizes, unknown = split_sizes("max_pool", shaping.shape(like))
    return MaxUnpool(sizes, window)(values, argmax, *unknown)


class AveragePool(Pool):
    """The mean of each window."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        sizes, unknown = split_sizes("average_pool", shaping.shape(node.inputs[0]))
        return [AverageUnpool(sizes, self.window)(upstream, *unknown)]


class AverageUnpool(Unpool):
    """Each value divided evenly among the cells of its window."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [AveragePool(self.window)(upstream)]


def _pool(
    kind: type[Pool],
    inputs: TensorLike,
    size: int | Sequence[int],
    strides: int | Sequence[int] | None,
    padding: str,
    data_format: str | None,
) -> Tensor:
    x = as_float(inputs)
    rank = spatial_rank("pool", x)
    spans = make_spans(rank, size, size if strides is None else strides, 1, padding)
    pool_images = kind(Window(*spans[-2:]))

    def pool_volumes(x: Tensor) -> Tensor:
        count_windows("pool", spans, x.shape[1:4])
        planes = volumes.by_plane(pool_images, x)
        rows, depth, *plane = shaping.shape(planes)
        flat = shaping.reshape(planes, (rows, 1, depth, shaping.size(planes, (2, 3, 4))))
        pooled = kind(Window(POINT, spans[0]))(flat)
        return shaping.reshape(pooled, (rows, shaping.shape(pooled)[2], *plane))

    return as_images(x, data_format, pool_volumes if rank == 3 else pool_images)


@eager(by_rows=True, keras="nn")
def max_pool(
    inputs: TensorLike,
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Return the maximum of each window over a batch of sequences, images or volumes."""
    return _pool(MaxPool, inputs, pool_size, strides, padding, data_format)


@eager(by_rows=True, keras="nn")
def average_pool(
    inputs: TensorLike,
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Return the mean of each window over a batch of sequences, images or volumes."""
    return _pool(AveragePool, inputs, pool_size, strides, padding, data_format)
