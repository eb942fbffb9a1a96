"""Max and average pooling. Padding never takes part in either."""

from __future__ import annotations

from collections.abc import Sequence

from pynet import ops
from pynet._typing import Shape, TensorLike, override
from pynet.graph.eager import eager
from pynet.graph.tensor import Primitive, Tensor
from pynet.ops.elementwise import as_float
from pynet.ops.shaping import Sized, split_sizes
from pynet.ops.window import Window, as_images, make_window, spatial_rank


class Pool(Primitive):
    """One value for each window and channel."""

    window: Window

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x = inputs[0]
        return (*self.window.slide("pool", x.shape), x.shape[3]), x.dtype


class Unpool(Sized):
    """Spreads one value for each window over images of the given sizes."""

    window: Window

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return self.sizes, inputs[0].dtype


class Winners(Primitive):
    """Which cell of its window each maximum came from. Its input is the MaxPool that finds both."""


class MaxPool(Pool):
    """The largest value in each window. Of equal ones, the first takes the whole gradient."""

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        return _max_unpool(upstream, Winners()(node), node.inputs[0], self.window)


class MaxUnpool(Unpool):
    """(values, winners) → each value at its winner, and zeros elsewhere."""

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor | None:
        return PickWinners(self.window)(upstream, node.inputs[1]) if index == 0 else None


class PickWinners(Pool):
    """(images, winners) → the value at each winner."""

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor | None:
        x, winners = node.inputs
        return _max_unpool(upstream, winners, x, self.window) if index == 0 else None


def _max_unpool(values: Tensor, winners: Tensor, like: Tensor, window: Window) -> Tensor:
    sizes, unknown = split_sizes("max_pool", ops.shape(like))
    return MaxUnpool(sizes, window)(values, winners, *unknown)


class AveragePool(Pool):
    """The mean of each window."""

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        sizes, unknown = split_sizes("average_pool", ops.shape(node.inputs[0]))
        return AverageUnpool(sizes, self.window)(upstream, *unknown)


class AverageUnpool(Unpool):
    """Each value divided evenly among the cells of its window."""

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        return AveragePool(self.window)(upstream)


def _pool(
    kind: type[Pool],
    inputs: TensorLike,
    size: int | Sequence[int],
    strides: int | Sequence[int] | None,
    padding: str,
    data_format: str | None,
) -> Tensor:
    x = as_float(inputs)
    window = make_window(
        spatial_rank("pool", x), size, size if strides is None else strides, 1, padding
    )
    return as_images(x, data_format, kind(window))


@eager(by_rows=True)
def max_pool(
    inputs: TensorLike,
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Return the maximum of each window over a batch of sequences or images."""
    return _pool(MaxPool, inputs, pool_size, strides, padding, data_format)


@eager(by_rows=True)
def average_pool(
    inputs: TensorLike,
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Return the mean of each window over a batch of sequences or images."""
    return _pool(AveragePool, inputs, pool_size, strides, padding, data_format)
