"""Sorting, and picking the largest elements."""

from collections.abc import Sequence

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager, recorded
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops import lookup, shaping
from pynet.ops.shaping import as_axis

__all__ = ["argsort", "sort", "top_k"]


class AlongLastAxis(Primitive):
    """A primitive that works on each vector along the last axis, apart from the others."""

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == node.ndim - 1 else "maps"


class Argsort(AlongLastAxis):
    """The indices that sort the last axis, or the first `count`. It is stable; NaN is largest."""

    descending: bool = False
    count: int | None = None

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        *outer, length = inputs[0].shape
        if length is not None and length >= 2**31:
            raise ValueError(f"sort: an axis of {length} elements is too long for int32 indices")
        if length is not None and length < (self.count or 0):
            raise ValueError(f"top_k: k is {self.count}, but the axis has only {length} elements")
        return (*outer, length if self.count is None else self.count), "int32"


class Reorder(AlongLastAxis):
    """(x, order) → x[..., order], where each vector has its own order, from `Argsort`.

    Unlike a `Take` from the flattened tensor, this lets threads divide the rows.
    """

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x, order = inputs
        return (*x.shape[:-1], order.shape[-1]), x.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        x, order = node.inputs
        sizes, unknown = shaping.split_sizes("sort", shaping.shape(x))
        return [RestoreOrder(sizes)(upstream, order, *unknown)]

    def digits(self, node: Tensor) -> str:
        return "moves"


class RestoreOrder(AlongLastAxis, shaping.Sized):
    """(y, order) → zeros of the given sizes, with each element back where `Reorder` took it."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [Reorder()(upstream, node.inputs[1])]


def _axis_last(caller: str, x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """Return x with an axis moved to the end, or flattened, and where that axis belongs."""
    tensor = shaping.ravel(as_tensor(x)) if axis is None else as_tensor(x)
    index = as_axis(caller, axis or 0, tensor.ndim)
    return shaping.moveaxis(tensor, index, -1), index


@eager(by_rows=True)
def argsort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """Return the indices that sort an axis, or the flattened tensor. Ties keep their order."""
    vectors, index = _axis_last("argsort", x, axis if shaping.ndim(x) else None)
    return shaping.moveaxis(Argsort()(vectors), -1, index)


@eager(by_rows=True)
def sort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """Sort an axis, or the flattened tensor, in ascending order. NaN comes last."""
    vectors, index = _axis_last("sort", x, axis)
    return shaping.moveaxis(Reorder()(vectors, Argsort()(vectors)), -1, index)


@eager(by_rows=True, keras="math")
def top_k(
    x: TensorLike, k: int, sorted: bool = True, is_stable: bool = True, *, axis: int = -1
) -> tuple[Tensor, Tensor]:
    """Return the k largest elements along an axis, and their indices. NaN is the largest.

    They always come largest first, and ties in their order, even if that is not asked for.
    """
    if not isinstance(k, int) or k < 0:
        raise ValueError(f"top_k: k must be a Python integer and not negative, but is {k!r}")
    vectors, index = _axis_last("top_k", x, axis)
    order = Argsort(descending=True, count=k)(vectors)
    values = Reorder()(vectors, order)
    return shaping.moveaxis(values, -1, index), shaping.moveaxis(order, -1, index)


@recorded(2)
def sort_by(x: Tensor, keys: Tensor) -> Tensor:
    """Arrange x as sorting arranges the last axis of the keys, which have x's leading axes."""
    axis = as_axis("sort_by", keys.ndim - 1, x.ndim)
    order = argsort(shaping.broadcast_to(keys, shaping.shape(x)[: axis + 1]))
    if axis == 0 and x.ndim > 1:  # whole rows are quicker to copy
        return lookup.look_up(x, order, "sort_by")
    vectors = shaping.moveaxis(x, axis, -1)
    order = shaping.expand_dims(order, range(axis, x.ndim - 1))
    moved = Reorder()(vectors, shaping.broadcast_to(order, shaping.shape(vectors)))
    return shaping.moveaxis(moved, -1, axis)
