"""Shapes, whose sizes may be unknown or grow with the batch."""

import math
import operator
from collections.abc import Iterable

from pynet._numbers import integers
from pynet._typing import Shape


class Rows(int):
    """A size of this many times the rows of the batch, which equals no fixed size.

    Only specialized graphs have such sizes. In arithmetic it is the factor, so the product of a
    shape is the elements for each row.
    """

    def __eq__(self, other: object) -> bool:
        return type(other) is Rows and int(self) == int(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return ~int(self)

    def __repr__(self) -> str:
        return "rows" if int(self) == 1 else f"{int(self)} × rows"


class DeclaredRows(int):
    """The batch size that an Input has declared. Shapes show it, but a model takes any."""


def undeclared(shape: Shape) -> Shape:
    """Return a shape with None in place of a declared batch size."""
    return (None, *shape[1:]) if shape and type(shape[0]) is DeclaredRows else shape


def rows_axes(shape: Shape) -> list[int]:
    """Return the axes that grow with the batch."""
    return [axis for axis, size in enumerate(shape) if type(size) is Rows]


def known_size(shape: Iterable[int | None]) -> int:
    """Return the product of the dimensions that are known."""
    return math.prod([size for size in shape if size is not None])


def as_shape(shape: int | Iterable[int | None]) -> Shape:
    """Return a tuple of sizes, each a non-negative integer or None."""
    shape = integers("a size in a shape", shape)
    sizes = shape if isinstance(shape, Iterable) else (shape,)
    result = tuple(
        None if size is None else size if type(size) is DeclaredRows else operator.index(size)
        for size in sizes
    )
    if any(size is not None and size < 0 for size in result):
        raise ValueError(f"a shape cannot have a negative size, but got {result}")
    return result


def merge_shapes(first: Shape, second: Shape) -> Shape | None:
    """Return all that is known of two shapes that should be equal, or None if they clash."""
    if len(first) != len(second):
        return None
    if first and first[0] is None and first[1:] == second[1:]:  # every feed of rows comes here
        return second
    pairs = list(zip(first, second, strict=True))
    if any(a != b and None not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a is None else a for a, b in pairs)


def broadcast_shapes(caller: str, *shapes: Shape) -> Shape:
    """Return the shape that these broadcast to."""
    result = max(shapes, key=len)
    if {result, ()}.issuperset(shapes):
        return result
    sizes: list[int | None] = []
    for axis in range(-len(result), 0):
        seen = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        known = seen - {None}
        if len(known) > 1:
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"{caller}: shapes {listed} cannot be broadcast together")
        sizes.append(known.pop() if known else None if seen else 1)
    return tuple(sizes)
