"""The caller's arrays with their names, and the matching of tables' columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet._typing import Array
from pynet.data.arrays import check_finite, to_array
from pynet.ir import dtypes, tables

Slot = tuple[str, int]
"""Which of a layer's arrays is meant: "x" or "y", and the number of the input or output."""
Columns = dict[Slot, list[Any]]
"""The names of the columns of the tables that it has learned from."""


class Field(NamedTuple):
    """One of the caller's arrays, the type that it is read as, and what an error should call it."""

    array: Array
    what: str
    dtype: str
    columns: list[Any] | None = None
    first_row: int = 0
    must_be_exact: bool = False
    """Whether the model needs more of its digits than a float could keep."""

    def part(self, start: int, stop: int) -> Field:
        """Return a view of some rows."""
        return self._replace(array=self.array[start:stop], first_row=self.first_row + start)

    @property
    def may_lose_values(self) -> bool:
        """Whether it is read as an integer or boolean type that is narrower than its own."""
        return self.dtype not in dtypes.FLOATS and not np.can_cast(self.array.dtype, self.dtype)

    def is_read_as_given(self, value: Any) -> bool:
        """Say whether every array of the same shape and type as `value` needs no preparation."""
        return self.array is value and not (self.may_lose_values or self.must_be_exact)

    def check_finite(self) -> None:
        """Raise for the first NaN or infinity, with its row and column."""
        if self.dtype in dtypes.FLOATS:
            check_finite(self.array, self.what, self.columns, self.dtype, self.first_row)


def common_rows(fields: Sequence[Field]) -> int:
    """Return the number of rows, which all the arrays must share."""
    if len({len(field.array) for field in fields}) != 1:
        counts = ", ".join(f"{field.what} has {len(field.array)}" for field in fields)
        raise ValueError(
            f"all arrays must have the same number of rows, but {counts or 'there are none'}"
        )
    return len(fields[0].array)


def match_columns(table: Any, known: list[Any] | None, what: str) -> Any:
    """Return a table with its columns in the `known` order, if there is one."""
    library = tables.library_of(table)
    if known is None or (columns := library.names(table)) == known:
        return table
    # A name of an unusual type is kept as text by a file, and any name by polars and Arrow.
    own = {str(name): name for name in columns} | {name: name for name in columns}
    known = [own.get(name, own.get(str(name), name)) for name in known]
    _check_same_columns(columns, known, what)
    positions = {name: position for position, name in enumerate(columns)}
    return library.select(table, [positions[name] for name in known])


def read_field(value: Any, what: str, dtype: str, known: list[Any] | None = None) -> Field:
    """Return a value as an array. A table's columns are put in the `known` order, if any."""
    if (columns := tables.column_names(value)) is None:
        if (name := tables.own_name(value)) is not None:
            what = f"{what}, column {name!r},"
    elif known is not None and columns != known:
        value = match_columns(value, known, what)
        columns = tables.column_names(value)
    array = to_array(value, what, dtype if dtype in dtypes.FLOATS else "float64")
    return Field(array, what, dtype, columns)


def _check_same_columns(columns: list[Any], known: list[Any], what: str) -> None:
    given, wanted = set(columns), set(known)
    missing = [name for name in known if name not in given]
    extra = [name for name in columns if name not in wanted]
    if missing or extra or not len(given) == len(columns) == len(known):
        problem = f"lacks {missing} and adds {extra}" if missing or extra else "repeats a name"
        raise ValueError(
            f"{what} has other columns than were trained on or adapted to: it {problem}. "
            "To match them by position, pass a plain array, as from .to_numpy()."
        )
