"""Derivatives of calls that ran on arrays.

The calls' graphs are joined into one, which is differentiated and compiled. A loop makes the same
calls each time, and so runs the same program.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree
from pynet._typing import Array
from pynet.graph.derivatives import Derivative
from pynet.graph.function import Function
from pynet.ir import dtypes, recording
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import Assigned, Variable, placeholder
from pynet.ir.readings import call_recorded, with_advice
from pynet.ir.recording import History
from pynet.ir.rewriting import substitute
from pynet.ir.shapes import with_declared_rows
from pynet.ir.tensor import Alias, Gradients, Tensor


class _ThroughNumPy(Alias):
    """(result, arguments) → the result of a function that has no graph."""

    name: str

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        raise TypeError(with_advice("the tape cannot follow an array through NumPy", self.name))


class _Changed(NamedTuple):
    """A variable that no longer holds what a call read, and the feed that does."""

    variable: Variable
    feed: int


_Link = int | tuple[int, int] | Variable | _Changed
"""Where a value comes from: a feed's number, a call's number with a place, or a variable."""


class _Call(NamedTuple):
    """A record, with links in place of its arrays."""

    function: Any
    arguments: tuple[Any, ...]
    changed: tuple[_Changed, ...]
    shapes: tuple[tuple[int, ...], ...]


class _Outline:
    """The calls behind some arrays, and the arrays that they start from."""

    def __init__(self, history: History, targets: Sequence[Any], sources: Sequence[Any]) -> None:
        self.given: list[Any] = []
        self.values: list[Array] = []
        self.calls: list[_Call] = []
        self._makers, self._numbers = history.makers, dict[int, int]()
        self._sources = {id(x): -1 for x in sources}
        for number in _behind(history, targets):
            function, given, values, results = history.records[number]
            former = history.former_values(number)
            links = [self.link(x, value, former) for x, value in zip(given, values, strict=True)]
            if isinstance(function, str):
                links.insert(0, self._feed(None, np.asarray(results[0])))
            read = function.variables if former and not isinstance(function, str) else ()
            changed = [_Changed(x, self._feed(None, former[x])) for x in read if x in former]
            self._numbers[number] = len(self.calls)
            shapes = tuple([x.shape for x in results])
            self.calls.append(_Call(function, tuple(map(_keyed, links)), tuple(changed), shapes))

    def link(self, x: Any, value: Array, former: dict[Any, Array] | None = None) -> Any:
        """Return where a value comes from, and make it a feed if that is outside the calls."""
        if isinstance(x, Variable):
            return _Changed(x, self._feed(None, former[x])) if former and x in former else x
        if (made := self._makers.get(id(x))) is not None and made[0] in self._numbers:
            return self._numbers[made[0]], made[1]
        if id(x) not in self._sources:  # each use is fed, since a buffer may have been refilled
            return self._feed(x, value)
        if self._sources[id(x)] < 0:
            self._sources[id(x)] = self._feed(x, value)
        return self._sources[id(x)]

    def _feed(self, given: Any, value: Array) -> int:
        self.given.append(value if given is None else given)
        self.values.append(value)
        return len(self.values) - 1


class _Identity(tuple[int]):
    """A variable as part of a key, in which `==` must not build a tensor."""

    variable: Variable


def _keyed(link: Any) -> Any:
    if not isinstance(link, Variable):
        return link
    identity = _Identity((id(link),))
    identity.variable = link
    return identity
