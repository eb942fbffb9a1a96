"""Finds what an argument such as `optimizer="adam"` stands for."""

from collections.abc import Mapping
from typing import Any

from pynet._names import snake_case
from pynet.config.objects import Configurable, deserialize
from pynet.config.registry import custom_object


def _squash(name: str) -> str:
    return name.replace("_", "").lower()


def _named(kind: str, name: str, known: Mapping[str, Any]) -> Any:
    if name in known:
        return known[name]
    squashed = {_squash(spelling): thing for spelling, thing in known.items()}
    if _squash(name) in squashed:
        return squashed[_squash(name)]
    spell = str.lower if kind == "optimizer" else snake_case  # as Keras spells them
    listed = ", ".join(sorted(set(map(spell, known))))
    raise ValueError(f"unknown {kind} {name!r}. The names are: {listed}")


def resolve(kind: str, identifier: Any, known: Mapping[str, Any]) -> Any:
    """Return the object or function that a name, a config, a class or a callable stands for."""
    if isinstance(identifier, str):
        identifier = custom_object(identifier) or _named(kind, identifier, known)
    made = identifier() if isinstance(identifier, type) else identifier
    made = deserialize(made) if isinstance(made, dict) else made
    if not callable(made) and not isinstance(made, Configurable):
        raise TypeError(f"cannot use {identifier!r} as {kind}")
    return made


def check_kind(kind: str, thing: Any, *classes: type) -> Any:
    """Return a function or an object, unless it is one of pynet's of quite another kind."""
    if isinstance(thing, Configurable) and thing._is_built_in and not isinstance(thing, classes):
        raise TypeError(f"cannot use {thing!r} as {kind}")
    return thing


def public(namespace: Mapping[str, Any], *excluded: str) -> dict[str, Any]:
    """Return the classes and functions in a module's `__all__`, for `resolve`."""
    names = [name for name in namespace["__all__"] if name not in ("get", *excluded)]
    return {name: namespace[name] for name in names if callable(namespace[name])}
