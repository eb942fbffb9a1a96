"""A call's input arrays, checked against the model."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import numpy as np

from pynet._typing import Array, Nested
from pynet.compiler.sparse import SparseRows
from pynet.data.arrays import first_failure, holds_arrays, is_sparse, to_sparse_rows
from pynet.data.fields import Field, common_rows, is_table, read_field
from pynet.graph import dtypes
from pynet.graph.tensor import Tensor
from pynet.training.ports import Ports, adjust_last_axis, fits


class Inputs(NamedTuple):
    """One field for each input of a model, and the structure in which the model takes them."""

    outline: Nested
    fields: list[Field]
    rows: int

    @property
    def key(self) -> Hashable:
        """What inputs must share to run through the same trace."""
        return repr(self.outline), *[
            (isinstance(f.array, SparseRows), f.array.shape[1:]) for f in self.fields
        ]

    def part(self, start: int, stop: int) -> Inputs:
        """Return a view of some rows."""
        fields = [field.part(start, stop) for field in self.fields]
        return Inputs(self.outline, fields, common_rows(fields))


def read_inputs(
    x: Any,
    what: str,
    declared: Ports | None,
    dtype: str,
    known_columns: Callable[[int], list[Any] | None],
) -> Inputs:
    """Check x against the declared inputs. Without any, its arrays are all read as `dtype`."""
    if x is None:
        raise ValueError(f"{what} is missing")
    ports = declared or Ports(_outline(x), "input")
    values = ports.arrays(x, what) if declared else _pick(ports.outline, x)
    fields = []
    for index, (value, port) in enumerate(zip(values, ports.tensors, strict=True)):
        label, read_as = ports.label(what, index), port.dtype if declared else dtype
        if is_sparse(value):
            if read_as not in dtypes.FLOATS or (declared and port.ndim != 2):
                raise ValueError(
                    f"{label} is a sparse matrix, but the input is not a vector of floats"
                )
            field = Field(cast(Array, to_sparse_rows(value, label)), label, read_as)
        else:
            field = read_field(
                value, label, read_as, known_columns(index) if is_table(value) else None
            )
        fields.append(_conform(field, port) if declared else field)
    return Inputs(ports.outline, fields, common_rows(fields))


def _outline(x: Any) -> Nested:
    """Return the structure of x, in which a list of plain numbers is a single leaf."""
    if isinstance(x, dict):
        return {name: _outline(value) for name, value in x.items()}
    return list(map(_outline, x)) if isinstance(x, list | tuple) and holds_arrays(x) else None


def _pick(outline: Nested, x: Any) -> list[Any]:
    """Return the parts of x that stand at the outline's leaves."""
    if outline is None:
        return [x]
    keys = outline if isinstance(outline, dict) else range(len(outline))
    return [leaf for key in keys for leaf in _pick(outline[key], x[key])]


def _conform(field: Field, port: Tensor) -> Field:
    """Check an input against the model's, and give it the same rank."""
    array = field.array
    if array.shape == (0,):
        array = np.empty((0, *(1 if size is None else size for size in port.shape[1:])), port.dtype)
    array = adjust_last_axis(array, port.shape)
    if not fits(array.shape, port.shape):
        given, row = field.array.shape, port.shape[1:]
        is_one_row = fits(given, row) or fits((*given, 1), row)
        advice = " For one sample, pass x[None]." if is_one_row else ""
        raise ValueError(
            f'{field.what} has shape {field.array.shape}, but input "{port.name}" expects '
            f"{port.shape}.{advice}"
        )
    if field.may_lose_values:
        with np.errstate(invalid="ignore"):
            found = first_failure(array, lambda block: block.astype(port.dtype) == block)
        if found is not None:
            raise ValueError(
                f'{field.what} holds {array[found]} at row {found[0]}, but input "{port.name}" is '
                f"of type {port.dtype}"
            )
    return field if array is field.array else field._replace(array=array)
