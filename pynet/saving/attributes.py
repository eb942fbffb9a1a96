"""Public attributes that a config doesn't bring back, such as a factor that a callback changed."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np

from pynet import _tree
from pynet.config import Configurable

_FOUND_AGAIN = frozenset({"traced_shape", "input_shape", "output_shape", "output_names"})


def _plain_attributes(thing: Configurable) -> dict[str, Any]:
    skipped = _FOUND_AGAIN | thing._not_settings
    public = ((name, value) for name, value in vars(thing).items() if name[0] != "_")
    return {
        name: value
        for name, value in public
        if name not in skipped and all(map(_is_plain, _tree.flatten(value)))
    }


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return True
    return value is None or isinstance(value, int | float | str | datetime.date)


def _are_equal(first: Any, second: Any) -> bool:
    leaves = _tree.flatten(first), _tree.flatten(second)
    return len(leaves[0]) == len(leaves[1]) and all(map(np.array_equal, *leaves))


def differences(original: Configurable, rebuilt: Configurable) -> dict[str, Any]:
    """Return the attributes of plain data that both have, where the original's value is another."""
    fresh = _plain_attributes(rebuilt)
    shared = ((name, value) for name, value in _plain_attributes(original).items() if name in fresh)
    return {name: value for name, value in shared if not _are_equal(value, fresh[name])}


def restore(thing: Configurable, changes: Mapping[str, Any]) -> None:
    """Give an object the result of `differences`. A file can set no other kind of attribute."""
    if changes and (unknown := changes.keys() - _plain_attributes(thing).keys()):
        raise ValueError(f"{type(thing).__name__} has no attributes {sorted(unknown)} to restore")
    for name, value in changes.items():
        setattr(thing, name, value)
