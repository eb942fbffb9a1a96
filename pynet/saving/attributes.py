"""Settings that a config doesn't bring back, such as a factor that a callback changed."""

from __future__ import annotations

import contextlib
import datetime
import functools
import inspect
from collections.abc import Mapping
from types import CodeType
from typing import Any

import numpy as np

from pynet import _tree
from pynet.config import Configurable, is_built_in
from pynet.graph import Variable
from pynet.layers.base import Layer
from pynet.metrics import Metric

_FOUND_AGAIN = frozenset({"traced_shape", "input_shape", "output_shape", "output_names"})


def _settings(thing: Configurable | Variable) -> dict[str, Any]:
    """Return the attributes that hold data, functions or rules, but for pynet's private ones."""
    if isinstance(thing, Variable):
        return {"regularizer": thing.regularizer, "constraint": thing.constraint}
    skipped, own = _FOUND_AGAIN | thing._not_settings, _names_in_own_code(type(thing))
    return {
        name: value
        for name, value in vars(thing).items()
        if name not in skipped and (name[0] != "_" or name in own)
        if all(_is_plain(leaf) or _is_rule(leaf) for leaf in _tree.flatten(value))
    }


def _names_in_own_code(cls: type) -> set[str]:
    """Return the names that the user's methods mention."""
    if is_built_in(cls):
        return set()
    members = (x for base in cls.__mro__ if not is_built_in(base) for x in vars(base).values())
    methods = map(inspect.unwrap, filter(inspect.isfunction, members))
    return {name for method in methods for name in _names_in(method.__code__)}


def _names_in(code: CodeType) -> set[str]:
    quoted = (x for x in code.co_consts if isinstance(x, str) and x.isidentifier())  # for getattr
    inner = (_names_in(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(quoted, *inner)


def _unset(thing: Configurable | Variable) -> set[str]:
    """Return the names that the user's methods may read, but that hold at most a class's data."""
    cls = type(thing)
    names = _names_in_own_code(cls) - getattr(thing, "__dict__", {}).keys()
    return {name for name in names if all(map(_is_plain, _tree.flatten(getattr(cls, name, None))))}


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return True
    return value is None or isinstance(value, int | float | str | datetime.date)


def _is_rule(value: Any) -> bool:
    """Say whether this is a function, a regularizer or the like, which has no variables."""
    return callable(value) and not isinstance(value, Layer | Metric)


def _are_alike(first: Any, second: Any) -> bool:
    leaves = _tree.flatten(first), _tree.flatten(second)
    return len(leaves[0]) == len(leaves[1]) and all(map(_leaves_are_alike, *leaves))


def _leaves_are_alike(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if _is_plain(first) and _is_plain(second):
        are_floats = all(np.asarray(x).dtype.kind == "f" for x in (first, second))
        return np.array_equal(first, second, equal_nan=are_floats)
    if type(first) is not type(second):
        return False
    if isinstance(first, Configurable):
        return not differences(first, second)
    return _are_alike(_traits(first), _traits(second))


def _traits(function: Any) -> list[Any]:
    """Return what tells functions apart. Identity doesn't, as a constructor makes closures anew."""
    if isinstance(function, functools.partial):
        arguments = _tree.flatten([function.args, function.keywords])
        return [_traits(function.func), *filter(_is_plain, arguments)]
    held: list[Any] = [getattr(function, name, None) for name in ("__qualname__", "__name__")]
    if inspect.isfunction(function):
        held += [function.__code__.co_firstlineno, function.__defaults__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                held.append(cell.cell_contents)
    return list(filter(_is_plain, _tree.flatten(held)))


def differences(original: Any, rebuilt: Any) -> dict[str, Any]:
    """Return the settings of an object or weight that its rebuilt copy lacks or has otherwise."""
    fresh, unset = _settings(rebuilt), _unset(rebuilt)
    return {
        name: value
        for name, value in _settings(original).items()
        if name in unset or (name in fresh and not _are_alike(value, fresh[name]))
    }


def restore(thing: Configurable | Variable, changes: Mapping[str, Any]) -> None:
    """Give an object the result of `differences`. A file can set no other kind of attribute."""
    if changes and (unknown := changes.keys() - _settings(thing).keys() - _unset(thing)):
        raise ValueError(f"{type(thing).__name__} has no attributes {sorted(unknown)} to restore")
    for name, value in changes.items():
        setattr(thing, name, value)
