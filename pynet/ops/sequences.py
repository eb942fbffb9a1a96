"""Operations that follow the order of the elements along an axis."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pynet import _restoring
from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor
from pynet.ir.shapes import Rows
from pynet.ir.tensor import Alias, Along, Constant, Gradients, Tensor
from pynet.ops import elementwise, lookup, shaping, slicing
from pynet.ops.reduction import summable
from pynet.ops.shaping import (
    Axes,
    Sized,
    Sizes,
    as_axes,
    as_axis,
    known_length,
    listed,
    split_sizes,
)
from pynet.ops.slicing import cut

__all__ = ["cumprod", "cumsum", "diff", "prod", "repeat", "roll", "tile"]


def _scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int, length: int) -> Tensor:
    span = 1
    while span < length:  # each round doubles the span that every element has taken in
        later = combine(cut(x, axis, span, None), cut(x, axis, None, -span))
        x, span = slicing.concatenate([cut(x, axis, None, span), later], axis), 2 * span
    return x


class _Accumulation(Alias):
    """Tells masks that the shifted slices which follow it combine the steps of an axis."""

    axis: int

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == self.axis else "maps"


class CumulativeSum(Sized):
    """The running sum along an axis, whose length is the one size. That decides how it is made."""

    axis: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return inputs[0].shape, inputs[0].dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [slicing.flip(cumsum(slicing.flip(upstream, self.axis), self.axis), self.axis)]

    def resolve(self, sizes: Shape, inputs: Sequence[Tensor]) -> Tensor:
        if sizes[0] is None or type(sizes[0]) is Rows:
            return super().resolve(sizes, inputs)
        return _scan(operator.add, inputs[0], self.axis, sizes[0])

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == self.axis else "maps"


@eager()
def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Return the running sum along an axis, or of the flattened tensor."""
    terms = summable(shaping.ravel(x) if axis is None else x)
    axis = as_axis("cumsum", axis or 0, terms.ndim)
    sizes, unknown = split_sizes("cumsum", [shaping.shape(terms)[axis]])
    op = CumulativeSum(sizes, axis)
    return op(terms, *unknown) if unknown else op.resolve(sizes, [_Accumulation(axis)(terms)])


@eager()
def cumprod(x: TensorLike, axis: int | None = None) -> Tensor:
    """Return the running product along an axis of known size, or of the flattened tensor."""
    factors = summable(shaping.ravel(x) if axis is None else x)
    axis = as_axis("cumprod", axis or 0, factors.ndim)
    return _scan(
        operator.mul, _Accumulation(axis)(factors), axis, known_length("cumprod", factors, axis)
    )


@eager()
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Multiply the elements along axes of known size."""
    factors = summable(x)
    axes = as_axes("prod", axis, factors.ndim)
    for index in axes:
        while (length := known_length("prod", factors, index)) != 1:
            half = max(1, (length + 1) // 2)
            widths = [(0, 2 * half - length if i == index else 0) for i in range(factors.ndim)]
            even = slicing.pad(factors, widths, constant_values=1)
            factors = cut(even, index, None, half) * cut(even, index, half, None)
    return factors if keepdims else shaping.squeeze(factors, axes)


@eager()
def diff(a: TensorLike, n: int = 1, axis: int = -1) -> Tensor:
    """Return the differences between neighbours along an axis, taken n times."""
    if n < 0:
        raise ValueError(f"diff: n cannot be negative, but is {n}")
    result = as_tensor(a)
    index = as_axis("diff", axis, result.ndim)
    for _ in range(n):
        result = cut(result, index, 1, None) - cut(result, index, None, -1)
    return result


@eager()
def roll(x: TensorLike, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Shift the elements along axes. Those that leave come back at the start."""
    if axis is None:
        return shaping.reshape(roll(shaping.ravel(x), shift, 0), shaping.shape(x))
    rolled = as_tensor(x)
    for distance, along in np.broadcast(shift, axis):
        index = as_axis("roll", along, rolled.ndim)
        length = shaping.shape(rolled)[index]
        period = elementwise.maximum(length, 1) if isinstance(length, Tensor) else max(length, 1)
        start: Any = -operator.index(distance) % period
        pieces = cut(rolled, index, start, None), cut(rolled, index, None, start)
        rolled = slicing.concatenate(pieces, index)
    return rolled


@eager()
def repeat(x: TensorLike, repeats: int | TensorLike, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis, or of the flattened tensor, by one count or by its own."""
    tensor = shaping.ravel(x) if axis is None else as_tensor(x)
    index = as_axis("repeat", axis or 0, tensor.ndim)
    if not isinstance(repeats, Tensor) and np.ndim(repeats):
        counts, sources = np.asarray(repeats), np.arange(known_length("repeat", tensor, index))
        if counts.dtype.kind not in "iu" or counts.shape not in (sources.shape, (1,)):
            raise ValueError(f"repeat: needs one whole count, or {len(sources)}, but got {repeats}")
        _restoring.claim(int(counts.sum()) * len(sources) // max(len(counts), 1), "repeat")
        return lookup.take(tensor, sources.repeat(counts.astype(int)), index)
    sizes = shaping.shape(tensor)
    before, length, after = sizes[:index], sizes[index], sizes[index + 1 :]
    copies = shaping.broadcast_to(
        shaping.expand_dims(tensor, index + 1), (*before, length, repeats, *after)
    )
    return shaping.reshape(copies, (*before, length * repeats, *after))


def _entries(sizes: int | Tensor | Sizes) -> list[Any]:
    """Return sizes as a list, even if they have been joined into a vector, as Keras's users do."""
    if not isinstance(sizes, Tensor) or sizes.ndim != 1:
        return listed(sizes)
    if isinstance(sizes.op, slicing.Concatenate):
        return [size for part in sizes.inputs for size in _entries(part)]
    if isinstance(sizes.op, shaping.Reshape) and sizes.inputs[0].ndim <= 1:
        return _entries(sizes.inputs[0])
    return sizes.op.value.tolist() if type(sizes.op) is Constant else [sizes]


@eager()
def tile(x: TensorLike, repeats: int | Sizes) -> Tensor:
    """Repeat the whole tensor along each axis."""
    counts = _entries(repeats)
    result = shaping.expand_dims(x, range(len(counts) - shaping.ndim(x)))
    for axis, count in enumerate(counts, result.ndim - len(counts)):
        if isinstance(count, Tensor) or count != 1:
            sizes = shaping.shape(result)
            copies = shaping.broadcast_to(
                shaping.expand_dims(result, axis), (*sizes[:axis], count, *sizes[axis:])
            )
            length = count if result.shape[axis] == 1 else count * sizes[axis]
            result = shaping.reshape(copies, (*sizes[:axis], length, *sizes[axis + 1 :]))
    return result
