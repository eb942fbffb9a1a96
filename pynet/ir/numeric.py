"""Turns whatever holds numbers into an array, or says which value is no number and where it is."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.ir import tables

_SMALL_TABLE = 1 << 18  # cells, up to which taking pandas's columns costs more than a second copy
_TEXT = str, bytes
_NO_NUMBERS = complex, np.complexfloating, np.datetime64, np.timedelta64  # yet NumPy casts them
_ROWS = list, tuple, np.ndarray


@functools.lru_cache(256)
def yields_items(cls: type) -> bool:
    """Say whether a class's objects are iterated over or indexed, without being arrays."""
    is_array = hasattr(cls, "shape") or hasattr(cls, "__array__")
    is_plain = issubclass(cls, list | tuple | dict | range | str | bytes)
    return not (is_array or is_plain) and (issubclass(cls, Iterable) or hasattr(cls, "__getitem__"))


def refuse_stream(value: Any, what: str) -> None:
    """Raise for a data set, a generator or a lazy table, which NumPy might read without end."""
    cls: type = type(value)
    if yields_items(cls) and not issubclass(cls, Sequence):
        cure = "call its collect()" if hasattr(cls, "collect") else "give one batch at a time"
        raise TypeError(f"{what} must be an array or a table, not a {cls.__name__}: {cure}")


def to_numbers(
    value: Any, what: str, float_type: str | None = "float64", parses_text: bool = False
) -> Array:
    """Return an array of any shape, with NaN for missing values. Anything else is refused.

    A table of mixed types becomes `float_type`, or a wider type if its whole numbers need one.
    With None, the types combine as in NumPy. `what` names the value in errors.
    """
    if tables.is_table(value):
        return _from_table(value, what, float_type, parses_text)
    refuse_stream(value, what)
    if isinstance(value, list | tuple) and value and tables.is_tabular(value[0]):
        value = [to_numbers(item, what, float_type, parses_text) for item in value]
    elif hasattr(type(value), "filled") and value.dtype.kind in "biufO" and np.any(value.mask):
        value = np.where(value.mask, np.nan, value)
    try:
        array = tables.to_numpy(value)
    except ValueError as error:
        raise ValueError(f"{what} has rows of unequal shape") from error
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "SU":  # one text in a list has made text of its numbers
        array = np.asarray(value, object)
    return _from_objects(array, what, parses_text)


def _from_objects(array: Array, what: str, parses_text: bool) -> Array:
    kinds = set(map(type, array.flat))
    may_nest = any(issubclass(kind, _ROWS) for kind in kinds)
    if may_nest and any(isinstance(item, _ROWS) and np.iterable(item) for item in array.flat):
        return to_numbers(_lists_within(array), what, None, parses_text)  # a vector in each cell
    refused = _NO_NUMBERS if parses_text else _NO_NUMBERS + _TEXT
    if not any(issubclass(kind, refused) for kind in kinds):
        try:
            floats = array.astype(object).astype("float64")
            return array.astype("int64") if _needs_integers(floats) else floats
        except (TypeError, ValueError, OverflowError):
            pass
    raise _not_a_number(array, what)


def _lists_within(array: Array) -> list[Any]:
    return [_lists_within(row) for row in array] if array.ndim > 1 else list(array)


def _not_a_number(array: Array, what: str) -> TypeError:
    """Blame the first value that is no number even as text: it made text of the numbers around."""
    items = list(array.flat)
    strangers = (n for n, item in enumerate(items) if not _reads_as_number(item))
    texts = (n for n, item in enumerate(items) if isinstance(item, _TEXT))
    first, cure = next(strangers, None), "encode or drop it"
    if first is None:
        first, cure = next(texts, 0), "convert the text to a numeric type"
    item = items[first]
    shown = repr(str(item)) if isinstance(item, str) else str(item)
    place = f" at {describe_place(np.unravel_index(first, array.shape))}" if array.ndim else ""
    return TypeError(f"{what} holds {shown}{place}, but must hold numbers: {cure}")


def _reads_as_number(item: Any) -> bool:
    try:
        return item is None or (not isinstance(item, _NO_NUMBERS) and float(item) is not None)
    except (TypeError, ValueError, OverflowError):
        return False


def describe_place(index: Sequence[Any], columns: Sequence[Any] | None = None) -> str:
    """Return "row 3, column 'age'" or the like, for an element's index."""
    row, *rest = map(int, index)
    if not rest:
        return f"row {row}"
    if columns is not None:
        return f"row {row}, column {columns[rest[0]]!r}"
    return f"row {row}, " + (f"column {rest[0]}" if len(rest) == 1 else f"position {tuple(rest)}")


def _from_table(table: Any, what: str, float_type: str | None, parses_text: bool) -> Array:
    library = tables.library_of(table)
    kinds = library.matrix_types(table)
    if len(kinds) == 1:
        return np.asarray(table.to_numpy())
    if kinds and table.size <= _SMALL_TABLE:
        with np.errstate(over="ignore"):
            array = np.ascontiguousarray(table.to_numpy(float_type or np.result_type(*kinds)))
        if not _may_be_rounded(array):
            return array
    pairs = zip(library.names(table), library.columns(table), strict=True)
    columns = [_from_column(x, f"{what}, column {name!r},", parses_text) for name, x in pairs]
    kinds = {column.dtype for column in columns} or {np.dtype(float)}
    if len(kinds) == 1 or float_type is None:
        return _joined(columns, len(table), np.result_type(*kinds))
    array = _joined(columns, len(table), float_type)
    if float_type != "float64" and _may_be_rounded(array):  # a model may need every digit of an id
        array = _joined(columns, len(table), "float64")
    return _joined(columns, len(table), "int64") if _needs_integers(array) else array


def _from_column(column: Any, what: str, parses_text: bool) -> Array:
    values = to_numbers(column, what, None, parses_text)
    if values.ndim > 1:
        raise TypeError(f"{what} holds several numbers in each row: give each its own column")
    return values


def _joined(columns: list[Array], rows: int, dtype: Any) -> Array:
    array = np.empty((rows, len(columns)), dtype)
    with np.errstate(over="ignore"):
        for index, column in enumerate(columns):
            array[:, index] = column
    return array


def _largest(array: Array) -> float:
    """Return the largest size of a value other than NaN, without the memory that `abs` takes."""
    return float(
        max(np.fmax.reduce(array, None, initial=0), -np.fmin.reduce(array, None, initial=0))
    )


def _may_be_rounded(array: Array) -> bool:
    """Say whether floats reach the size from which their type skips whole numbers."""
    return array.dtype.kind == "f" and _largest(array) >= 2 << np.finfo(array.dtype).nmant


def _needs_integers(floats: Array) -> bool:
    """Say whether these are whole numbers that int64 holds, and that their own type may round."""
    fits = _may_be_rounded(floats) and _largest(floats) < 2**63
    return fits and bool((floats == np.floor(floats)).all())
