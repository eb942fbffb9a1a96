"""Element types: their names, how they combine, and how the runtime stores them."""

import functools
from typing import Any

import numpy as np

from pynet._typing import Array, TensorLike
from pynet.ir.numeric import refuse_stream, to_numbers
from pynet.ir.tables import is_tabular

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
STORED_AS = {"bool": "float32", **dict.fromkeys(INTEGERS, "int64"), **{f: f for f in FLOATS}}
"""The runtime holds every integer as int64, and booleans as 0 and 1 in float32."""

_READABLE = frozenset(map(np.dtype, "?efd" + np.typecodes["AllInteger"]))

floatx = "float32"
"""The float type of layers, placeholders and new tensors that don't name one."""


def standardize(dtype: Any) -> str:
    """Return the name of a supported type, or of the default float type for None."""
    if dtype is None or dtype is float:
        return floatx
    name: str = dtype if isinstance(dtype, str) and dtype in STORED_AS else np.dtype(dtype).name
    if name not in STORED_AS:
        raise TypeError(f"pynet has no dtype {name}; it has {', '.join(STORED_AS)}")
    return name


@functools.cache
def of_data(dtype: np.dtype[Any]) -> str:
    """Return the supported type that holds an array's values."""
    if dtype.kind not in "biuf":
        raise TypeError(f"expected numbers or booleans, but got values of type {dtype}")
    stand_ins = {"float16": "float32", "float128": "float64", "uint64": "int64"}
    return stand_ins.get(dtype.name, dtype.name)


def as_array(value: Any) -> Array:
    """Return `np.asarray(value)`, but read a table or a column as `fit` does."""
    if isinstance(value, np.ndarray) and value.dtype.kind != "V":
        return np.asarray(value)
    if is_tabular(value[0] if type(value) in (list, tuple) and value else value):
        return to_numbers(value, "the data", None)
    refuse_stream(value, "the data")
    return np.asarray(value)


def feedable(value: TensorLike) -> Array:
    """Return numbers as an array that the runtime can read, without a copy wherever it can."""
    array = as_array(value)
    return array if array.dtype in _READABLE else array.astype(of_data(array.dtype))


def converted(array: Array, dtype: str, owner: object) -> Array:
    """Return an array in another type. Values are rounded or truncated, but must be in range."""
    if array.dtype == dtype:
        return array
    of_data(array.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype)
    if dtype == "bool" or np.can_cast(array.dtype, dtype):
        return result
    if dtype in FLOATS:
        lost = np.isinf(result) & np.isfinite(array)
    else:
        lost = result != (np.trunc(array) if array.dtype.kind == "f" else array)
    if lost.any():
        raise ValueError(f"{owner}: the value {array[lost][0]} is outside the range of {dtype}")
    return result


def promote(first: str, second: str) -> str:
    """Return the type of a result. Unlike in NumPy, an integer never widens a float."""
    if first == second:
        return first
    floats = [name for name in (first, second) if name in FLOATS]
    return max(floats) if floats else np.promote_types(first, second).name


def float_for(dtype: str) -> str:
    """Return the type in which a division, logarithm or mean of such values is computed."""
    return dtype if dtype in FLOATS else "float64" if dtype == "int64" else floatx
