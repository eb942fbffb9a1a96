"""Matches what users pass to a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree
from pynet._typing import Array, Nested, Shape
from pynet.data.arrays import check_finite, first_failure, to_array
from pynet.graph import dtypes
from pynet.graph.tensor import Tensor


class Field(NamedTuple):
    """One of the caller's arrays, with what an error should call it."""

    array: Array
    what: str
    dtype: str
    columns: list[Any] | None = None
    first_row: int = 0

    def rows(self, start: int, stop: int) -> Field:
        """Return a view of some rows."""
        return self._replace(array=self.array[start:stop], first_row=self.first_row + start)

    def check_finite(self) -> None:
        """Raise for the first NaN or infinity, with its row and column."""
        if self.dtype in dtypes.FLOATS:
            check_finite(self.array, self.what, self.columns, self.dtype, self.first_row)


def fits(shape: Shape, wanted: Shape) -> bool:
    """Say whether a shape agrees with one that may have unknown sizes."""
    return len(shape) == len(wanted) and all(
        None in (a, b) or a == b for a, b in zip(shape, wanted, strict=True)
    )


def adjust_last_axis(x: Any, wanted: Shape) -> Any:
    """Add or drop a last axis of size 1, if that gives an array or tensor the wanted rank."""
    if x.ndim == len(wanted) - 1 and wanted[-1] == 1:
        return x[..., None]
    return x[..., 0] if x.ndim == len(wanted) + 1 and x.shape[-1] == 1 else x


class Ports:
    """A model's inputs or outputs: tensors that can be addressed by position or by name."""

    def __init__(self, structure: Nested, role: str, names: Sequence[str] | None = None) -> None:
        self.structure, self.role = structure, role
        self.tensors: list[Tensor] = _tree.flatten(structure)
        if isinstance(structure, dict) and len(structure) == len(self.tensors):
            names = list(structure)
        numbered = [f"{role}_{number + 1}" for number in range(len(self.tensors))]
        self.names = list(names) if names and len(set(names)) == len(names) else numbered

    def spread(self, value: Any, what: str, required: bool = True) -> list[Any]:
        """Return one value for each port, from a dict by name, a list in order, or a single value."""
        count = len(self.tensors)
        if isinstance(value, dict):
            unknown = [name for name in value if name not in self.names]
            missing = [name for name in self.names if name not in value] if required else []
            if unknown or missing:
                raise ValueError(
                    f"{what} has the keys {list(value)}, but the model's {self.role}s are {self.names}"
                )
            return [value.get(name) for name in self.names]
        if count == 1:
            return [value]
        if not isinstance(value, list | tuple) or len(value) != count:
            found = len(value) if isinstance(value, list | tuple) else 1
            raise ValueError(
                f"{what} needs one entry for each of the {self.role}s {self.names}, but has {found}"
            )
        return list(value)

    def arrays(self, value: Any, what: str, required: bool = True) -> list[Any]:
        """Like `spread`, but for data, where a list around a single port's array is dropped."""
        if len(self.tensors) == 1 and isinstance(value, list | tuple) and len(value) == 1:
            rank = len(getattr(value[0], "shape", ()))
            if rank >= max(self.tensors[0].ndim, 1) or hasattr(value[0], "iloc"):
                return [value[0]]
        return self.spread(value, what, required)

    def label(self, what: str, index: int) -> str:
        """Return how an error should refer to one port's part of an argument."""
        return what if len(self.names) == 1 else f"{what}[{self.names[index]!r}]"


class Columns:
    """The columns of the DataFrames that a model was trained on, by which later ones are matched."""

    def __init__(self) -> None:
        self.known: dict[tuple[str, int], list[Any]] = {}

    def field(self, value: Any, port: tuple[str, int], what: str, dtype: str) -> Field:
        """Return the value as an array, with a DataFrame's columns in the remembered order."""
        columns = list(value.columns) if hasattr(value, "iloc") and value.ndim == 2 else None
        known = self.known.get(port)
        if columns is not None and known is not None and columns != known:
            if set(columns) != set(known) or not len(columns) == len(set(columns)) == len(known):
                missing = [name for name in known if name not in columns]
                extra = [name for name in columns if name not in known]
                raise ValueError(
                    f"{what} has other columns than the model was trained on: it lacks {missing} and "
                    f"adds {extra}. To match them by position, pass .to_numpy()."
                )
            value, columns = value[known], known
        if columns is None and hasattr(value, "iloc") and value.name is not None:
            what = f"{what}, column {value.name!r},"
        return Field(
            to_array(value, what, dtype if dtype in dtypes.FLOATS else "float64"),
            what,
            dtype,
            columns,
        )

    def remember(self, x: Sequence[Field], y: Sequence[Field | None]) -> None:
        """Note the columns of the data that the model is being trained on."""
        for role, fields in ("x", x), ("y", y):
            for index, field in enumerate(fields):
                if field is not None and field.columns is not None:
                    self.known.setdefault((role, index), field.columns)


def conform(field: Field, port: Tensor) -> Field:
    """Check an input against the model's, and give it the same rank."""
    array = field.array
    if array.shape == (0,):
        array = np.empty((0, *(1 if size is None else size for size in port.shape[1:])), port.dtype)
    array = adjust_last_axis(array, port.shape)
    if not fits(array.shape, port.shape):
        advice = " For one sample, pass x[None]." if fits(field.array.shape, port.shape[1:]) else ""
        raise ValueError(
            f'{field.what} has shape {field.array.shape}, but input "{port.name}" expects {port.shape}.{advice}'
        )
    if port.dtype not in dtypes.FLOATS and not np.can_cast(array.dtype, port.dtype):
        with np.errstate(invalid="ignore"):
            found = first_failure(array, lambda block: block.astype(port.dtype) == block)
        if found is not None:
            raise ValueError(
                f'{field.what} holds {array[found]} at row {found[0]}, but input "{port.name}" is of type {port.dtype}'
            )
    return field if array is field.array else field._replace(array=array)
