"""Settings that a config doesn't bring back, such as a factor that a callback changed."""

import contextlib
import datetime
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from pynet import _tree
from pynet.config import Configurable
from pynet.graph import Variable
from pynet.layers.base import Layer
from pynet.metrics.base import Metric

_BOOKKEEPING = frozenset(
    {
        "traced_shape", "input_shape", "output_shape", "output_names", "_added_losses",
        "_arguments",
        "_build_arguments", "_columns", "_declared_inputs", "_declared_shape", "_first_call",
        "_follows_a_function", "_inferred", "_layers", "_listing", "_made_in_trace", "_network",
        "_owner_state", "_ports", "_rate", "_revision", "_state", "_tensors", "_totals",
        "_trainable", "_trainer", "_undecayed", "_was_called", "_weights",
    }
)  # fmt: skip
"""pynet's own attributes of a user's objects, which are saved in other ways or found again."""
_MISSING = object()


def _may_hold(thing: Configurable | Variable, name: str) -> bool:
    """Say whether a file may set an attribute: to data, a function or a rule, in place of one."""
    if isinstance(thing, Variable):
        return name in ("regularizer", "constraint")
    if name in _BOOKKEEPING or name in thing._not_settings or name.startswith("__"):
        return False
    if name in vars(thing):
        return (name[0] != "_" or not thing._is_built_in) and _is_setting(vars(thing)[name])
    inherited = _tree.flatten(getattr(type(thing), name, None))
    return not thing._is_built_in and all(map(_is_plain, inherited))


def _is_setting(value: Any) -> bool:
    return all(_is_plain(leaf) or _is_rule(leaf) for leaf in _tree.flatten(value))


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


def differences(original: Any, rebuilt: Any, with_additions: bool = True) -> dict[str, Any]:
    """Return the settings of an object or weight that its rebuilt copy has otherwise.

    Additions are those that it lacks altogether, which may be mere notes or data.
    """
    names = ("regularizer", "constraint") if isinstance(original, Variable) else vars(original)
    found = {}
    for name in names:
        if _may_hold(original, name) and _may_hold(rebuilt, name):
            value, fresh = getattr(original, name), getattr(rebuilt, name, _MISSING)
            if with_additions if fresh is _MISSING else not _are_alike(value, fresh):
                found[name] = value
    return found


def restore(thing: Configurable | Variable, changes: Mapping[str, Any]) -> None:
    """Give an object the result of `differences`. A file can set no other kind of attribute."""
    if unknown := [name for name in changes if not _may_hold(thing, name)]:
        raise ValueError(f"{type(thing).__name__} has no attributes {sorted(unknown)} to restore")
    for name, value in changes.items():
        setattr(thing, name, value)
