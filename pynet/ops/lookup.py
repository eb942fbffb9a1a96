"""Operations that take indices from data."""

from collections.abc import Sequence

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager, recorded
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops import creation, elementwise, reduction, shaping
from pynet.ops.shaping import Sized, as_axis, split_sizes

__all__ = ["one_hot", "take", "take_along_axis"]

_FEW_PICKS = 4  # a mask for each costs the axis's length, but unlike a gather it keeps rows apart


class Take(Primitive):
    """table[indices], for float64 indices that must be whole and not negative."""

    owner: str = "take"
    within_rows: bool = False
    """Whether the table grows with the batch, and each row's indices lie in its own part of it."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        table, indices = inputs
        return indices.shape + table.shape[1:], table.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        sizes, unknown = split_sizes("take", shaping.shape(node.inputs[0]))
        return [ScatterAdd(sizes, self.owner, self.within_rows)(upstream, node.inputs[1], *unknown)]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if index == axis == 0 and not self.within_rows else "maps"

    def complaint(self, node: Tensor, value: float) -> str:
        return _bad_index(self.owner, value, node.inputs[0])


class ScatterAdd(Sized):
    """A table of zeros, with each of the values added to the table row that its index names."""

    owner: str
    within_rows: bool = False
    is_gradient: bool = True
    """Whether a `Take` has met the same indices, and so has checked them."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [Take(self.owner, self.within_rows)(upstream, node.inputs[1])]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "sum" if axis < node.inputs[1].ndim and not self.within_rows else "maps"

    def complaint(self, node: Tensor, value: float) -> str:
        return _bad_index(self.owner, value, node)


def _bad_index(owner: str, value: float, table: Tensor) -> str:
    return f"{owner}: index {value:.17g} is not a whole number in 0..{(table.shape[0] or 0) - 1}"


@recorded(2)
def look_up(table: Tensor, indices: Tensor, owner: str) -> Tensor:
    """Return the table's rows. A bad index, a negative one too, is an error in `owner`'s name."""
    as_axis(owner, 0, table.ndim)
    return Take(owner)(table, elementwise.cast(indices, "float64"))


def from_the_end(caller: str, indices: TensorLike, length: int | Tensor) -> Tensor:
    """Turn valid negative indices into positive ones."""
    tensor = as_tensor(indices)
    if tensor.dtype == "bool":
        raise IndexError(f"{caller}: indices must be whole numbers, not booleans; use ops.where")
    wide = elementwise.cast(tensor, "float64")
    return elementwise.where((wide < 0) & (wide >= -length), wide + length, wide)


@eager(2)
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """Pick elements along an axis, or from the flattened tensor. A bad index is an error."""
    tensor = shaping.ravel(as_tensor(x)) if axis is None else as_tensor(x)
    index = as_axis("take", axis or 0, tensor.ndim)
    chosen = from_the_end("take", indices, shaping.shape(tensor)[index])
    picked = look_up(shaping.moveaxis(tensor, index, 0), chosen, "take")
    return shaping.moveaxis(picked, range(chosen.ndim), range(index, index + chosen.ndim))


def _positions(count: int | Tensor, dtype: str = "float64") -> Tensor:
    return elementwise.cast(as_tensor(creation.arange(count)), dtype)


def checked(caller: str, indices: Tensor, length: int | Tensor) -> Tensor:
    """Return indices in float64, after a run-time check that they are in 0..length - 1."""
    return look_up(_positions(length), indices, caller)


def _marks(caller: str, indices: Tensor, length: int | Tensor) -> Tensor:
    """Return a new last axis that is true at each index, after a run-time check of their range."""
    narrow = not isinstance(length, Tensor) and length <= 2**24
    positions = _positions(length, "float32" if narrow else "float64")
    return elementwise.equal(
        shaping.expand_dims(look_up(positions, indices, caller), -1), positions
    )


@eager(2)
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int = -1) -> Tensor:
    """Pick along an axis, with separate indices for each position on the other axes."""
    tensor = as_tensor(x)
    index = as_axis("take_along_axis", axis, tensor.ndim)
    length = shaping.shape(tensor)[index]
    if shaping.ndim(indices) != tensor.ndim:
        raise ValueError(
            f"take_along_axis: the indices have {shaping.ndim(indices)} axes, "
            f"but x has {tensor.ndim}"
        )
    chosen = from_the_end("take_along_axis", indices, length)
    if (chosen.shape[index] or 0) > _FEW_PICKS:
        picked = _gather(shaping.moveaxis(tensor, index, -1), shaping.moveaxis(chosen, index, -1))
        return shaping.moveaxis(picked, -1, index)
    hits = _marks("take_along_axis", chosen, length)
    choices = shaping.swapaxes(shaping.expand_dims(tensor, -1), index, -1)
    return elementwise.cast(reduction.sum(elementwise.where(hits, choices, 0), -1), tensor.dtype)


def _gather(x: Tensor, indices: Tensor) -> Tensor:
    """Pick along the last axis, by position in the flattened tensor."""
    *outer, length = shaping.shape(x)
    starts = shaping.reshape(_positions(shaping.size(x, range(len(outer)))) * length, (*outer, 1))
    places = starts + checked("take_along_axis", indices, length)
    return look_up(shaping.ravel(x), places, "take_along_axis")


@eager(keras="nn")
def one_hot(
    x: TensorLike, num_classes: int | Tensor, axis: int = -1, dtype: str | None = None
) -> Tensor:
    """Turn class numbers into vectors with a single 1.

    The usual marks of no class, a negative number or 255, give zeros. Any other is an error.
    """
    numbers = as_tensor(x)
    is_void = (numbers < 0) | ((numbers == 255) & (numbers > num_classes))
    hits = _marks("one_hot", elementwise.where(is_void, False, numbers), num_classes)
    hits &= ~shaping.expand_dims(is_void, -1)
    return shaping.moveaxis(elementwise.cast(hits, dtype), -1, axis)
