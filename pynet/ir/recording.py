"""The history of calls on arrays that a gradient tape keeps.

Each operation, layer or loss runs at once, as a compiled function. A history notes which arrays
went in and came out, so that the functions' graphs can later be joined and differentiated.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from pynet._typing import Array

histories: ContextVar[tuple[History, ...]] = ContextVar("histories", default=())
current = histories.get
"""Returns the histories that are being recorded in this thread."""
unfinished: set[weakref.ref[History]] = set()
"""Those of which a gradient may still be asked."""


class Record(NamedTuple):
    """One call."""

    function: Any
    """A `graph.Function`, or the name of one of NumPy's, through which no gradient passes."""
    given: Sequence[Any]
    """The caller's own objects, whose identities link one call to the next."""
    values: Sequence[Array]
    """What they held."""
    results: list[Any]


class History:
    """Calls in their order, and the values that their variables had."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.makers: dict[int, tuple[int, int]] = {}
        """By an array's id, the number of the record that made it and its place in the results."""
        self.variables: set[Any] = set()
        self._former: dict[Any, dict[int, Array]] = {}
        unfinished.add(weakref.ref(self, unfinished.discard))

    def add(self, record: Record, variables: Iterable[Any]) -> None:
        """Note a call, which reads these variables."""
        self.records.append(record)
        self.variables.update(variables)

    def note_results(self) -> None:
        """Note the arrays that the latest call has made."""
        number = len(self.records) - 1
        for place, result in enumerate(self.records[number].results):
            self.makers[id(result)] = number, place

    def keep_values(self, variables: Iterable[Any]) -> None:
        """Copy any of these that a call has read, since they are about to change."""
        for variable in self.variables.intersection(variables):
            self._former.setdefault(variable, {})[len(self.records)] = variable.numpy()
            self.variables.remove(variable)

    def former_values(self, number: int) -> dict[Any, Array]:
        """Return what the variables that have changed since a call held for it."""
        return {
            variable: values[min(later)]
            for variable, values in self._former.items()
            if (later := [count for count in values if count > number])
        }


def before_change(variables: Iterable[Any]) -> None:
    """Let every history keep what it needs of these variables."""
    for reference in list(unfinished):
        if (history := reference()) is not None:
            history.keep_values(variables)


class Paused:
    """Within `with Paused()`, no call is recorded."""

    def __enter__(self) -> None:
        self._token = histories.set(())

    def __exit__(self, *error: object) -> None:
        histories.reset(self._token)
