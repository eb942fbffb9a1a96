"""What NumPy's functions do with tensors, and with the arrays that were computed from them.

A tensor that has a value can be read, as in `np.linalg.norm(layer.kernel)`. The result remembers
its variables, as a layer's result for arrays does, so that no gradient is silently cut there.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree
from pynet._typing import Array
from pynet.ir import recipes, recording
from pynet.ir.tensor import Constant, Tensor, library

_OPERATORS = {
    "add", "bitwise_and", "bitwise_or", "bitwise_xor", "divide", "equal", "floor_divide", "greater",
    "greater_equal", "less", "less_equal", "matmul", "multiply", "not_equal", "power", "remainder",
    "subtract",
}  # fmt: skip
"""The functions through which NumPy evaluates `array + tensor` and the like."""
# For larger factors NumPy wakes threads that then spin, which halves the speed of pynet's own.
_THREADED_BY_BLAS = 4096


class Origin(NamedTuple):
    """The variables that an array was computed from, and how to keep them tensors instead."""

    variables: frozenset[Tensor]
    advice: str
    is_from_tape: bool = False
    """Whether it stems from a gradient. An operation on that and on variables runs at once."""


FROM_TAPE = Origin(frozenset(), "Use graph.grad, or .numpy() if you mean a fixed gradient", True)


def _followed(name: str, describe: Callable[..., recipes.Call]) -> Any:
    """Return one of an array's methods in a form that a gradient tape can follow."""
    plain = getattr(np.ndarray, name)

    def method(self: Reading, *args: Any, **kwargs: Any) -> Any:
        if not (recording.current() and self.dtype.kind == "f"):
            return plain(self, *args, **kwargs)
        call = operator.methodcaller(name, *args, **kwargs)
        result = call(np.asarray(self))
        return noted(describe(self, call, result, args, kwargs), result)

    return method


def _reduction(name: str) -> Any:
    def describe(x: Array, call: Any, result: Any, args: Any, kwargs: Any) -> recipes.Call:
        return recipes.of_reduction(name, x, dict(zip(("axis", ""), args, strict=False)) | kwargs)

    return _followed(name, describe)


def _selection(name: str) -> Any:
    return _followed(name, lambda x, call, *_: recipes.of_selection(x, call))


def _reshaping(name: str) -> Any:
    def describe(x: Array, call: Any, result: Any, args: Any, kwargs: Any) -> recipes.Call:
        orders = [x for x in (*args, *kwargs.values()) if isinstance(x, str) and x != "C"]
        is_in_order = name in ("astype", "copy") or not orders
        return recipes.of_reshaping(x, result) if is_in_order else (recipes.opaque(name), [x])

    return _followed(name, describe)


def _in_place(name: str) -> Any:
    """Return an operator such as `+=`, which replaces a number, or an array that a tape needs."""
    changes, replaces = getattr(np.ndarray, f"__i{name}__"), getattr(operator, name)

    def method(self: Reading, other: Any) -> Any:
        may_change = self.ndim and self.flags.writeable and not recording.current()
        return (changes if may_change else replaces)(self, other)

    return method


class Reading(np.ndarray[Any, np.dtype[Any]]):
    """An array that was computed from the values that some variables had, or under a tape."""

    origin: Origin | None
    _keras_mask: Array | None = None
    """Which of its steps are real, if a layer has said so."""
    __array_priority__ = 1  # makes the result of `array.dot(reading)` one too

    __iadd__, __isub__, __imul__, __itruediv__, __ipow__, __ifloordiv__, __imod__ = map(
        _in_place, ("add", "sub", "mul", "truediv", "pow", "floordiv", "mod")
    )
    sum, mean, max, min, var, std = map(_reduction, ("sum", "mean", "max", "min", "var", "std"))
    reshape, flatten, ravel, squeeze, copy, astype = map(
        _reshaping, ("reshape", "flatten", "ravel", "squeeze", "copy", "astype")
    )
    transpose, swapaxes, repeat, take = map(_selection, ("transpose", "swapaxes", "repeat", "take"))
    T = property(transpose)

    def __array_finalize__(self, source: Any) -> None:
        self.origin = getattr(source, "origin", None)
        if type(source) is Reading and recording.current():  # any method that is not listed above
            recording.record(recipes.opaque(""), [source], [self])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return apply_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply_function(function, function.__name__, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        result = np.asarray(self)[key]
        if recording.current() and self.dtype.kind == "f":
            return noted(recipes.of_indexing(self, key), result)
        return marked(result, self.origin)

    def __setitem__(self, key: Any, value: Any) -> None:
        np.asarray(self)[key] = value
        if type(value) is Reading and recording.current():
            recording.record(recipes.opaque(""), [value], [self])

    def dot(self, other: Any, out: Any = None) -> Any:
        """Return `np.dot(self, other)`, as a reading even if it is a single number."""
        return np.dot(self, other, out)

    def numpy(self) -> Array:
        """Return the same values as a plain array, which remembers nothing and can be changed."""
        return np.asarray(self) if self.flags.writeable else np.array(self)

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


def advice_on(function: str) -> str:
    """Return what to use in place of NumPy's function of that name."""
    known = function in library.public_names
    return f"pynet.ops.{function}, not np.{function}" if known else "pynet.ops, not NumPy or math"


def origin_of(values: Iterable[Any], joint: Origin | None = None) -> Origin | None:
    """Return the joint origin of the readings among these values, and of a given one."""
    for x in values:
        if type(x) is Reading and (origin := x.origin) and origin is not joint:
            joint = origin if joint is None else _joined(joint, origin)
    return joint


def _joined(first: Origin, second: Origin) -> Origin:
    for one, other in (first, second), (second, first):
        if other.variables <= one.variables and other.is_from_tape <= one.is_from_tape:
            return one
    is_from_tape = first.is_from_tape or second.is_from_tape
    return Origin(first.variables | second.variables, second.advice, is_from_tape)


def marked(result: Any, origin: Origin | None) -> Any:
    """Make readings of the floats in a result. No gradient would pass through anything else."""
    if origin is None or not (origin.variables or origin.is_from_tape):
        return result
    if type(result) in (list, tuple, dict):
        return _tree.map_leaves(lambda item: _as_reading(item, origin), result)
    return _as_reading(result, origin)


def _as_reading(x: Any, origin: Origin | None) -> Any:
    is_float = (type(x) is np.ndarray or isinstance(x, np.generic)) and x.dtype.kind == "f"
    return reading(x, origin) if is_float else x


def as_readings(results: Any) -> Any:
    """Return all the arrays of a result as readings, so that each has `numpy()`."""
    if type(results) is Reading:
        return results
    return _tree.map_leaves(lambda x: x.view(Reading) if type(x) is np.ndarray else x, results)


def reading(array: Any, origin: Origin | None) -> Reading:
    """Return a new view of an array or a number."""
    result = np.asarray(array).view(Reading)
    result.origin = origin
    return result


def noted(call: recipes.Call, result: Any) -> Reading:
    """Return the result of a call as a reading that the current tapes can follow."""
    recipe, given = call
    recording.record(recipe, given, results := [reading(result, origin_of(given))])
    return results[0]


def apply_ufunc(
    ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Carry out `__array_ufunc__`. An operator between an array and a tensor builds a tensor."""
    name = recipes.name_in_ops(ufunc)
    is_plain_call, has_tensors = method == "__call__", False
    for x in args:
        has_tensors |= isinstance(x, Tensor)
    if is_plain_call and has_tensors:
        if "out" in kwargs:
            raise TypeError(
                "an array cannot take a tensor in place: write `a = a + x` for a tensor, or use "
                "x.numpy() for its value"
            )
        if ufunc.__name__ in _OPERATORS and not kwargs:
            return getattr(library, name)(*args)
    if is_plain_call and not kwargs and recording.current() and name in vars(library):
        args = library.settled(args) if has_tensors else args
        if ufunc is np.matmul and np.size(args[0]) >= _THREADED_BY_BLAS:
            return library.matmul(*args)
        result = ufunc(*[np.asarray(x) if type(x) is Reading else x for x in args])
        if result.dtype.kind != "f":
            return as_readings(result)
        return noted(recipes.of_ufunc(name, args, result), result)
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
        if isinstance(value, Tensor):
            value = library.settled(value) if recording.current() else library.read(value, name)
        given.append(value)
        return np.asarray(value) if isinstance(value, Reading) else value

    result = function(*plain(args), **{key: plain(value) for key, value in kwargs.items()})
    if not recording.current():
        return marked(result, origin_of(given))
    result = _tree.map_leaves(lambda x: _as_reading(x, origin_of(given)), result)
    outputs = _tree.flatten([result, kwargs.get("out")])
    readings = [x for x in given if type(x) is Reading]
    recording.record(
        recipes.opaque(name), readings, [x for x in outputs if isinstance(x, np.ndarray)]
    )
    return result


def refuse_readings(nodes: Iterable[Tensor], variables: Iterable[Tensor], outcome: str) -> None:
    """Raise if a constant among the nodes was computed from one of these variables."""
    for origin in (node.op.origin for node in nodes if isinstance(node.op, Constant)):
        for variable in origin.variables.intersection(variables) if origin else ():
            raise TypeError(
                f"an array that was computed from {variable!r} is a constant, which {outcome}. "
                f"{origin.advice}."
            )


vars(library).update(Reading=Reading, apply_ufunc=apply_ufunc, apply_function=apply_function)
