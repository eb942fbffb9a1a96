"""Lets a function of tensors take arrays and return arrays."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import pynet
from pynet.graph import dtypes, steps, tracing
from pynet.graph.leaves import is_symbolic, placeholder

_F = TypeVar("_F", bound=Callable[..., Any])


def eager(count: int = 1, sequence: bool = False) -> Callable[[_F], _F]:
    """Make a graph function run at once when none of its arguments is a tensor.

    Its first `count` parameters hold data; with `sequence`, each holds a list of arrays.
    """

    def decorate(build: _F) -> _F:
        names = build.__code__.co_varnames[: build.__code__.co_argcount]

        @functools.wraps(build)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_symbolic(args) or is_symbolic(kwargs.values()):
                return steps.take(build, args, kwargs)
            if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
                return build(*args, **kwargs)  # for Python's own error
            return _run(
                build, names[:count], sequence, dict(zip(names, args, strict=False)) | kwargs
            )

        return cast(_F, wrapper)

    return decorate


class _Slot(tuple[tuple[int, ...], str]):
    """The shape and type of an array argument."""


def _run(
    build: Callable[..., Any], names: tuple[str, ...], sequence: bool, arguments: dict[str, Any]
) -> Any:
    arrays = []

    def slot(value: Any) -> _Slot:
        arrays.append(array := pynet.compiler.executable.feedable(value))
        return _Slot((array.shape, dtypes.of_data(array.dtype)))

    data = [name for name in names if arguments.get(name) is not None]
    # Beside an array, a Python number stays a constant and so takes the array's type.
    fed = [name for name in data if type(arguments[name]) not in (bool, int, float)] or data
    slots = tuple(
        (name, tuple(map(slot, arguments.pop(name))) if sequence else slot(arguments.pop(name)))
        for name in fed
    )
    settings = tuple((name, _Setting(value)) for name, value in arguments.items())
    return _compile(build, slots, settings, dtypes.floatx)(*arrays)


class _Setting:
    """An argument that isn't data, as a cache key that tells 1 from 1.0 and True."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = self._freeze(value)

    def _freeze(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, list | tuple):
            return tuple(map(self._freeze, value))
        if hasattr(value, "shape") and hasattr(value, "tobytes") and not isinstance(value, type):
            return value.dtype, value.shape, value.tobytes()
        return type(value), repr(value) if isinstance(value, float) else value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Setting) and self._key == other._key


@functools.lru_cache(maxsize=64)
def _compile(
    build: Callable[..., Any],
    slots: tuple[tuple[str, Any], ...],
    settings: tuple[tuple[str, _Setting], ...],
    floatx: str,
) -> Callable[..., Any]:
    inputs = []

    def tensor(slot: Any) -> Any:
        if not isinstance(slot, _Slot):
            return [tensor(item) for item in slot]
        inputs.append(placeholder(*slot))
        return inputs[-1]

    tensors = {name: tensor(slot) for name, slot in slots}
    with tracing.Untraced():
        outputs = build(**tensors, **{name: setting.value for name, setting in settings})
    return pynet.graph.function(inputs, outputs)
