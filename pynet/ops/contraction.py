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
_ELIDED = 0x2460  # the first of the signs that stand for an ellipsis's axes, which are no letters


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
    left = shaping.merge_axes(a, *shared[0], a_free, summed[0])
    right = shaping.merge_axes(b, *shared[1], summed[1], b_free)
    sizes = [shaping.shape(a)[i] for i in (*shared[0], *a_free)]
    sizes += [shaping.shape(b)[i] for i in b_free]
    return shaping.reshape(left @ right, sizes)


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

    No letter may be repeated within one operand. An axis whose size is known to be 1 broadcasts.
    """
    return _einsum(operands, subscripts)


@eager(sequence=True)
def _einsum(operands: Sequence[TensorLike], subscripts: str) -> Tensor:
    terms, wanted = parse_subscripts(subscripts, [shaping.ndim(x) for x in operands])
    terms, (result, *others) = _without_broadcasts(terms, unify(*operands, at_least="number"))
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


def _without_broadcasts(terms: list[str], xs: Sequence[Tensor]) -> tuple[list[str], list[Tensor]]:
    """Drop each axis of size 1 whose letter has another size elsewhere."""
    sizes = [dict(zip(term, x.shape, strict=True)) for term, x in zip(terms, xs, strict=True)]
    long = {c for own in sizes for c, size in own.items() if size != 1}
    kept = ["".join(c for c, size in own.items() if size != 1 or c not in long) for own in sizes]
    dropped = ([i for i, c in enumerate(a) if c not in b] for a, b in zip(terms, kept, strict=True))
    return kept, [
        shaping.squeeze(x, axes) if axes else x for x, axes in zip(xs, dropped, strict=True)
    ]


def parse_subscripts(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """Return a character for each axis of each operand, and of the result."""
    left, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    for term in (*terms, wanted):
        letters = term.replace("...", "", 1)
        if not re.fullmatch("[a-zA-Z]*", letters) or len(set(letters)) < len(letters):
            raise ValueError(
                f"einsum: {term!r} in {subscripts!r} must consist of distinct letters, and at most "
                "one ellipsis"
            )
    pairs = zip(terms, ranks, strict=False)
    counts = [max(rank - len(term) + 3, 0) if "..." in term else 0 for term, rank in pairs]
    elided = "".join(chr(_ELIDED + i) for i in range(max(counts, default=0)))
    if elided and "..." not in wanted:
        raise ValueError(f"einsum: the result of {subscripts!r} needs an ellipsis too")
    for i, count in enumerate(counts):  # they line up from the right, as in broadcasting
        terms[i] = terms[i].replace("...", elided[len(elided) - count :])
    wanted = wanted.replace("...", elided)
    if [len(term) for term in terms] != ranks or not set(wanted) <= set("".join(terms)):
        raise ValueError(f"einsum: {subscripts!r} doesn't suit operands with {ranks} axes")
    return terms, wanted
