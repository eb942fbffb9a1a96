"""Sums of products over any axes, each reduced to matrix products."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from pynet._typing import TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Tensor
from pynet.ops import reduction, shaping
from pynet.ops.elementwise import unify
from pynet.ops.shaping import as_axes

__all__ = ["dot", "einsum", "outer", "tensordot"]

_Pairs = tuple[Sequence[int], Sequence[int]]
"""Axes of one operand, and the matching axes of the other."""


def _contract(caller: str, a: Tensor, b: Tensor, summed: _Pairs, shared: _Pairs) -> Tensor:
    """Return a product whose axes are the shared ones, then the rest of a's, then of b's."""
    a_paired, b_paired = ([*pair[0], *pair[1]] for pair in zip(shared, summed, strict=True))
    a_sizes, b_sizes = tuple(a.shape[i] for i in a_paired), tuple(b.shape[i] for i in b_paired)
    if merge_shapes(a_sizes, b_sizes) is None:
        raise ValueError(
            f"{caller}: shapes {a.shape} and {b.shape} don't align: {a_sizes} is not {b_sizes}"
        )
    a_free = [axis for axis in range(a.ndim) if axis not in a_paired]
    b_free = [axis for axis in range(b.ndim) if axis not in b_paired]
    left = _as_matrices(a, shared[0], a_free, summed[0])
    right = _as_matrices(b, shared[1], summed[1], b_free)
    sizes = [shaping.shape(a)[i] for i in (*shared[0], *a_free)]
    sizes += [shaping.shape(b)[i] for i in b_free]
    return shaping.reshape(left @ right, sizes)


def _as_matrices(x: Tensor, stack: Sequence[int], *sides: Sequence[int]) -> Tensor:
    sizes = [shaping.shape(x)[axis] for axis in stack] + [shaping.size(x, axes) for axes in sides]
    return shaping.reshape(shaping.transpose(x, [*stack, *sides[0], *sides[1]]), sizes)


@eager(2)
def tensordot(x1: TensorLike, x2: TensorLike, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sum products over the last `axes` axes of x1 and the first of x2, or over a pair of lists."""
    a, b = unify(x1, x2, at_least="number")
    first, second = axes if isinstance(axes, Iterable) else (range(-axes, 0), range(axes))
    summed = as_axes("tensordot", first, a.ndim), as_axes("tensordot", second, b.ndim)
    return _contract("tensordot", a, b, summed, ((), ()))


@eager(2)
def dot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return NumPy's dot product: over the last axis of x1 and the second to last of x2."""
    a, b = unify(x1, x2, at_least="number")
    if not a.shape or not b.shape:
        return a * b
    return a @ b if b.ndim <= 2 else _contract("dot", a, b, ([a.ndim - 1], [b.ndim - 2]), ((), ()))


@eager(2)
def outer(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return the product of each element of x1 with each of x2, as a matrix."""
    a, b = unify(x1, x2)
    return shaping.ravel(a)[:, None] * shaping.ravel(b)[None, :]


def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """Return NumPy's Einstein sum, taking the operands from left to right.

    The subscripts are letters, with no ellipsis and none repeated within one operand.
    """
    return _einsum(operands, subscripts)


@eager(sequence=True)
def _einsum(operands: Sequence[TensorLike], subscripts: str) -> Tensor:
    terms, wanted = _parse(subscripts, [shaping.ndim(x) for x in operands])
    result, *others = unify(*operands, at_least="number")
    have = terms.pop(0)
    for other in others:
        letters = terms.pop(0)
        common, needed = [c for c in have if c in letters], wanted + "".join(terms)
        kept, dropped = [c for c in common if c in needed], [c for c in common if c not in needed]
        summed, shared = (
            ([have.index(c) for c in group], [letters.index(c) for c in group])
            for group in (dropped, kept)
        )
        result = _contract("einsum", result, other, summed, shared)
        have = "".join(kept + [c for c in have + letters if c not in common])
    ordered = shaping.moveaxis(result, [have.index(c) for c in wanted], range(len(wanted)))
    return reduction.sum(ordered, range(len(wanted), len(have)))


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """Return the letters of each operand and of the result."""
    left, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow:
        wanted = "".join(sorted(c for c in "".join(terms) if left.count(c) == 1))
    for term in (*terms, wanted):
        if not re.fullmatch("[a-zA-Z]*", term) or len(set(term)) < len(term):
            raise ValueError(f"einsum: {term!r} in {subscripts!r} must consist of distinct letters")
    if [len(term) for term in terms] != ranks or not set(wanted) <= set(left):
        raise ValueError(f"einsum: {subscripts!r} doesn't suit operands with {ranks} axes")
    return terms, wanted
