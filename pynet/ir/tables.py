"""Tables and their columns in pandas, polars, Arrow and NumPy, none of which but NumPy is imported.

They are told by their type, because a label of pandas or a field of NumPy passes for an attribute.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet._typing import Array


class Library:
    """How to take one library's tables apart. These methods serve NumPy's structured arrays."""

    def names(self, table: Any) -> list[Any]:
        """Return the names of the columns."""
        return list(table.dtype.names)

    def columns(self, table: Any) -> list[Any]:
        """Return the columns, in order."""
        return [table[name] for name in self.names(table)]

    def select(self, table: Any, positions: list[int]) -> Any:
        """Return a table of these columns."""
        names = self.names(table)
        return table[[names[position] for position in positions]]

    def like(self, table: Any, rows: Array) -> Any:
        """Return a matrix as a table with the same names."""
        return np.rec.fromarrays(list(rows.T), [(name, rows.dtype) for name in self.names(table)])

    def values(self, column: Any) -> Array:
        """Return a column's values, with NaN for a missing number or text."""
        return np.asarray(column)

    def matrix_types(self, table: Any) -> set[Any]:
        """Return the columns' types if all are NumPy's numbers, and `to_numpy` is the fast way."""
        return set()


class _Pandas(Library):
    def names(self, table: Any) -> list[Any]:
        return list(table.columns)

    def columns(self, table: Any) -> list[Any]:
        return [column for _, column in table.items()]

    def select(self, table: Any, positions: list[int]) -> Any:
        return table.take(positions, axis=1)

    def like(self, table: Any, rows: Array) -> Any:
        return type(table)(rows, columns=table.columns)

    def values(self, column: Any) -> Array:
        array = np.asarray(column)
        if isinstance(column.dtype, np.dtype) and not array.dtype.hasobject:
            return array
        return _with_gaps(array, column.isna())

    def matrix_types(self, table: Any) -> set[Any]:
        kinds = set(table.dtypes)
        return kinds if all(isinstance(x, np.dtype) and x.kind in "biuf" for x in kinds) else set()


class _Polars(Library):
    def names(self, table: Any) -> list[Any]:
        return list(table.columns)

    def columns(self, table: Any) -> list[Any]:
        return list(table.get_columns())

    def like(self, table: Any, rows: Array) -> Any:
        return type(table)(rows, schema=table.columns, orient="row")

    def values(self, column: Any) -> Array:
        # NumPy has no such integers, and polars would turn a date within a struct into a number.
        if type(column.dtype).__name__ in ("Int128", "UInt128", "Struct"):
            array = np.fromiter(column.to_list(), object)
        else:
            array = column.to_numpy()
        return _with_gaps(array, column.is_null()) if column.null_count() else array


class _Arrow(Library):
    def names(self, table: Any) -> list[Any]:
        return list(table.schema.names)

    def columns(self, table: Any) -> list[Any]:
        return list(table.columns)

    def select(self, table: Any, positions: list[int]) -> Any:
        return table.select(positions)

    def like(self, table: Any, rows: Array) -> Any:
        return type(table).from_pydict(dict(zip(self.names(table), rows.T, strict=True)))

    def values(self, column: Any) -> Array:
        if hasattr(column.type, "index_type"):  # left encoded, a null would get another row's value
            column = column.cast(column.type.value_type)
        array = np.asarray(column)
        return _with_gaps(array, column.is_null()) if column.null_count else array


def _with_gaps(array: Array, missing: Any) -> Array:
    """Return values with NaN in place of each library's own mark. Floats and times have theirs."""
    if array.dtype.kind in "fmM" or array.ndim > 1 or not (gaps := np.asarray(missing)).any():
        return array
    return np.where(gaps, np.nan, array.astype(object))


_NUMPY, PANDAS, _POLARS, _ARROW = Library(), _Pandas(), _Polars(), _Arrow()
_TABLES = {"polars.DataFrame": _POLARS, "pyarrow.Table": _ARROW, "pyarrow.RecordBatch": _ARROW}
_COLUMNS = {
    **dict.fromkeys(["pandas.Series", "pandas.Index", "pandas.ExtensionArray"], PANDAS),
    **dict.fromkeys(["pyarrow.Array", "pyarrow.ChunkedArray"], _ARROW),
    "polars.Series": _POLARS,
}


@functools.lru_cache(256)
def _libraries(cls: type) -> tuple[Library | None, Library | None]:
    """Return the library whose table a class is, and the one whose column it is."""
    if hasattr(cls, "iloc") and hasattr(cls, "columns"):  # Modin and others imitate pandas
        return PANDAS, None
    for base in cls.__mro__:
        name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        if name in _TABLES or name in _COLUMNS:
            return _TABLES.get(name), _COLUMNS.get(name)
    return None, None


def _classify(value: Any) -> tuple[Library | None, Library | None]:
    if isinstance(value, np.ndarray):
        return _NUMPY if value.dtype.names and value.ndim == 1 else None, None
    cls: type = type(value)
    return _libraries(cls)


def library_of(table: Any) -> Library:
    """Return the means to take a table apart."""
    return _classify(table)[0] or _NUMPY


def is_table(value: Any) -> bool:
    """Say whether this is a DataFrame, an Arrow table or a structured array."""
    return _classify(value)[0] is not None


def is_tabular(value: Any) -> bool:
    """Say whether this is a table, or a column such as a Series."""
    return any(_classify(value))


def column_names(value: Any) -> list[Any] | None:
    """Return the names of a table's columns, or None for anything else."""
    library = _classify(value)[0]
    return library.names(value) if library else None


def by_name(value: Any) -> Any:
    """Return a table as a dict of its columns, and anything else as it is."""
    library = _classify(value)[0]
    return (
        dict(zip(library.names(value), library.columns(value), strict=True)) if library else value
    )


def own_name(value: Any) -> Any:
    """Return the name of a single column, or None if it has none or is something else."""
    name = value.name if _classify(value)[1] and hasattr(type(value), "name") else None
    return None if isinstance(name, str) and not name else name


def shape_of(value: Any) -> Sequence[Any]:
    """Return the shape of an array, a table or a column, and () for anything else."""
    table, column = _classify(value)
    if table:
        return len(value), len(table.names(value))
    return (len(value),) if column else getattr(value, "shape", ())


def to_numpy(value: Any) -> Array:
    """Return `np.asarray(value)`, but alike for all libraries. Text and dates are kept."""
    table, column = _classify(value)
    if not table:
        return column.values(value) if column else np.asarray(value)
    parts = list(map(to_numpy, table.columns(value)))
    if not parts:
        return np.empty((len(value), 0))
    are_numbers = all(part.dtype.kind in "biuf" for part in parts)
    return np.stack(parts if are_numbers else [part.astype(object) for part in parts], 1)
