"""Operations that rearrange a tensor's axes, and sizes that are known only at run time."""

import copy
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pynet._typing import Shape, TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import eager, recorded
from pynet.ir.leaves import as_tensor, scalar_value
from pynet.ir.shapes import DeclaredRows, Rows, known_size, rows_axes
from pynet.ir.tensor import Alias, Along, Gradients, Primitive, Rearrangement, Tensor

__all__ = [
    "broadcast_to", "expand_dims", "moveaxis", "ndim", "ravel", "reshape", "shape", "size",
    "squeeze", "stop_gradient", "swapaxes", "transpose",
]  # fmt: skip

Sizes: TypeAlias = Sequence[int | Tensor]
"""A shape whose unknown dimensions are scalar tensors, as `shape` returns it."""
Axes: TypeAlias = int | Sequence[int] | None

_MAX_ELEMENTS = 1 << 57  # offsets in bytes must fit the runtime's 64-bit integers


def as_axis(caller: str, axis: int, rank: int) -> int:
    """Return an axis as a non-negative number."""
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"{caller}: axis {axis} is out of range for a tensor with {rank} axes")
    return int(axis) % rank


def as_axes(caller: str, axes: Axes, rank: int) -> tuple[int, ...]:
    """Return distinct non-negative axes, in the order given. None means all."""
    given = range(rank) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    result = tuple(as_axis(caller, axis, rank) for axis in given)
    if len(set(result)) != len(result):
        raise ValueError(f"{caller}: an axis is repeated in {axes}")
    return result


def known_length(caller: str, x: Tensor, axis: int) -> int:
    """Return the size of an axis, for an operation that cannot wait until run time for it."""
    length = x.shape[as_axis(caller, axis, x.ndim)]
    if length is None:
        raise ValueError(f"{caller}: the size of axis {axis} must be known, but x is {x!r}")
    return length


class Size(Primitive):
    """The length of one axis. It reads no elements."""

    axis: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return (), "int64"


@recorded()
def shape(x: TensorLike) -> tuple[Any, ...]:
    """Return the size of each axis: an integer if it is known, else a scalar tensor.

    Either kind can be used in arithmetic and in the shapes that other operations take.
    """
    tensor = as_tensor(x)
    return tuple(
        Size(axis)(tensor) if size is None or type(size) is DeclaredRows else size
        for axis, size in enumerate(tensor.shape)
    )


def ndim(x: TensorLike) -> int:
    """Return the number of axes."""
    return as_tensor(x).ndim


@recorded()
def size(x: TensorLike, axis: Axes = None) -> Any:
    """Return the number of elements along these axes, as an integer or a scalar tensor."""
    sizes = shape(x)
    count: Any = 1
    for index in as_axes("size", axis, len(sizes)):
        count = sizes[index] if isinstance(count, int) and count == 1 else count * sizes[index]
    return count


class Sized(Primitive):
    """A primitive that takes sizes. For each None among them, a scalar follows its other inputs."""

    sizes: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return self.sizes, inputs[0].dtype

    def resolve(self, sizes: Shape, inputs: Sequence[Tensor]) -> Tensor:
        """Return the node for these sizes, which are all known."""
        resolved = copy.copy(self)
        resolved.sizes = sizes
        return resolved(*inputs)


def listed(sizes: int | Tensor | Sizes) -> list[Any]:
    """Return sizes as a list, even if there is only one."""
    return list(sizes) if np.iterable(sizes) and not isinstance(sizes, Tensor) else [sizes]


def _declared_rows(size: Any) -> int | None:
    is_size = isinstance(size, Tensor) and isinstance(size.op, Size)
    length = size.inputs[0].shape[size.op.axis] if is_size else None
    return length if type(length) is DeclaredRows else None


def split_sizes(
    caller: str, sizes: int | Tensor | Sizes, least: int = 0
) -> tuple[Shape, list[Tensor]]:
    """Return the arguments of a `Sized` primitive: the known sizes, and tensors for the others."""
    known: list[int | None] = []
    unknown = []
    for item in listed(sizes):
        if item is None:
            raise ValueError(
                f"{caller}: a size is None in {sizes}. A size that varies, such as the batch's, is "
                "None in x.shape: use ops.shape(x) for it."
            )
        if (declared := _declared_rows(item)) is not None:
            known.append(declared)
            continue
        if isinstance(item, Tensor) and scalar_value(item) is None:
            if item.shape or item.dtype not in dtypes.INTEGERS:
                raise TypeError(f"{caller}: a size must be a scalar integer, not {item!r}")
            known.append(None)
            unknown.append(item)
            continue
        number = operator.index(scalar_value(item) if isinstance(item, Tensor) else item)
        if number < least:
            raise ValueError(f"{caller}: a size is negative in {sizes}")
        known.append(number)
    if known_size(known) > _MAX_ELEMENTS:
        raise ValueError(f"{caller}: a tensor of shape {tuple(known)} is too large to address")
    return tuple(known), unknown


class Reshape(Sized, Rearrangement):
    """The same elements in another shape. One size may be -1."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x, sizes = inputs[0], self.sizes
        have, want = known_size(x.shape), known_size(size for size in sizes if size != -1)
        unknown = x.shape.count(None), sizes.count(None)
        # Where rows lead both shapes, take them to be the same rows. The compiler checks that.
        comparable = unknown == (0, 0) or (
            -1 in sizes and unknown == (1, 1) and x.has_rows and sizes[0] is None
        )
        missing = None
        if comparable:
            missing = have // want if -1 in sizes and want else 1
            growing = len(rows_axes(x.shape)) - len(rows_axes(sizes))
            if growing == 1 and -1 in sizes:
                missing, growing = Rows(missing), 0
            if want * missing != have or (-1 in sizes and not want) or growing:
                raise ValueError(f"reshape: cannot reshape a tensor of shape {x.shape} to {sizes}")
        return tuple(missing if size == -1 else size for size in sizes), x.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [reshape(upstream, shape(node.inputs[0]))]


@eager()
def reshape(x: TensorLike, newshape: int | Sizes) -> Tensor:
    """Give the same elements another shape, in which one size may be -1."""
    sizes, unknown = split_sizes("reshape", newshape, least=-1)
    if sizes.count(-1) > 1:
        raise ValueError(f"reshape: only one size can be -1, but got {sizes}")
    tensor = as_tensor(x)
    return tensor if not unknown and sizes == tensor.shape else Reshape(sizes)(tensor, *unknown)


@eager()
def ravel(x: TensorLike) -> Tensor:
    """Return the elements as a vector."""
    return reshape(x, [size(x)])


@eager()
def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    """Insert axes of size 1."""
    sizes = list(shape(x))
    rank = len(sizes) + (len(axis) if isinstance(axis, Sequence) else 1)
    for index in sorted(as_axes("expand_dims", axis, rank)):
        sizes.insert(index, 1)
    return reshape(x, sizes)


@eager()
def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """Remove the given axes of size 1, or all that are known to have that size."""
    tensor = as_tensor(x)
    ones = [index for index, size in enumerate(tensor.shape) if size == 1]
    axes = ones if axis is None else as_axes("squeeze", axis, tensor.ndim)
    if any(tensor.shape[index] not in (1, None) for index in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {tensor.shape} doesn't have size 1")
    return reshape(tensor, [size for index, size in enumerate(shape(tensor)) if index not in axes])


class Broadcast(Sized, Rearrangement):
    """Repetition along new leading axes and along axes of size 1."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x = inputs[0]
        pairs = zip(x.shape[::-1], self.sizes[::-1], strict=False)
        if x.ndim > len(self.sizes) or any(
            a not in (1, None, b) and b is not None for a, b in pairs
        ):
            raise ValueError(f"broadcast_to: cannot broadcast shape {x.shape} to {self.sizes}")
        return self.sizes, x.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [sum_to(upstream, node.inputs[0])]


@eager()
def broadcast_to(x: TensorLike, shape: int | Sizes) -> Tensor:
    """Repeat x to fill a shape, by NumPy's rules."""
    sizes, unknown = split_sizes("broadcast_to", shape)
    tensor = as_tensor(x)
    return tensor if not unknown and sizes == tensor.shape else Broadcast(sizes)(tensor, *unknown)


class SumTo(Sized):
    """Undoes a broadcast, where only the run-time sizes tell which axes it stretched."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [broadcast_to(upstream, shape(node.inputs[0]))]

    def resolve(self, sizes: Shape, inputs: Sequence[Tensor]) -> Tensor:
        x = inputs[0]
        extra = x.ndim - len(sizes)
        stretched = [extra + i for i, size in enumerate(sizes) if size == 1 != x.shape[extra + i]]
        total = x.sum([*range(extra), *stretched])
        return total if total.shape == sizes else Reshape(sizes)(total)

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps" if rows_axes(node.shape) else "sum"


@recorded(2)
def sum_to(x: Tensor, like: Tensor) -> Tensor:
    """Sum x over the axes along which `like` was broadcast."""
    sizes, unknown = split_sizes("sum_to", shape(like))
    op = SumTo(sizes)
    return op(x, *unknown) if unknown else op.resolve(sizes, [x])


class Transpose(Rearrangement):
    """A permutation of the axes."""

    axes: tuple[int, ...]

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return tuple(inputs[0].shape[axis] for axis in self.axes), inputs[0].dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [transpose(upstream, [self.axes.index(axis) for axis in range(node.ndim)])]


@eager()
def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """Reorder the axes; by default, reverse them."""
    tensor = as_tensor(x)
    unchanged = tuple(range(tensor.ndim))
    order = unchanged[::-1] if axes is None else as_axes("transpose", axes, tensor.ndim)
    if len(order) != tensor.ndim:
        raise ValueError(f"transpose: axes {axes} don't match a tensor of shape {tensor.shape}")
    return tensor if order == unchanged else Transpose(order)(tensor)


@eager()
def moveaxis(
    x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]
) -> Tensor:
    """Move axes to new positions, keeping the others in order."""
    rank = ndim(x)
    sources = as_axes("moveaxis", source, rank)
    destinations = as_axes("moveaxis", destination, rank)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: cannot move axes {source} to positions {destination}")
    order = [axis for axis in range(rank) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return transpose(x, order)


@eager()
def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    order = list(range(ndim(x)))
    first, second = (as_axis("swapaxes", axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(x, order)


def merge_axes(x: Tensor, *groups: int | Sequence[int]) -> Tensor:
    """Return x with one axis for each group of its axes, in that order."""
    ordered = transpose(x, [axis for group in groups for axis in listed(group)])
    return reshape(ordered, [size(x, group) for group in groups])


class StopGradient(Alias):
    """Its input's value, treated as a constant."""

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return ()


@eager(keras="core", passes_gradient=False)
def stop_gradient(x: TensorLike) -> Tensor:
    """Return x, but let no gradient flow back through it."""
    return StopGradient()(as_tensor(x))
