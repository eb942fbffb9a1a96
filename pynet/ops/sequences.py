"""Operations that follow the order of the elements along an axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from pynet import ops
from pynet._typing import TensorLike
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Tensor
from pynet.ops.reduction import summable
from pynet.ops.shaping import Axes, as_axes, as_axis, known_length
from pynet.ops.slicing import cut


@eager()
def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Return the running sum along an axis of known size, or of the flattened tensor."""
    sums = summable(ops.ravel(x) if axis is None else x)
    axis = as_axis("cumsum", axis or 0, sums.ndim)
    length, span = known_length("cumsum", sums, axis), 1
    while span < length:  # each round doubles the span that every element has summed
        later = cut(sums, axis, span, None) + cut(sums, axis, None, -span)
        sums, span = ops.concatenate([cut(sums, axis, None, span), later], axis), 2 * span
    return sums


@eager()
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Multiply the elements along axes of known size."""
    factors = summable(x)
    axes = as_axes("prod", axis, factors.ndim)
    for index in axes:
        while (length := known_length("prod", factors, index)) != 1:
            half = max(1, (length + 1) // 2)
            widths = [(0, 2 * half - length if i == index else 0) for i in range(factors.ndim)]
            even = ops.pad(factors, widths, constant_values=1)
            factors = cut(even, index, None, half) * cut(even, index, half, None)
    return factors if keepdims else ops.squeeze(factors, axes)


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
    """Shift the elements along axes of known size. Those that leave come back at the start."""
    if axis is None:
        return ops.reshape(roll(ops.ravel(x), shift, 0), ops.shape(x))
    rolled = as_tensor(x)
    for distance, along in np.broadcast(shift, axis):
        index = as_axis("roll", along, rolled.ndim)
        start = -operator.index(distance) % max(1, known_length("roll", rolled, index))
        pieces = cut(rolled, index, start, None), cut(rolled, index, None, start)
        rolled = ops.concatenate(pieces, index)
    return rolled
