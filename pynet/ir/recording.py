"""The history of calls on arrays that a gradient tape keeps.

Each operation, layer or loss runs at once. A history notes which arrays went in and came out, and
how to build the call's graph, so that these graphs can later be joined and differentiated.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from pynet._typing import Array, Nested
from pynet.ir.tensor import Tensor, library

histories: ContextVar[tuple[History, ...]] = ContextVar("histories", default=())
current = histories.get
"""Returns the histories that are being recorded in this thread. A trace suspends them."""

unfinished: set[weakref.ref[History]] = set()
"""Those of which a gradient may still be asked."""


class Recipe(NamedTuple):
    """How to build the graph of a call."""

    key: Hashable
    """Equal for calls that compute the same from arguments of the same shapes and types."""
    build: Callable[..., Nested] | None
    """From a tensor for each argument to the results. Without it, no gradient can pass."""
    variables: Collection[Any] = ()
    """Those that the graph reads."""


Record = tuple[Recipe, Sequence[Any], Sequence[Array], Sequence[Any]]
"""A call's recipe, the caller's own objects, what they held, and its results. The identities of
objects and results link one call to the next."""


class History:
    """Calls in their order, and the values that their variables had."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.makers: dict[int, tuple[int, int]] = {}
        """By an array's id, the number of the record that made it and its place in the results."""
        self.arrays: dict[Tensor, Array] = {}
        """The array that stands for each tensor that was used."""
        self.watched: list[Array] = []
        self.read: set[Any] = set()
        """The variables whose present values some call has read."""
        self._former: dict[Any, dict[int, Array]] = {}
        unfinished.add(weakref.ref(self, unfinished.discard))

    def behind(self, arrays: Iterable[Any]) -> list[int]:
        """Return the numbers of the records that these arrays were computed by, in order."""
        makers, found, pending = self.makers, set(), list(arrays)
        while pending:
            if (made := makers.get(id(pending.pop()))) is not None and made[0] not in found:
                found.add(made[0])
                pending += self.records[made[0]][1]
        return sorted(found)

    def keep_values(self, variables: Iterable[Any], calls: int) -> None:
        """Copy any of these that the first so many calls have read, since they are to change."""
        for variable in self.read.intersection(variables):
            self._former.setdefault(variable, {})[calls] = variable.array.copy()
            self.read.remove(variable)

    def former_values(self, number: int) -> dict[Any, Array]:
        """Return what the variables of a call held for it, if they have changed since."""
        if not self._former:
            return {}
        return {
            variable: self._former[variable][min(later)]
            for variable in self.records[number][0].variables
            if (later := [count for count in self._former.get(variable, ()) if count > number])
        }


def record(
    recipe: Recipe, given: Sequence[Any], results: Sequence[Array], values: Sequence[Any] = ()
) -> None:
    """Note a call in each current history. `values` are those of any `given` that are no arrays."""
    # A caller may refill an array. Those that are made here are locked instead, which is free.
    values = [
        value if type(x) is library.Reading and not x.flags.writeable else np.array(value)
        for x, value in zip(given, values or given, strict=True)
    ]
    entry = recipe, given, values, results
    for history in current():
        number = len(history.records)
        history.records.append(entry)
        for place, result in enumerate(results):
            if result.dtype.kind == "f":
                history.makers[id(result)] = number, place
    for result in results if recipe.build else ():
        result.setflags(write=result.dtype.kind != "f")


def before_call(read: Collection[Any], changed: Collection[Any]) -> None:
    """Let every history keep what it needs, before a call that will be recorded."""
    for history in (recording := current()):
        history.read.update(read)
    for reference in list(unfinished) if changed else ():
        if (other := reference()) is not None:
            other.keep_values(changed, len(other.records) + (other in recording))


def before_change(variables: Collection[Any]) -> None:
    """Let every history keep what it needs of these variables."""
    for reference in list(unfinished):
        if (history := reference()) is not None:
            history.keep_values(variables, len(history.records))


class Paused:
    """Within `with Paused()`, no call is recorded."""

    def __enter__(self) -> None:
        self._token = histories.set(())

    def __exit__(self, *error: object) -> None:
        histories.reset(self._token)
