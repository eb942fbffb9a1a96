"""Lets a function of tensors take arrays and return arrays."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

import pynet
from pynet._recent import Recent
from pynet._typing import Array
from pynet.graph import connections, dtypes, tracing
from pynet.graph.leaves import is_symbolic, placeholder

_F = TypeVar("_F", bound=Callable[..., Any])
_FORM = operator.attrgetter("shape", "dtype")
_CONSTANTS = frozenset({type(None), bool, int, float})
# Smaller arrays stay in cache whole, and fewer rows are too coarse to divide among threads.
_WORTH_SLICING, _LEAST_ROWS = 1 << 16, 16
_functions: Recent[Callable[..., Any]] = Recent(64)


class _Operation(NamedTuple):
    build: Callable[..., Any]
    operands: int
    sequence: bool
    by_rows: bool


def eager(count: int = 1, sequence: bool = False, by_rows: bool = False) -> Callable[[_F], _F]:
    """Make a graph function run at once when none of its arguments is a tensor.

    Its first `count` parameters hold data; with `sequence`, the first holds a list of arrays.
    With `by_rows`, a large first array goes through the cache a few rows at a time.
    """

    def decorate(build: _F) -> _F:
        operation = _Operation(build, count, sequence, by_rows)

        @functools.wraps(build)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_symbolic(args) or (kwargs and is_symbolic(kwargs.values())):
                return connections.take(build, args, kwargs)
            if len(args) < count:
                bound = inspect.signature(build).bind_partial(*args, **kwargs)
                bound.apply_defaults()
                args, kwargs = bound.args, bound.kwargs
            return _run(operation, args, kwargs)

        return cast(_F, wrapper)

    return decorate


def _run(operation: _Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    places = _fed_places(args[: operation.operands])
    data = args[0] if operation.sequence and places else map(args.__getitem__, places)
    arrays = list(map(pynet.compiler.executable.feedable, data))
    key = operation.build, dtypes.floatx, *places, *map(_FORM, arrays)
    if kwargs or len(places) < len(args):
        settings = [x for place, x in enumerate(args) if place not in places]
        key += *map(_frozen, settings), tuple(kwargs), *map(_frozen, kwargs.values())
    if (function := _functions.get(key)) is None:
        function = _functions.keep(key, _compile(operation, args, kwargs, places, arrays))
    return function(*arrays)


def _fed_places(data: tuple[Any, ...]) -> list[int]:
    """Return which are fed. Beside an array, a number stays a constant and so takes its type."""
    places = [place for place, x in enumerate(data) if type(x) not in _CONSTANTS]
    return places or [place for place, x in enumerate(data) if x is not None]


def _frozen(setting: Any) -> Any:
    """Return an argument that isn't data as a key, which tells 1 from 1.0 and True."""
    if type(setting) in _CONSTANTS:
        return repr(setting)
    if isinstance(setting, list | tuple):
        return tuple(map(_frozen, setting))
    if hasattr(setting, "__array__") and not isinstance(setting, type):
        return *_FORM(array := np.asarray(setting)), array.tobytes()
    return type(setting), setting


def _compile(
    operation: _Operation,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    places: list[int],
    arrays: list[Array],
) -> Callable[..., Any]:
    """Return the operation as a function of the arrays, which stand at `places` among its args."""
    shapes: list[Any] = [array.shape for array in arrays]
    if operation.by_rows and arrays and _is_worth_slicing(arrays[0]):
        shapes[0] = None, *shapes[0][1:]
    inputs = list(map(placeholder, shapes, [dtypes.of_data(array.dtype) for array in arrays]))
    tensors = dict(zip(places, [inputs] if operation.sequence else inputs, strict=False))
    with tracing.Untraced():
        outputs = operation.build(*(tensors.get(*item) for item in enumerate(args)), **kwargs)
    return pynet.graph.function(inputs, outputs)


def _is_worth_slicing(array: Array) -> bool:
    return array.ndim > 1 and array.size >= _WORTH_SLICING and len(array) >= _LEAST_ROWS
