"""What NumPy's functions do with tensors.

A tensor that has a value can be read, as in `np.linalg.norm(layer.kernel)`. The result remembers
its variables, as a layer's result for arrays does, so that no gradient is silently cut there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree
from pynet._typing import Array
from pynet.ir import tracing
from pynet.ir.tensor import Constant, Placeholder, Stored, Tensor, in_order, library

_OPERATORS = {
    "add", "bitwise_and", "bitwise_or", "bitwise_xor", "divide", "equal", "floor_divide", "greater",
    "greater_equal", "less", "less_equal", "matmul", "multiply", "not_equal", "power", "remainder",
    "subtract",
}  # fmt: skip
"""The functions through which NumPy evaluates `array + tensor` and the like."""
_NAMES_IN_OPS = {
    "bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor",
    "remainder": "mod",
}  # fmt: skip


class Origin(NamedTuple):
    """The variables that an array was computed from, and how to keep them tensors instead."""

    variables: frozenset[Tensor]
    advice: str


class Reading(np.ndarray[Any, np.dtype[Any]]):
    """An array that was computed from the values that some variables had."""

    origin: Origin | None
    __array_priority__ = 1  # makes the result of `array.dot(reading)` one too

    def __array_finalize__(self, source: Any) -> None:
        self.origin = getattr(source, "origin", None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if not self.ndim and kwargs.get("out", [None])[0] is self:
            del kwargs["out"]  # it stands for a number, which `+=` replaces
        return apply_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply_function(function, function.__name__, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return marked(np.asarray(self)[key], self.origin)

    def numpy(self) -> Array:
        """Return the same values as a plain array, which remembers nothing."""
        return np.asarray(self)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(np.asarray(self)[()])  # a single number can be a key, as NumPy's can

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __repr__(self) -> str:
        return repr(np.asarray(self)[()])

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _advice(function: str) -> str:
    known = function in library.public_names
    return f"pynet.ops.{function}, not np.{function}" if known else "pynet.ops, not NumPy or math"


def read(x: Tensor, function: str = "", dtype: Any = None) -> Array:
    """Return a tensor's value for NumPy's function of that name."""
    nodes = in_order([x])
    # In a trace, the value would be frozen into the program.
    if tracing.current() is not None or any(isinstance(node.op, Placeholder) for node in nodes):
        raise TypeError(f"{x!r} is symbolic: use {_advice(function)}")
    variables = frozenset(node for node in nodes if isinstance(node.op, Stored))
    advice = f"Use {_advice(function)}, or .numpy() if you mean its present value"
    value: Array = marked(np.asarray(x.numpy(), dtype), Origin(variables, advice))
    return value


def origin_of(values: Iterable[Any]) -> Origin | None:
    """Return the joint origin of the readings among these values, if there are any."""
    origins = [x.origin for x in values if type(x) is Reading and x.origin]
    if len(origins) < 2:
        return origins[0] if origins else None
    return origins[0]._replace(variables=frozenset().union(*(x.variables for x in origins)))


def marked(result: Any, origin: Origin | None) -> Any:
    """Make readings of the floats in a result. No gradient would pass through anything else."""
    if origin is None or not origin.variables:
        return result
    if type(result) in (list, tuple, dict):
        return _tree.map_leaves(lambda item: marked(item, origin), result)
    is_float = (type(result) is np.ndarray or isinstance(result, np.generic)) and (
        result.dtype.kind == "f"
    )
    if not is_float:
        return result
    reading = np.asarray(result).view(Reading)
    reading.origin = origin
    return reading


def as_readings(results: Any) -> Any:
    """Return all the arrays of a result as readings, so that each has `numpy()`."""
    if type(results) is Reading:
        return results
    return _tree.map_leaves(lambda x: x.view(Reading) if type(x) is np.ndarray else x, results)


def apply_ufunc(
    ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Carry out `__array_ufunc__`. An operator between an array and a tensor builds a tensor."""
    name = _NAMES_IN_OPS.get(ufunc.__name__, ufunc.__name__)
    if method == "__call__" and any(isinstance(x, Tensor) for x in args):
        if "out" in kwargs:
            raise TypeError(
                "an array cannot take a tensor in place: write `a = a + x` for a tensor, or use "
                "x.numpy() for its value"
            )
        if ufunc.__name__ in _OPERATORS and not kwargs:
            return getattr(library, name)(*args)
    return apply_function(getattr(ufunc, method), name, args, kwargs)


def apply_function(
    function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Call one of NumPy's functions on the values of any tensors among its arguments."""
    if function in (np.shape, np.ndim) and args:
        return getattr(args[0], name)
    given: list[Any] = []

    def plain(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        value = read(value, name) if isinstance(value, Tensor) else value
        given.append(value)
        return np.asarray(value) if isinstance(value, Reading) else value

    result = function(*plain(args), **{key: plain(value) for key, value in kwargs.items()})
    return marked(result, origin_of(given))


def refuse_readings(nodes: Iterable[Tensor], variables: Iterable[Tensor], outcome: str) -> None:
    """Raise if a constant among the nodes was computed from one of these variables."""
    for origin in (node.op.origin for node in nodes if isinstance(node.op, Constant)):
        for variable in origin.variables.intersection(variables) if origin else ():
            raise TypeError(
                f"an array that was computed from {variable!r} is a constant, which {outcome}. "
                f"{origin.advice}."
            )


vars(library).update(read=read, apply_ufunc=apply_ufunc, apply_function=apply_function)
