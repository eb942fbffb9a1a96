"""Reads arrays and sparse matrices by rows, and finds the values that don't belong in them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.compiler.sparse import SparseRows
from pynet.ir.dtypes import feedable
from pynet.ir.numeric import describe_place, to_numbers
from pynet.ir.tables import shape_of

_BLOCK_ELEMENTS = 1 << 18


def to_array(value: Any, what: str, float_type: str) -> Array:
    """Return an array of numbers with rows, sharing the caller's memory wherever possible.

    Missing values become NaN. A table of mixed types is converted to `float_type`, or to a wider
    type if it has numbers that need one. `what` names the argument in errors.
    """
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        array = value
    elif is_sparse(value):
        raise TypeError(
            f"{what} is a sparse matrix, which only a model's inputs can be: use .toarray()"
        )
    else:
        array = to_numbers(value, what, float_type)
    if array.ndim == 0:
        raise ValueError(f"{what} must have one row for each sample, but is {value!r}")
    return feedable(array)


def is_sparse(value: Any) -> bool:
    """Say whether this is a SciPy sparse matrix."""
    return hasattr(type(value), "tocsr")  # a table would look for a column of that name


def to_sparse_rows(matrix: Any, what: str) -> SparseRows:
    """Return a SciPy sparse matrix by rows. One in CSR format is not copied."""
    if matrix.ndim != 2:
        raise ValueError(f"{what} is sparse, so it must be a matrix, but has shape {matrix.shape}")
    rows = matrix.tocsr()
    index_type = np.promote_types(rows.indices.dtype, rows.indptr.dtype)
    columns, starts = (
        np.ascontiguousarray(part, index_type) for part in (rows.indices, rows.indptr)
    )
    return SparseRows(np.ascontiguousarray(feedable(rows.data)), columns, starts, rows.shape[1])


def first_leaf(value: Any) -> Any:
    """Return the first item within any lists, tuples and dicts."""
    while isinstance(value, list | tuple | dict) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


def holds_arrays(value: Any) -> bool:
    """Say whether a value is an array, or a structure whose first leaf is one."""
    return bool(shape_of(first_leaf(value)))


def blocks_of_rows(array: Array) -> Iterator[Array]:
    """Yield views of a few rows each, so that work on them needs little memory."""
    step = max(_BLOCK_ELEMENTS * len(array) // max(array.size, 1), 1)
    return (array[start : start + step] for start in range(0, len(array), step))


def first_failure(array: Array, is_fine: Callable[[Array], Array]) -> tuple[int, ...] | None:
    """Return the index of the first element that fails an elementwise test, or None."""
    start = 0
    for block in blocks_of_rows(array):
        fine = is_fine(block)
        if not fine.all():
            row, *rest = np.unravel_index(np.argmin(fine), fine.shape)
            return start + int(row), *map(int, rest)
        start += len(block)
    return None


def is_whole(array: Array) -> bool:
    """Say whether all the values are whole numbers."""
    return array.dtype.kind != "f" or not first_failure(array, lambda x: x == np.floor(x))


def check_finite(
    array: Array | SparseRows,
    what: str,
    columns: Sequence[Any] | None,
    dtype: str = "float64",
    first_row: int = 0,
) -> None:
    """Raise for the first value that is NaN, or is infinite as `dtype`."""
    if array.dtype.kind != "f":
        return
    values = array.stored(array.values) if isinstance(array, SparseRows) else array
    with np.errstate(over="ignore"):
        found = first_failure(values, lambda block: np.isfinite(block.astype(dtype, copy=False)))
    if found is None:
        return
    value, (row, *rest) = values[found], found
    if isinstance(array, SparseRows):
        entry = array.starts[0] + row
        row, rest = int(np.searchsorted(array.starts, entry, "right")) - 1, [array.columns[entry]]
    place = describe_place((first_row + row, *rest), columns)
    cure = f"That is too large for {dtype}" if np.isfinite(value) else "Fill in or drop such values"
    raise ValueError(f"{what} holds {'NaN' if np.isnan(value) else value} at {place}. {cure}.")
