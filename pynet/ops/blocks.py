"""Reading and replacing a block of a tensor, at a position that may be computed from data."""

import builtins
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet._numbers import integers
from pynet._typing import TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor, is_symbolic, placeholder
from pynet.ir.tensor import Tensor, unaliased
from pynet.ops import creation, lookup, shaping, slicing
from pynet.ops.elementwise import cast, maximum, where
from pynet.ops.scattering import add_at, as_table
from pynet.ops.shaping import Size, Sizes

__all__ = ["slice", "slice_update"]


class _Span(NamedTuple):
    """Where a block lies on an axis of some length. Each is an integer or a scalar tensor."""

    start: Any
    size: Any
    length: Any

    @property
    def is_known(self) -> bool:
        """Whether a plain slice serves, which was checked when the graph was built."""
        return not is_symbolic([self.start]) and (self.is_whole or not is_symbolic(self))

    @property
    def is_whole(self) -> bool:
        """Whether it has the axis's length, so that it can only start at 0."""
        return self.size is self.length or (not is_symbolic(self[1:]) and self.size == self.length)


def _starts(caller: str, start_indices: TensorLike, rank: int) -> list[Any]:
    """Return an integer or a scalar tensor for each axis."""
    given = start_indices if is_symbolic([start_indices]) else dtypes.feedable(start_indices)
    shape = as_tensor(given).shape
    if shape != (rank,):
        raise ValueError(f"{caller}: needs a start for each of {rank} axes, but got shape {shape}")
    return [x if isinstance(x, Tensor) else integers(f"{caller}: a start", x) for x in given]


def _is_length(size: Any, x: Tensor, axis: int) -> bool:
    """Say whether a size is `ops.shape(x)[axis]`."""
    if not isinstance(size, Tensor) or not isinstance((node := unaliased(size)).op, Size):
        return False
    return node.op.key() == Size(axis).key() and unaliased(node.inputs[0]) is unaliased(x)


def _spans(caller: str, x: Tensor, start_indices: TensorLike, sizes: Sequence[Any]) -> list[_Span]:
    """Check all that is known of a block. A negative start counts from the end."""
    if len(sizes) != x.ndim:
        raise ValueError(f"{caller}: a block of {len(sizes)} axes cannot lie in shape {x.shape}")
    spans = []
    given = zip(_starts(caller, start_indices, x.ndim), sizes, shaping.shape(x), strict=True)
    for axis, (start, size, length) in enumerate(given):
        if isinstance(start, Tensor):
            start = lookup.from_the_end(caller, start, length)
        elif start < 0:
            start += length
        if _is_length(size, x, axis):
            size = length
        elif not isinstance(size, Tensor) and size == -1:
            if isinstance(start, Tensor) and start.dtype in dtypes.FLOATS:
                raise ValueError(f"{caller}: a size of -1 needs a start that is a Python integer")
            size = length - start if isinstance(start, Tensor) or start else length
        span = _Span(start, size, length)
        least_start, least_size = (0 if isinstance(n, Tensor) else n for n in span[:2])
        room = least_size if span.is_whole else length
        if min(least_start, least_size) < 0 or (
            not isinstance(room, Tensor) and least_start + least_size > room
        ):
            raise ValueError(
                f"{caller}: a block of size {size} that starts at {start} "
                f"doesn't fit axis {axis} of shape {x.shape}"
            )
        spans.append(span)
    return spans


def _checked_start(caller: str, span: _Span) -> Any:
    """Return the start, after a check at run time if there could be none before."""
    if span.is_known:
        return span.start
    choices = 1 if span.is_whole else span.length - span.size + 1
    choices = maximum(choices, 0) if isinstance(choices, Tensor) else choices
    return lookup.checked(caller, as_tensor(span.start), choices)


def _places(spans: list[_Span]) -> Tensor:
    """Return the block's rows in a table that merges all axes up to the last that it cuts."""
    depth = max((axis + 1 for axis, span in enumerate(spans) if not span.is_whole), default=1)
    starts = [_checked_start("slice", span) for span in spans]
    # The later starts are 0, but a check runs only if something reads its result.
    places = cast(as_tensor(sum(starts[depth:])), "float64")
    for start, (_, size, length) in zip(starts[:depth], spans, strict=False):
        places = shaping.expand_dims(places * length + start, -1) + creation.arange(size)
    return places


def slice(inputs: TensorLike, start_indices: TensorLike, shape: Sizes) -> Tensor:
    """Return the block of that shape which starts at these indices. It must lie within the inputs.

    A start may be a tensor. With one that isn't, a size of -1 takes the rest of the axis.
    """
    sizes = integers("slice: shape", shape)
    if not is_symbolic([inputs, start_indices, sizes]) and -1 in shaping.listed(sizes):
        # On arrays one program serves all starts, so the sizes cannot depend on them.
        inputs = inputs if isinstance(inputs, np.ndarray) else dtypes.feedable(inputs)
        like = placeholder(inputs.shape)
        sizes = [span.size for span in _spans("slice", like, start_indices, shaping.listed(sizes))]
    return _slice(inputs, start_indices, sizes)


@eager(2, keras="core")
def _slice(inputs: TensorLike, start_indices: TensorLike, shape: Sizes) -> Tensor:
    x = as_tensor(inputs)
    shaping.split_sizes("slice", shape, least=-1)
    spans = _spans("slice", x, start_indices, shaping.listed(shape))
    if all(span.is_known for span in spans):
        bounds = [(None,) if s.is_whole else (s.start, s.start + s.size) for s in spans]
        return x[tuple(builtins.slice(*pair) for pair in bounds)]
    places = _places(spans)
    return lookup.look_up(as_table(x, places.ndim), places, "slice")


@eager(3, keras="core")
def slice_update(inputs: TensorLike, start_indices: TensorLike, updates: TensorLike) -> Tensor:
    """Return the inputs with `updates` in place of the block that starts at these indices.

    A start may be a tensor. The block must lie within the inputs.
    """
    caller, x = "slice_update", as_tensor(inputs)
    block = cast(as_tensor(updates), x.dtype)
    spans = _spans(caller, x, start_indices, shaping.shape(block))
    is_inside = as_tensor(True)
    for axis, span in reversed(list(enumerate(spans))):
        start = _checked_start(caller, span)
        if span.is_whole:
            is_inside &= start == 0  # reading it makes its check run
            continue
        marks = _spread(creation.ones(span.size, "float32"), 0, start, span) > 0
        is_inside &= shaping.expand_dims(marks, range(1, x.ndim - axis))
        block = _spread(block, axis, start, span)
    return where(is_inside, block, x)


def _spread(block: TensorLike, axis: int, start: Any, span: _Span) -> Tensor:
    """Surround a block with zeros along one axis, up to that axis's length."""
    block = as_tensor(block)
    if span.is_known:
        margins = start, span.length - start - span.size
        return slicing.pad(block, [margins if i == axis else (0, 0) for i in range(block.ndim)])
    places, rows = as_tensor(start + creation.arange(span.size)), shaping.moveaxis(block, axis, 0)
    return shaping.moveaxis(add_at("slice_update", places, rows, span.length), 0, axis)
