"""Operations that add or write values at indices from data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pynet._typing import TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor, is_symbolic
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Tensor
from pynet.ops import creation, elementwise, lookup, reduction, shaping, slicing, sorting
from pynet.ops.elementwise import cast, where
from pynet.ops.lookup import ScatterAdd
from pynet.ops.shaping import Sizes, split_sizes

__all__ = ["scatter", "scatter_update", "segment_sum"]


def add_at(caller: str, places: Tensor, values: Tensor, length: int | Tensor) -> Tensor:
    """Return a table of that many rows, each the sum of the values whose place it is."""
    sizes, unknown = split_sizes(caller, (length, *shaping.shape(values)[places.ndim :]))
    op = ScatterAdd(sizes, caller, is_gradient=False)
    return cast(op(reduction.summable(values), cast(places, "float64"), *unknown), values.dtype)


def as_table(x: Tensor, axes: int) -> Tensor:
    """Merge that many leading axes into one."""
    return shaping.reshape(x, (shaping.size(x, range(axes)), *shaping.shape(x)[axes:]))


def _located(
    caller: str, indices: TensorLike, values: Tensor, sizes: Sequence[Any]
) -> tuple[Tensor, Tensor, int]:
    """Return a place and a row of values for each index, and how many axes the indices span."""
    points = as_tensor(indices)
    depth = points.shape[-1] if points.ndim else None
    if depth is None or not 0 < depth <= len(sizes):
        raise ValueError(
            f"{caller}: the last axis of the indices must have a known size from 1 to "
            f"{len(sizes)}, one for each axis that they index, but their shape is {points.shape}"
        )
    try:
        values = shaping.broadcast_to(values, (*shaping.shape(points)[:-1], *sizes[depth:]))
    except ValueError as error:
        raise ValueError(f"{caller}: the values don't suit the indices ({error})") from None
    places = None
    for axis, length in enumerate(sizes[:depth]):
        index = lookup.from_the_end(caller, points[..., axis], length)
        if depth > 1:  # one that is too large would land in another row
            index = lookup.checked(caller, index, length)
        places = index if places is None else places * length + index
    return shaping.ravel(places), as_table(values, points.ndim - 1), depth


@eager(2, keras="core")
def scatter(indices: TensorLike, values: TensorLike, shape: Sizes) -> Tensor:
    """Return zeros of a shape, with each value added at its index. A bad index is an error.

    The last axis of `indices` holds a position on the result's first axes.
    """
    split_sizes("scatter", sizes := shaping.listed(shape))
    places, rows, depth = _located("scatter", indices, as_tensor(values), sizes)
    return shaping.reshape(add_at("scatter", places, rows, math.prod(sizes[:depth])), sizes)


@eager(3, keras="core")
def scatter_update(
    inputs: TensorLike, indices: TensorLike, updates: TensorLike, reduction: str | None = None
) -> Tensor:
    """Return the inputs with updates at some indices, which are given as for `scatter`.

    The last update of an index wins, unless `reduction` is "add", "max", "min" or "mul".
    """
    caller, x = "scatter_update", as_tensor(inputs)
    kind = reduction.lower() if isinstance(reduction, str) else reduction
    if kind != "add" and kind not in _REDUCTIONS:
        raise ValueError(
            f"{caller}: reduction must be None, 'add', 'max', 'min' or 'mul', not {reduction!r}"
        )
    places, rows, depth = _located(
        caller, indices, cast(as_tensor(updates), x.dtype), shaping.shape(x)
    )
    table = as_table(x, depth)
    length = shaping.shape(table)[0]
    if kind == "add":
        result = table + add_at(caller, places, rows, length)
    else:
        # Sorted by place, the updates of each form a run, whose last row is the one that counts.
        arrange, combine = _REDUCTIONS[kind]
        runs = sorting.sort(places)
        is_last = runs != slicing.concatenate([runs, [-1]])[1:]
        last = where(_per_row(is_last, rows), arrange(rows, places), False)
        updated = combine(table, add_at(caller, runs, last, length))
        counts = add_at(caller, runs, creation.ones_like(runs), length)
        result = where(_per_row(counts > 0, table), updated, table)
    return shaping.reshape(cast(result, x.dtype), shaping.shape(x))


def _per_row(vector: Tensor, rows: Tensor) -> Tensor:
    return shaping.expand_dims(vector, range(1, rows.ndim))


def _largest_last(rows: Tensor, places: Tensor) -> Tensor:
    """Sort each column by value, and then by place, which keeps the order within a run."""
    columns = shaping.moveaxis(rows, 0, -1)
    keys = sorting.sort_by(shaping.broadcast_to(places, shaping.shape(columns)), columns)
    return shaping.moveaxis(sorting.sort_by(sorting.sort(columns), keys), -1, 0)


def _smallest_last(rows: Tensor, places: Tensor) -> Tensor:
    reverse = reduction.reversed_order
    return cast(reverse(_largest_last(reverse(rows), places)), rows.dtype)


def _product_last(rows: Tensor, places: Tensor) -> Tensor:
    """Return the running product within each run. Each round doubles the span of its factors."""
    count = shaping.known_length("scatter_update with reduction 'mul'", places, 0)
    rows, runs, span = sorting.sort_by(rows, places), _per_row(sorting.sort(places), rows), 1
    while span < count:
        later = rows[span:] * where(runs[span:] == runs[:-span], rows[:-span], True)
        rows, span = slicing.concatenate([rows[:span], later]), 2 * span
    return rows


_Binary = Callable[[Tensor, Tensor], Tensor]
_REDUCTIONS: dict[str | None, tuple[_Binary, _Binary]] = {
    None: (sorting.sort_by, lambda old, new: new),
    "max": (_largest_last, elementwise.maximum),
    "min": (_smallest_last, elementwise.minimum),
    "mul": (_product_last, elementwise.multiply),
}
"""How to arrange the updates in runs, and how a run's last row meets the inputs."""


def segment_sum(
    data: TensorLike,
    segment_ids: TensorLike,
    num_segments: int | Tensor | None = None,
    sorted: bool = False,
) -> Tensor:
    """Add up the rows that have the same id. A negative id leaves its row out.

    An id of `num_segments` or more is an error. That may be None only if the ids are an array.
    """
    if num_segments is None and not is_symbolic([segment_ids]):
        ids = dtypes.feedable(segment_ids)
        kept = ids[np.isfinite(ids) & (ids >= 0)]
        if not kept.size:  # rows that are left out still need a segment to add their zeros to
            return _segment_sum(data, segment_ids, 1)[:0]
        num_segments = int(kept.max()) + 1
    return _segment_sum(data, segment_ids, num_segments)


@eager(2, keras="math")
def _segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | Tensor | None
) -> Tensor:
    rows, ids = as_tensor(data), as_tensor(segment_ids)
    if num_segments is None:
        raise ValueError("segment_sum: a shape cannot depend on data, so pass num_segments")
    if ids.ndim != 1 or merge_shapes(rows.shape[:1], ids.shape) is None:
        raise ValueError(
            f"segment_sum: needs one id for each row of {rows.shape}, but got shape {ids.shape}"
        )
    is_left_out = ids < 0
    terms = where(_per_row(is_left_out, rows), False, rows)
    places = shaping.broadcast_to(where(is_left_out, False, ids), shaping.shape(terms)[:1])
    return add_at("segment_sum", places, terms, num_segments)
