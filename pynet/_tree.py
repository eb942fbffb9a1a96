"""Walks values nested in lists, tuples and dicts."""

from collections.abc import Callable, Iterable
from typing import Any

from pynet._typing import Nested

_BRANCHES = list, tuple, dict


def flatten(nested: Nested) -> list[Any]:
    """Return the leaves, in order."""
    if not isinstance(nested, _BRANCHES):
        return [nested]
    leaves = []
    for item in nested.values() if isinstance(nested, dict) else nested:
        if not isinstance(item, _BRANCHES):
            leaves.append(item)
        elif item:
            leaves += flatten(item)
    return leaves


def like(sequence: list[Any] | tuple[Any, ...], items: Iterable[Any]) -> Nested:
    """Return the items in the same kind of list, tuple or named tuple."""
    return list(items) if isinstance(sequence, list) else getattr(sequence, "_make", tuple)(items)


def map_leaves(function: Callable[[Any], Any], nested: Nested) -> Nested:
    """Return the same structure with `function` applied to each leaf."""
    if not isinstance(nested, _BRANCHES):
        return function(nested)
    if isinstance(nested, dict):
        return {key: map_leaves(function, item) for key, item in nested.items()}
    items = [map_leaves(function, x) if isinstance(x, _BRANCHES) else function(x) for x in nested]
    return items if type(nested) is list else like(nested, items)


def unflatten(structure: Nested, leaves: Iterable[Any]) -> Nested:
    """Return `leaves` arranged like `structure`."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), structure)


def copy(nested: Nested) -> Nested:
    """Return new lists, tuples and dicts around the same leaves."""
    return map_leaves(lambda leaf: leaf, nested)


def ordered_like(structure: Nested, nested: Nested) -> Nested:
    """Return a value with the keys of its dicts in the order that `structure` has them in."""
    if isinstance(structure, dict) and isinstance(nested, dict):
        if structure.keys() != nested.keys():
            raise ValueError(f"a dict must have the keys {list(structure)}, not {list(nested)}")
        return {key: ordered_like(item, nested[key]) for key, item in structure.items()}
    if not isinstance(structure, list | tuple):
        return nested
    if isinstance(nested, list | tuple) and len(structure) == len(nested):
        return like(nested, map(ordered_like, structure, nested))
    return ordered_like(structure[0], nested) if len(structure) == 1 else nested
