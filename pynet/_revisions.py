"""Tells when a setting that tracing could read has changed, however deeply it is nested."""

import bisect
import functools
import itertools
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from pynet.config import Configurable, is_built_in
from pynet.graph.repeating import Results, repeatable
from pynet.graph.tensor import Tensor

_Traced = TypeVar("_Traced")
_SCRATCH = "_changed_by_tracing"
_HOLDERS = Configurable, list, tuple, dict, FunctionType, MethodType, functools.partial
_CONTAINERS = list, tuple, dict, np.ndarray
_PLAIN = int, float, str, np.number, np.bool_, FunctionType
_QUICK_BYTES = 1 << 15  # what a checksum reads in a few microseconds
_ITEM_BYTES = 256  # it reads as many in the time that Python takes for an item of a list


def revisions_within(*roots: Any) -> tuple[Hashable, ...]:
    """Return something that changes with any setting of these objects or of those they refer to."""
    things = list(_walk(roots))
    revisions = [thing._revision for thing in things if isinstance(thing, Configurable)]
    return *revisions, *map(_contents, _containers(things))


def has_users_code(*roots: Any) -> bool:
    """Say whether tracing these objects could run any code but pynet's."""
    return any(map(_is_users, _walk(roots)))


def trace_checked(
    roots: Any, trace: Callable[[], _Traced], results: Callable[[_Traced], Results]
) -> _Traced:
    """Return `trace()`. If it runs users' code, check that it would give the same another time.

    A container that the code itself changes, such as a log, is no setting, and is marked so.
    """
    if not has_users_code(roots):
        return trace()
    watch, traced = Watch(roots), repeatable(trace, results)
    if watch.has_changed(quickly=False):  # perhaps only by building
        before = [(x, held, _contents(held)) for x in _walk([roots]) for held in _containers([x])]
        traced = trace()
        for owner, container, contents in before:
            if _contents(container) != contents:
                vars(owner).setdefault(_SCRATCH, []).append(container)
    return traced


class Watch:
    """Notices changes in place to the lists, dicts and arrays that users' code could read."""

    def __init__(self, *roots: Any) -> None:
        containers = sorted(_containers(_walk(roots)), key=_cost)
        self._all = [(container, _contents(container)) for container in containers]
        costs = list(itertools.accumulate(map(_cost, containers)))
        self._smallest = self._all[: bisect.bisect(costs, _QUICK_BYTES)]

    def has_changed(self, quickly: bool) -> bool:
        """Say whether any differs from what it first held. To be quick, skip the large ones."""
        for container, contents in self._smallest if quickly else self._all:
            if _contents(container) != contents:
                return True
        return False


def _walk(roots: Iterable[Any]) -> Iterator[Any]:
    """Yield, once each, the holders and the callables that the roots lead to."""
    seen, pending = set(), list(roots)
    while pending:
        thing = pending.pop()
        if (isinstance(thing, _HOLDERS) or callable(thing)) and id(thing) not in seen:
            seen.add(id(thing))
            yield thing
            pending += _referents(thing)


def _referents(thing: Any) -> Iterable[Any]:
    match thing:
        case Configurable():
            return thing._held()
        case list() | tuple():
            return thing
        case dict():
            return thing.values()
        case MethodType():
            return thing.__self__, thing.__func__
        case functools.partial():
            return thing.func, *thing.args, *thing.keywords.values()
        case FunctionType() if not is_built_in(thing):
            return _free_values(thing)
    return ()


def _free_values(function: FunctionType) -> list[Any]:
    """Return a function's defaults, its closure, and the global objects with settings it names."""
    named = map(function.__globals__.get, function.__code__.co_names)
    values: list[Any] = [x for x in named if isinstance(x, (Configurable, *_CONTAINERS))]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return [*values, function.__defaults__, function.__kwdefaults__]


def _is_users(thing: Any) -> bool:
    is_code = isinstance(thing, Configurable) or callable(thing)
    return is_code and not is_built_in(thing)


def _containers(things: Iterable[Any]) -> list[Any]:
    """Return what can change in place among the settings of those things that users wrote."""
    pending: list[Any] = []
    skipped: set[int] = set()
    for thing in filter(_is_users, things):
        skipped.update(map(id, getattr(thing, "__dict__", {}).get(_SCRATCH, ())))
        if isinstance(thing, Configurable):
            pending += [value for name, value in vars(thing).items() if thing._is_setting(name)]
        else:
            pending += _referents(thing)
    found = []
    while pending:
        if isinstance(value := pending.pop(), _CONTAINERS) and id(value) not in skipped:
            skipped.add(id(value))
            found.append(value)
            pending += _referents(value)
    return list(filter(_can_change, found))


def _can_change(container: Any) -> bool:
    if isinstance(container, np.ndarray):
        return container.flags.writeable and not isinstance(container, np.memmap)
    return not isinstance(container, tuple)


def _cost(container: Any) -> int:
    size = container.nbytes if isinstance(container, np.ndarray) else len(container) * _ITEM_BYTES
    return size + 4 * _ITEM_BYTES


def _contents(container: Any) -> Hashable:
    """Return what is in a container itself. Tensors don't count, since tracing puts them there."""
    if isinstance(container, np.ndarray):
        return container.shape, zlib.crc32(np.ascontiguousarray(container))  # type: ignore[arg-type]
    items = [*container, *container.values()] if isinstance(container, dict) else container
    return tuple([_identity(x) for x in items if not isinstance(x, Tensor)])


def _identity(item: Any) -> Hashable:
    if isinstance(item, _PLAIN):
        return item
    return _contents(item) if isinstance(item, tuple) else id(item)
