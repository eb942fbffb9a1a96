"""The names by which configs and files refer to users' own classes and functions."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

_custom_objects: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)
_registered: dict[str, Any] = {}
_registered_names: dict[Any, str] = {}  # also of those that a later definition has replaced
_Thing = TypeVar("_Thing", bound=Callable[..., Any])


def custom_object(name: str) -> Any:
    """Return what a name stands for in the enclosing `custom_object_scope` or the registry."""
    given = _custom_objects.get() or {}
    return given.get(name) or given.get(without_package(name)) or _registered.get(name)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[_Thing], _Thing]:
    """Return a decorator that lets files find your class or function with no `custom_objects`."""
    if not isinstance(package, str):
        raise TypeError("this decorator needs brackets: @register_keras_serializable()")

    def register(thing: _Thing) -> _Thing:
        _registered_names[thing] = full_name = f"{package}>{name or thing.__name__}"
        _registered[full_name] = thing
        return thing

    return register


def registered_name(thing: Any) -> str:
    """Return what files call a user's class or function: "package>name", if it is registered."""
    return _registered_names.get(thing) or str(thing.__name__)


def without_package(name: str) -> str:
    """Return the part of a registered name that `custom_objects` may use too."""
    return name.rpartition(">")[2]


@contextlib.contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Within this `with` block, let names in configs refer to your own classes and functions."""
    token = _custom_objects.set({**(_custom_objects.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _custom_objects.reset(token)
