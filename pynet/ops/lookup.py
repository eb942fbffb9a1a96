"""Operations that take indices from data."""

from __future__ import annotations

from pynet import ops
from pynet._typing import Shape, TensorLike, override
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Primitive, Tensor
from pynet.ops.shaping import Sized, as_axis, split_sizes

_FEW_PICKS = 4  # a mask for each costs the axis's length, but unlike a gather it keeps rows apart


class Take(Primitive):
    """table[indices], for float64 indices that must be whole and not negative."""

    owner: str = "take"

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        table, indices = inputs
        return indices.shape + table.shape[1:], table.dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor | None:
        if index == 1:
            return None
        sizes, unknown = split_sizes("take", ops.shape(node.inputs[0]))
        return ScatterAdd(sizes, self.owner)(upstream, node.inputs[1], *unknown)

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return not node.inputs[0].has_rows

    @override
    def complaint(self, node: Tensor, value: float) -> str:
        return _bad_index(self.owner, value, node.inputs[0])


class ScatterAdd(Sized):
    """A table of zeros, with each of the values added to the line that its index names."""

    owner: str

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return self.sizes, inputs[0].dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor | None:
        return Take(self.owner)(upstream, node.inputs[1]) if index == 0 else None

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return not node.has_rows and node.inputs[0].has_rows and node.inputs[1].has_rows

    @override
    def complaint(self, node: Tensor, value: float) -> str:
        return _bad_index(self.owner, value, node)


def _bad_index(owner: str, value: float, table: Tensor) -> str:
    return f"{owner}: index {value:.17g} is not a whole number in 0..{(table.shape[0] or 0) - 1}"


def look_up(table: Tensor, indices: Tensor, owner: str) -> Tensor:
    """Return the table's lines. A bad index, a negative one too, is an error in `owner`'s name."""
    return Take(owner)(table, ops.cast(indices, "float64"))


def _from_the_end(caller: str, indices: TensorLike, length: int | Tensor) -> Tensor:
    """Turn valid negative indices into positive ones."""
    tensor = as_tensor(indices)
    if tensor.dtype == "bool":
        raise IndexError(f"{caller}: indices must be whole numbers, not booleans; use ops.where")
    wide = ops.cast(tensor, "float64")
    return ops.where((wide < 0) & (wide >= -length), wide + length, wide)


@eager(2)
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """Pick elements along an axis, or from the flattened tensor. A bad index is an error."""
    tensor = ops.ravel(as_tensor(x)) if axis is None else as_tensor(x)
    index = as_axis("take", axis or 0, tensor.ndim)
    chosen = _from_the_end("take", indices, ops.shape(tensor)[index])
    picked = look_up(ops.moveaxis(tensor, index, 0), chosen, "take")
    return ops.moveaxis(picked, range(chosen.ndim), range(index, index + chosen.ndim))


def _positions(count: int | Tensor, dtype: str = "float64") -> Tensor:
    return ops.cast(as_tensor(ops.arange(count)), dtype)


def _marks(caller: str, indices: Tensor, length: int | Tensor) -> Tensor:
    """Return a new last axis that is true at each index, after a run-time check of their range."""
    narrow = not isinstance(length, Tensor) and length <= 2**24
    positions = _positions(length, "float32" if narrow else "float64")
    return ops.equal(ops.expand_dims(look_up(positions, indices, caller), -1), positions)


@eager(2)
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int = -1) -> Tensor:
    """Pick along an axis, with separate indices for each position on the other axes."""
    tensor = as_tensor(x)
    index = as_axis("take_along_axis", axis, tensor.ndim)
    length = ops.shape(tensor)[index]
    if ops.ndim(indices) != tensor.ndim:
        raise ValueError(
            f"take_along_axis: the indices have {ops.ndim(indices)} axes, but x has {tensor.ndim}"
        )
    chosen = _from_the_end("take_along_axis", indices, length)
    if (chosen.shape[index] or 0) > _FEW_PICKS:
        picked = _gather(ops.moveaxis(tensor, index, -1), ops.moveaxis(chosen, index, -1))
        return ops.moveaxis(picked, -1, index)
    hits = _marks("take_along_axis", chosen, length)
    choices = ops.swapaxes(ops.expand_dims(tensor, -1), index, -1)
    return ops.cast(ops.sum(ops.where(hits, choices, 0), -1), tensor.dtype)


def _gather(x: Tensor, indices: Tensor) -> Tensor:
    """Pick along the last axis, by position in the flattened tensor."""
    *lines, length = ops.shape(x)
    starts = ops.reshape(_positions(ops.size(x, range(len(lines)))) * length, (*lines, 1))
    checked = look_up(_positions(length), indices, "take_along_axis")
    return look_up(ops.ravel(x), starts + checked, "take_along_axis")


@eager()
def one_hot(
    x: TensorLike, num_classes: int | Tensor, axis: int = -1, dtype: str | None = None
) -> Tensor:
    """Turn class numbers into vectors with a single 1. A number out of range is an error."""
    hits = _marks("one_hot", as_tensor(x), num_classes)
    return ops.moveaxis(ops.cast(hits, dtype), -1, axis)
