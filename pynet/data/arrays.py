"""Turns whatever holds numbers into an array, and finds the values that don't belong in one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.compiler.sparse import SparseRows
from pynet.ir.dtypes import feedable

_BLOCK_ELEMENTS = 1 << 18


def to_array(value: Any, what: str, float_type: str) -> Array:
    """Return an array of numbers with rows, sharing the caller's memory wherever possible.

    Missing values become NaN. A table of mixed types is converted to `float_type`, or to float64
    if it has numbers that need it. `what` names the argument in errors.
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


def holds_arrays(value: Any) -> bool:
    """Say whether a value is an array, or a structure whose first leaf is one."""
    while isinstance(value, list | tuple | dict) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return bool(getattr(value, "shape", ()))


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _from_table(table: Any, what: str, float_type: str) -> Array:
    kinds = set(table.dtypes)
    is_plain = all(map(_is_numeric, kinds))
    if is_plain and len(kinds) == 1:
        return np.asarray(table.to_numpy())
    array = np.empty(table.shape, float_type)
    with np.errstate(over="ignore"):
        if is_plain and table.size <= _BLOCK_ELEMENTS:  # taking a column costs more than its copy
            array[...] = table.to_numpy(float_type)
        else:
            for index, name in enumerate(table.columns):
                array[:, index] = to_numbers(table.iloc[:, index], f"{what}, column {name!r},")
    if float_type == "float32" and any((abs(x) >= 2**24).any() for x in blocks_of_rows(array)):
        return _from_table(table, what, "float64")  # the model may need every digit of an id
    return array


def to_numbers(value: Any, what: str, float_type: str = "float64") -> Array:
    """Return an array of any shape, with NaN for missing values. Anything else is refused."""
    if hasattr(value, "columns") and hasattr(value, "iloc"):
        return _from_table(value, what, float_type)
    if hasattr(value, "isna") and not _is_numeric(value.dtype) and value.isna().any():
        value = np.where(value.isna(), np.nan, np.asarray(value, object))
    elif hasattr(value, "filled") and np.any(value.mask):
        value = value.astype("float64").filled(np.nan)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{what} has rows of unequal shape") from error
    if array.dtype.kind in "biuf":
        return array
    if array.dtype == object and not any(isinstance(item, str | bytes) for item in array.flat):
        try:
            return np.array(array.tolist(), "float64")
        except (TypeError, ValueError):
            pass
    strangers = (item for item in array.flat if not isinstance(item, int | float))
    example = next(strangers, array.dtype)
    example = example.item() if isinstance(example, np.str_) else example
    raise TypeError(f"{what} holds {example!r}, but must hold numbers: encode or drop it")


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
    place = f"row {first_row + row}"
    if columns is not None and rest:
        place += f", column {columns[rest[0]]!r}"
    elif rest:
        place += f", column {rest[0]}" if len(rest) == 1 else f", position {tuple(rest)}"
    cure = f"That is too large for {dtype}" if np.isfinite(value) else "Fill in or drop such values"
    raise ValueError(f"{what} holds {'NaN' if np.isnan(value) else value} at {place}. {cure}.")
