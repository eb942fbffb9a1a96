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
from pynet.ir.tensor import Tensor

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


class Record(NamedTuple):
    """One call."""

    recipe: Recipe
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
        self.arrays: dict[Tensor, Array] = {}
        """The array that stands for each tensor that was used."""
        self.watched: list[Array] = []
        self._read: set[Any] = set()
        self._former: dict[Any, dict[int, Array]] = {}
        unfinished.add(weakref.ref(self, unfinished.discard))

    def keep_values(self, variables: Iterable[Any]) -> None:
        """Copy any of these that a call has read, since they are about to change."""
        for variable in self._read.intersection(variables):
            self._former.setdefault(variable, {})[len(self.records)] = variable.array.copy()
            self._read.remove(variable)

    def former_values(self, number: int) -> dict[Any, Array]:
        """Return what the variables of a call held for it, if they have changed since."""
        if not self._former:
            return {}
        return {
            variable: self._former[variable][min(later)]
            for variable in self.records[number].recipe.variables
            if (later := [count for count in self._former.get(variable, ()) if count > number])
        }


def record(
    recipe: Recipe, given: Sequence[Any], call: Callable[[], list[Any]], values: Sequence[Any] = ()
) -> list[Any]:
    """Make a call that returns new arrays, and note it in each current history.

    `values` are those of the `given` objects, where it doesn't take them as they are.
    """
    # A caller may refill an array. Those that are made here are locked instead, which is free.
    pairs = zip(given, values or given, strict=True)
    values = [np.array(value) if _may_change(x) else value for x, value in pairs]
    results: list[Any] = []
    numbers = {history: len(history.records) for history in current()}
    for history in numbers:
        history.records.append(Record(recipe, given, values, results))
        history._read.update(recipe.variables)
    with Paused():
        results += call()
    for place, result in enumerate(results):
        if result.dtype.kind == "f":
            result.flags.writeable &= recipe.build is None
            for history, number in numbers.items():
                history.makers[id(result)] = number, place
    return results


def _may_change(x: Any) -> bool:
    return not isinstance(x, np.ndarray) or x.flags.writeable or type(x) is np.ndarray


def before_change(variables: Collection[Any]) -> None:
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
