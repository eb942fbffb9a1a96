"""What a gradient tape can compute, as functions from tensors to tensors."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any, cast

import numpy as np

from pynet import ops
from pynet.graph.autodiff import backpropagate
from pynet.ir.leaves import as_tensor, constant
from pynet.ir.tensor import Tensor
from pynet.ops.slicing import add_up

Found = list[Tensor | None]
Derivative = Callable[[Sequence[Tensor], Sequence[Any], Sequence[Tensor], Container[Tensor]], Found]
"""(targets, their upstream gradients or None, sources, leaves) → a result for each source."""
_MOST_PASSES = 1024


def gradient(
    ys: Sequence[Tensor], upstreams: Sequence[Any], xs: Sequence[Tensor], leaves: Container[Tensor]
) -> Found:
    """Return the gradients of the sum of all targets."""
    found = [
        backpropagate(y, ops.ones_like(y) if g is None else _like(g, y), xs, leaves)
        for y, g in zip(ys, upstreams, strict=True)
    ]
    terms = [[g for g in of_one if g is not None] for of_one in zip(*found, strict=True)]
    return [add_up(some) if some else None for some in terms]


def _like(upstream: Tensor, y: Tensor) -> Tensor:
    return ops.broadcast_to(ops.cast(as_tensor(upstream), y.dtype), ops.shape(y))


def jacobian(
    ys: Sequence[Tensor], _: Sequence[Any], xs: Sequence[Tensor], leaves: Container[Tensor]
) -> Found:
    """Return the derivative of each element of one target by each element of each source."""
    return _by_element(ys[0], 0, xs, leaves)


def batch_jacobian(
    ys: Sequence[Tensor], _: Sequence[Any], xs: Sequence[Tensor], leaves: Container[Tensor]
) -> Found:
    """Return the Jacobian of each row of one target by the same row of one source."""
    if min(ys[0].ndim, xs[0].ndim) < 2:
        raise ValueError(
            f"batch_jacobian needs rows of vectors, but got shapes {ys[0].shape} and {xs[0].shape}"
        )
    return _by_element(ys[0], 1, xs, leaves)


def shape_of(derivative: Derivative, y: Any, x: Any) -> tuple[Any, ...]:
    """Return the shape of a target's derivative by a source."""
    if derivative is gradient:
        return ops.shape(x)
    return ops.shape(y) + (ops.shape(x) if derivative is jacobian else ops.shape(x)[1:])


def _by_element(y: Tensor, axis: int, xs: Sequence[Tensor], leaves: Container[Tensor]) -> Found:
    """Make one reverse pass for each element of y from an axis on."""
    sizes = cast(tuple[int, ...], y.shape[axis:])
    if None in sizes or not 0 < (count := math.prod(sizes)) <= _MOST_PASSES:
        raise ValueError(
            f"a tape's Jacobian takes a pass for each element of shape {sizes}, which must be "
            f"known and hold at most {_MOST_PASSES}. Use batch_jacobian, or graph.jacobian."
        )
    units = np.eye(count).reshape(count, *sizes)
    passes = [backpropagate(y, _like(constant(unit), y), xs, leaves) for unit in units]
    results: Found = []
    for x, rows in zip(xs, zip(*passes, strict=True), strict=True):
        shape = *ops.shape(x)[:axis], *sizes, *ops.shape(x)[axis:]
        results.append(None if rows[0] is None else ops.reshape(ops.stack(rows, axis), shape))
    return results
