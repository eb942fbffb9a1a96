"""Finds the settings that tracing some objects could read, however deeply they are nested."""

import functools
from collections.abc import Iterable
from types import FunctionType, MethodType
from typing import Any

from pynet.config import Configurable, is_built_in

_HOLDERS = Configurable, list, tuple, dict, FunctionType, MethodType, functools.partial


def revisions_within(*roots: Any) -> tuple[int, ...]:
    """Return something that changes with any setting of these objects or of those they refer to."""
    revisions, seen, pending = [], set(), list(roots)
    while pending:
        thing = pending.pop()
        if isinstance(thing, _HOLDERS) and id(thing) not in seen:
            seen.add(id(thing))
            if isinstance(thing, Configurable):
                revisions.append(thing._revision)
            pending += _referents(thing)
    return tuple(revisions)


def _referents(thing: Any) -> Iterable[Any]:
    match thing:
        case Configurable():
            return [value for name, value in vars(thing).items() if name != "_arguments"]
        case dict():
            return thing.values()
        case MethodType():
            return thing.__self__, thing.__func__
        case functools.partial():
            return thing.func, thing.args, thing.keywords
        case FunctionType():
            return () if is_built_in(thing) else _free_values(thing)
    return list(thing)


def _free_values(function: FunctionType) -> list[Any]:
    """Return a function's defaults, its closure, and the global objects with settings it names."""
    named = map(function.__globals__.get, function.__code__.co_names)
    values: list[Any] = [value for value in named if isinstance(value, Configurable)]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return [*values, function.__defaults__, function.__kwdefaults__]
