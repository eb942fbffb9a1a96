"""What a public operation does with its arguments: build nodes, note the call, or run at once."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from pynet import _restoring, _tree
from pynet._numbers import converted_arguments
from pynet._recent import Recent
from pynet._typing import Array
from pynet.ir import dtypes, recording, tracing
from pynet.ir.calls import Call
from pynet.ir.leaves import Variable, is_symbolic, placeholder
from pynet.ir.readings import Reading, as_readings, marked, origin_of
from pynet.ir.recording import Recipe
from pynet.ir.tensor import Tensor, library
from pynet.ir.tracing import fingerprint

_F = TypeVar("_F", bound=Callable[..., Any])

_SIGNATURE = operator.attrgetter("shape", "dtype")
_CONSTANTS = frozenset({type(None), bool, int, float})
_IMMUTABLE = _CONSTANTS | {Tensor, Variable, str}
# Smaller arrays stay in cache whole, and fewer rows are too coarse to divide among threads.
_WORTH_SLICING, _LEAST_ROWS = 1 << 16, 16
_NODE_NUMBERS = 64  # what a node counts for, so that a file cannot ask for millions
_functions: Recent[Any] = Recent(64)
_is_inner: ContextVar[bool] = ContextVar("is_inner", default=False)

OPERATIONS: dict[str, Any] = {}
"""Each function whose calls are recorded, by the name that files have for it."""


class Operation(NamedTuple):
    """The facts of a public operation, which it has as its attribute `operation`."""

    name: str
    build: Callable[..., Any]
    operands: int = 1
    """How many of the first parameters hold data. The others are settings."""
    sequence: bool = False
    """Whether the first holds a list of arrays."""
    by_rows: bool = False
    """Whether a large first array should go through the cache a few rows at a time."""
    keras: str | None = "numpy"
    """The module of `keras.ops` that has it, with its class if that is spelled otherwise."""
    is_composite: bool = False
    """Whether a model records the operations that it applies, and not its call."""
    passes_gradient: bool = True
    check: Callable[..., None] | None = None
    """Looks at the arguments, where the operands are all arrays."""


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Within this `with` block, operations only build nodes, as graph passes need them to."""
    token = _is_inner.set(True)
    try:
        with tracing.Untraced(), recording.Paused():
            yield
    finally:
        _is_inner.reset(token)


def _register(wrapper: Any, build: Callable[..., Any], *args: Any, **facts: Any) -> Operation:
    family, name = build.__module__.split(".")[1], build.__name__.strip("_")
    operation = Operation(name if family == "ops" else f"{family}.{name}", build, *args, **facts)
    wrapper.operation = operation
    OPERATIONS[operation.name] = wrapper
    return operation


def recorded(*args: Any, **facts: Any) -> Callable[[_F], _F]:
    """Declare a function that builds nodes, so that models and traces note each call of it."""

    def decorate(build: _F) -> _F:
        @functools.wraps(build)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return _build(wrapper, build, args, kwargs)

        _register(wrapper, build, *args, **{"keras": None, **facts})
        return cast(_F, wrapper)

    return decorate


def eager(*args: Any, **facts: Any) -> Callable[[_F], _F]:
    """Like `recorded`, but the function runs at once when none of its arguments is a tensor.

    The arguments are the fields of `Operation`, from `operands` on.
    """

    def decorate(build: _F) -> _F:
        @functools.wraps(build)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_symbolic(args) or (kwargs and is_symbolic(kwargs.values())):
                if recording.current() or (Reading in map(type, args) and _follows_a_tape(args)):
                    args, kwargs = library.settled((args, kwargs))
                    if not is_symbolic([*args, *kwargs.values()]):
                        return run(operation, args, kwargs)
                return _build(wrapper, build, args, kwargs)
            return run(operation, args, kwargs)

        operation = _register(wrapper, build, *args, **facts)
        return cast(_F, wrapper)

    return decorate


def _follows_a_tape(args: tuple[Any, ...]) -> bool:
    """Say whether a gradient is an operand. There, as under a tape, a variable is just an array."""
    origin = origin_of(args)
    return (
        bool(origin and origin.is_from_tape) and tracing.current() is None and not _is_inner.get()
    )


def _build(
    public: Any, build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    args, kwargs = converted_arguments(build, args, kwargs)
    if (trace := tracing.current()) is not None:
        return (
            build(*args, **kwargs) if trace.transcript is None else trace.apply(build, args, kwargs)
        )
    if _is_inner.get() or public.operation.is_composite:
        _restoring.claim(_NODE_NUMBERS, "the next operation")
        return build(*args, **kwargs)
    if recording.current():
        with recording.Paused():
            return _build(public, build, args, kwargs)
    token = _is_inner.set(True)
    try:
        results = build(*args, **kwargs)
    finally:
        _is_inner.reset(token)
    if kwargs or not _IMMUTABLE.issuperset(map(type, args)):
        args, kwargs = _tree.map_leaves(snapshot, (args, kwargs))
    call = Call(public, args, kwargs)
    call.versions = [(x, x.version) for x in args if isinstance(x, Variable)]
    return call.mark(results)


def snapshot(value: Any) -> Any:
    """Return an argument as it is now, whatever the caller does to it later."""
    if isinstance(value, Tensor | type | np.generic) or not hasattr(value, "__array__"):
        return value
    return value.copy() if type(value) is Reading else np.array(dtypes.as_array(value))


def run(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return an operation's results for arrays. It is compiled once for each set of shapes."""
    if len(args) < operation.operands:
        bound = inspect.signature(operation.build).bind_partial(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    if operation.check is not None:
        operation.check(*args, **kwargs)
    places = _fed_places(args[: operation.operands])
    data = args[0] if operation.sequence and places else [args[place] for place in places]
    if is_recorded := bool(recording.current()):
        data = list(map(joined, data))
    arrays = list(map(dtypes.feedable, data))
    key = operation.build, dtypes.floatx, *places, *map(_SIGNATURE, arrays)
    if kwargs or len(places) < len(args):
        key += (fingerprint([kwargs, *(x for i, x in enumerate(args) if i not in places)]),)
    if (function := _functions.get(key)) is None:
        function = _functions.keep(key, _compile(operation, args, kwargs, places, arrays))
    if is_recorded and not operation.passes_gradient:
        return as_readings(function.run(arrays))
    if is_recorded:
        build = functools.partial(_applied, operation, args, kwargs, places)
        return function.call_as(data, arrays, Recipe(key, build))
    if Reading in map(type, data) and operation.passes_gradient:
        return marked(function.run(arrays), origin_of(data))
    return function.run(arrays)


def joined(value: Any) -> Any:
    """Under a tape, return a list that holds readings as one array, which the tape can follow."""
    holds_readings = type(value) in (list, tuple) and Reading in map(type, _tree.flatten(value))
    return library.stack(value) if holds_readings else value


def _fed_places(data: tuple[Any, ...]) -> list[int]:
    """Return which are fed. Beside an array, a number stays a constant and so takes its type."""
    places = [place for place, x in enumerate(data) if type(x) not in _CONSTANTS]
    return places or [place for place, x in enumerate(data) if x is not None]


def _compile(
    operation: Operation,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    places: list[int],
    arrays: list[Array],
) -> Any:
    """Return the operation as a function of the arrays, which stand at `places` among its args."""
    shapes: list[Any] = [array.shape for array in arrays]
    if operation.by_rows and arrays and _is_worth_slicing(arrays[0]):
        shapes[0] = None, *shapes[0][1:]
    inputs = list(map(placeholder, shapes, [dtypes.of_data(array.dtype) for array in arrays]))
    outputs = _applied(operation, args, kwargs, places, *inputs)
    return library.function(inputs, outputs)


def _applied(
    operation: Operation,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    places: list[int],
    *inputs: Tensor,
) -> Any:
    """Return the operation's nodes, with the tensors standing at `places` among its arguments."""
    args, kwargs = converted_arguments(operation.build, args, kwargs)
    tensors = dict(zip(places, [list(inputs)] if operation.sequence else inputs, strict=False))
    with unrecorded():
        return operation.build(*(tensors.get(*item) for item in enumerate(args)), **kwargs)


def _is_worth_slicing(array: Array) -> bool:
    return array.ndim > 1 and array.size >= _WORTH_SLICING and len(array) >= _LEAST_ROWS
