"""Derivatives of calls that ran on arrays.

The calls' graphs are joined into one, which is differentiated and compiled. A loop makes the same
calls each time, and so runs the same program.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree
from pynet._recent import Recent
from pynet._typing import Array
from pynet.graph.derivatives import Derivative
from pynet.graph.function import Function
from pynet.graph.jit import spec_of
from pynet.ir import dtypes
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import Assigned, Variable, placeholder
from pynet.ir.readings import Reading, advice_on, as_readings
from pynet.ir.recording import History, Recipe
from pynet.ir.rewriting import substitute
from pynet.ir.tensor import Alias, Gradients, Tensor

_SIGNATURE = operator.attrgetter("shape", "dtype")

_Link = int | tuple[int, int]
"""Where a value comes from: a feed's number, or a call's number with a place in its results."""


class _ThroughNumPy(Alias):
    """(result, arguments) → the result of a function that has no graph."""

    name: str

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        raise TypeError(
            "a gradient would have to pass through an array that NumPy has made or changed. Use "
            f"{advice_on(self.name)}, or ops.stop_gradient if it is meant as a constant."
        )


_Call = tuple[Recipe, list[_Link], dict[Variable, int], Sequence[Any]]
"""A record's recipe, the links to its arguments, the feeds of any variables that have changed since,
and its results. Where the recipe cannot build those, they are feeds too."""


class _Derived(NamedTuple):
    """A compiled derivative."""

    function: Function
    exists: list[bool]
    """For each source, whether the function has an output."""
    variables: Any
    """Those whose ids are in its key."""


_derived: Recent[_Derived] = Recent(8, lambda x: x.function.computation.bytes)


class _Outline:
    """The calls behind some arrays, and the arrays that they start from."""

    def __init__(self, history: History, targets: Sequence[Any], sources: Sequence[Any]) -> None:
        self.given: list[Any] = []
        self.values: list[Array] = []
        self.calls: list[_Call] = []
        self.key: list[Any] = []
        self._links: dict[int, _Link] = {}
        self._sources, self._unread = set(map(id, sources)), dict[int, int]()
        for number in _behind(history, targets):
            recipe, given, values, results = history.records[number]
            links, former = list(map(self.link, given, values)), history.former_values(number)
            former = {x: self.feed(as_readings(y), y) for x, y in former.items()} if former else {}
            for place, x in enumerate(results):
                if history.makers.get(id(x)) == (number, place):
                    self._links[id(x)] = len(self.calls), place
            if recipe.build is None:
                self._unread |= {id(x): self.feed(x, x) for x in results}
                results = [self._unread[id(x)] for x in results]
            self.calls.append((recipe, links, former, results))
            self.key.append((recipe.key, *links, *map(id, former)))

    def link(self, x: Any, value: Array) -> _Link:
        """Return where a value comes from, and make it a feed if that is outside the calls."""
        if (link := self._links.get(id(x))) is None:
            link = self.feed(x, value)  # for each use, since a buffer may have been refilled
            if id(x) in self._sources:
                self._links[id(x)] = link
        elif id(x) in self._unread:  # it was not locked, but its first reader has kept a copy
            self.values[self._unread.pop(id(x))] = dtypes.feedable(value)
        return link

    def feed(self, given: Any, value: Array) -> int:
        """Return the number of a new feed."""
        self.given.append(given)
        self.values.append(dtypes.feedable(value))
        return len(self.values) - 1

    def joined(self) -> tuple[list[Tensor], dict[_Link, Tensor]]:
        """Return a placeholder for each feed, and the tensor that each link stands for."""
        feeds = [placeholder(*spec_of(value)) for value in self.values]
        tensors: dict[_Link, Tensor] = dict(enumerate(feeds))
        for number, (recipe, links, former, made) in enumerate(self.calls):
            arguments = [tensors[link] for link in links]
            if recipe.build is None:
                results = [_ThroughNumPy(str(recipe.key))(feeds[i], *arguments) for i in made]
            else:
                kept = {x: x for x in arguments}
                kept |= {x: Assigned()(feeds[i], x) for x, i in former.items()}
                results = substitute(_tree.flatten(recipe.build(*arguments)), kept)
                # Each may be a source, and so is a node of its own.
                pairs = zip(results, map(spec_of, made), strict=True)
                results = [Tensor(Alias(), (x.astype(spec[1]),), *spec) for x, spec in pairs]
            tensors.update(((number, place), x) for place, x in enumerate(results))
        return feeds, tensors


def _behind(history: History, arrays: Sequence[Any]) -> list[int]:
    """Return the numbers of the records that these arrays were computed by, in order."""
    makers, found, pending = history.makers, set(), list(arrays)
    while pending:
        if (made := makers.get(id(pending.pop()))) is not None and made[0] not in found:
            found.add(made[0])
            pending += history.records[made[0]][1]
    return sorted(found)


def derive(
    history: History,
    derivative: Derivative,
    targets: Sequence[Any],
    upstreams: Sequence[Any],
    sources: Sequence[Any],
) -> list[Any]:
    """Return the derivative of some arrays by each variable or array, or None if it has none."""
    outline = _Outline(history, targets, sources)
    _check_plain_sources(outline.given, sources, history.watched)
    ys = [outline.link(y, y) for y in targets]
    gs = [g if g is None else outline.feed(g, g) for g in upstreams]
    xs = [x if isinstance(x, Variable) else outline.link(x, x) for x in sources]
    named = [(id(x),) if isinstance(x, Variable) else x for x in xs]
    key = derivative, *outline.key, *ys, *gs, *named, *map(_SIGNATURE, outline.values)
    # The cache keeps variables alive, so it lives with the largest model's call if it can.
    largest = max([call[0] for call in outline.calls], key=lambda x: len(x.variables), default=None)
    cache = largest.key.derivatives if largest and isinstance(largest.key, Function) else _derived
    if (derived := cache.get(key)) is None:
        with unrecorded():
            feeds, tensors = outline.joined()
            found = derivative(
                [tensors[y] for y in ys],
                [g if g is None else feeds[g] for g in gs],
                [x if isinstance(x, Variable) else tensors[x] for x in xs],
                frozenset(),
            )
        function = Function(feeds, [x for x in found if x is not None], {})
        kept = [x for x in xs if isinstance(x, Variable)], [call[2] for call in outline.calls]
        derived = cache.keep(key, _Derived(function, [x is not None for x in found], kept))
    remaining = iter(derived.function.call_as(outline.given, outline.values))
    return [next(remaining) if exists else None for exists in derived.exists]


def _check_plain_sources(feeds: list[Any], sources: Sequence[Any], watched: list[Array]) -> None:
    """Refuse a plain array as a source if NumPy could have made another feed from it, unseen."""
    if np.ndarray not in map(type, sources):
        return
    declared = set(map(id, [*sources, *watched]))
    others = (x for x in feeds if type(x) is not Reading and id(x) not in declared)
    if any(np.ndim(x) and np.asarray(x).dtype.kind == "f" for x in others):
        raise TypeError(
            "the tape cannot see what NumPy does with a plain array, and the target depends on "
            "others that may have been computed from this source. Convert it before the tape: "
            "x = ops.convert_to_tensor(x)."
        )
