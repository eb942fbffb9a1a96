"""Derivatives of calls that ran on arrays.

The calls' graphs are joined into one, which is differentiated and compiled. A loop makes the same
calls each time, and so runs the same program. A long history that is new, as each episode's is in
reinforcement learning, is instead taken backward call by call.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree
from pynet._recent import Recent
from pynet._tracebacks import users_line
from pynet._typing import Array
from pynet.graph.derivatives import Derivative, Found, gradient
from pynet.graph.function import Function
from pynet.graph.jit import spec_of
from pynet.ir import dtypes, recording
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import Assigned, Variable, placeholder
from pynet.ir.readings import FROM_TAPE, Reading, advice_on, as_readings, reading
from pynet.ir.recording import History, Recipe
from pynet.ir.rewriting import between, substitute
from pynet.ir.tensor import Alias, Gradients, Tensor

_SIGNATURE = operator.attrgetter("shape", "dtype")
_SHORT_HISTORY = 100  # calls, which compile in a few hundredths of a second
_REPEATS_TO_JOIN = 30  # compiling a long one costs as much as that many passes call by call

_Link = int | tuple[int, int]
"""Where a value comes from: a feed's number, or a call's number with a place in its results."""


class _Program(NamedTuple):
    """A compiled derivative."""

    function: Function
    exists: list[bool]
    """For each source, whether the function has an output."""
    variables: Any
    """Those whose ids are in its key."""

    def spread(self, results: Iterable[Any]) -> list[Any]:
        """Return the function's results, with None for each source that has none."""
        remaining = iter(results)
        return [next(remaining) if exists else None for exists in self.exists]


_programs: Recent[_Program] = Recent(8, lambda x: x.function.computation.bytes)
_sightings: Recent[int] = Recent(4)
"""How often each of the latest long histories has occurred, by the hash of its key."""


def _cache_for(recipes: Iterable[Recipe]) -> Recent[_Program]:
    """A program keeps its variables alive, so it is kept with the largest model's call, if any."""
    compiled = [x for x in recipes if isinstance(x.key, Function)]
    largest: Any = max(compiled, key=lambda x: len(x.variables), default=None)
    return _programs if largest is None else largest.key.derivatives


def _compile(feeds: list[Tensor], derive: Callable[[], Found], variables: Any) -> _Program:
    with unrecorded():
        found = derive()
    function = Function(feeds, [x for x in found if x is not None], {}, follows_updates=True)
    function.origin = FROM_TAPE._replace(variables=function.computation.weights)
    return _Program(function, [x is not None for x in found], variables)


class _ThroughNumPy(Alias):
    """(result, arguments) → the result of a function that has no graph."""

    name: str

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        raise _refusal_of_numpy(self.name)


def _refusal_of_numpy(name: Hashable) -> TypeError:
    return TypeError(
        f"the gradient in {users_line()} would have to pass through an array that NumPy has made "
        f"or changed. Use {advice_on(str(name))}, or ops.stop_gradient if you mean a constant."
    )


def _graph_of(
    build: Callable[..., Any],
    arguments: list[Tensor],
    former: Mapping[Variable, Tensor],
    results: Sequence[Array],
) -> list[Tensor]:
    """Return a call's results as tensors, given what any variables that have changed held then."""
    done = {x: x for x in arguments} | {x: Assigned()(value, x) for x, value in former.items()}
    built = _tree.flatten(build(*arguments))
    order = {x: number for number, x in enumerate(between(done, built))}
    tensors = {}
    # Each may be a source: it is a node of its own, and the later ones are computed from that.
    for place in sorted(range(len(built)), key=lambda place: order.get(built[place], -1)):
        x, (shape, dtype) = built[place], spec_of(results[place])
        tensors[place] = Tensor(Alias(), (substitute([x], done)[0].astype(dtype),), shape, dtype)
        if x in order and x.inputs and not x.op.further_results(x):
            done[x] = tensors[place]
    return [tensors[place] for place in range(len(built))]


class _Chain:
    """Some calls, linked to one another and to the arrays that they start from."""

    def __init__(self, history: History, numbers: list[int], sources: Sequence[Any]) -> None:
        self.given: list[Any] = []
        self.values: list[Array] = []
        self.recipes: list[Recipe] = []
        self.key: list[Any] = []
        self.changed: list[dict[Variable, int]] = []
        """For each call, the feeds of the variables that have changed since."""
        self._calls: list[tuple[list[_Link], Sequence[Any]]] = []
        self._links: dict[int, _Link] = {}
        self._sources, self._unread = set(map(id, sources)), dict[int, int]()
        for number in numbers:
            recipe, given, values, results = history.records[number]
            links, changed = list(map(self.link, given, values)), {}
            for x, value in history.former_values(number).items() if recipe.variables else ():
                changed[x] = self.feed(as_readings(value), value)
            for place, x in enumerate(results):
                if history.makers.get(id(x)) == (number, place):
                    self._links[id(x)] = len(self._calls), place
            if recipe.build is None:  # its results are feeds
                self._unread |= {id(x): self.feed(x, x) for x in results}
                results = [self._unread[id(x)] for x in results]
            self._calls.append((links, results))
            self.recipes.append(recipe)
            self.changed.append(changed)
            self.key.append((recipe.key, *links, *map(id, changed)))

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

    def tensors(self, feeds: list[Tensor]) -> dict[_Link, Tensor]:
        """Return what each link stands for, given a placeholder for each feed."""
        tensors: dict[_Link, Tensor] = dict(enumerate(feeds))
        for number, (recipe, (links, made)) in enumerate(
            zip(self.recipes, self._calls, strict=True)
        ):
            arguments = [tensors[link] for link in links]
            if recipe.build is None:
                results = [_ThroughNumPy(str(recipe.key))(feeds[i], *arguments) for i in made]
            else:
                former = {x: feeds[i] for x, i in self.changed[number].items()}
                results = _graph_of(recipe.build, arguments, former, made)
            tensors.update(((number, place), x) for place, x in enumerate(results))
        return tensors


def derive(
    history: History,
    derivative: Derivative,
    targets: Sequence[Any],
    upstreams: Sequence[Any],
    sources: Sequence[Any],
) -> list[Any]:
    """Return the derivative of some arrays by each variable or array, or None if it has none."""
    numbers = history.behind(targets)
    chain = _Chain(history, numbers, sources)
    _check_plain_sources(chain.given, sources, history.watched)
    ys = [chain.link(y, y) for y in targets]
    gs = [g if g is None else chain.feed(g, g) for g in upstreams]
    xs = [x if isinstance(x, Variable) else chain.link(x, x) for x in sources]
    named = [(id(x),) if isinstance(x, Variable) else x for x in xs]
    key = derivative, *chain.key, *ys, *gs, *named, *map(_SIGNATURE, chain.values)
    cache = _cache_for(chain.recipes)

    def differentiate() -> Found:
        tensors = chain.tensors(feeds)
        upstream = [g if g is None else feeds[g] for g in gs]
        wanted = [x if isinstance(x, Variable) else tensors[x] for x in xs]
        return derivative([tensors[y] for y in ys], upstream, wanted, frozenset())

    if (program := cache.get(key)) is None:
        if len(numbers) > _SHORT_HISTORY and derivative is gradient and _is_rare(hash(key)):
            return _call_by_call(history, numbers, targets, upstreams, sources)
        feeds = [placeholder(*spec_of(value)) for value in chain.values]
        variables = [x for x in xs if isinstance(x, Variable)], chain.changed
        program = cache.keep(key, _compile(feeds, differentiate, variables))
    return program.spread(program.function.call_as(chain.given, chain.values))


def _is_rare(key: int) -> bool:
    return _sightings.keep(key, _sightings.get(key, 0) + 1) < _REPEATS_TO_JOIN


def _check_plain_sources(feeds: list[Any], sources: Sequence[Any], watched: list[Array]) -> None:
    """Refuse a plain array as a source if NumPy could have made another feed from it, unseen."""
    if np.ndarray not in map(type, sources):
        return
    declared = set(map(id, [*sources, *watched]))
    others = (x for x in feeds if type(x) is not Reading and id(x) not in declared)
    if any(np.ndim(x) and np.asarray(x).dtype.kind == "f" for x in others):
        raise TypeError(
            f"the source of the gradient in {users_line()} is a plain array, and the target "
            "depends on others, which NumPy may have computed from it unseen. Convert it before "
            "the tape: x = ops.convert_to_tensor(x)."
        )


def _call_by_call(
    history: History,
    numbers: list[int],
    targets: Sequence[Any],
    upstreams: Sequence[Any],
    sources: Sequence[Any],
) -> list[Any]:
    """Return gradients by running one small program for each call, from the last to the first."""
    asked, variables = set(map(id, sources)), {x for x in sources if isinstance(x, Variable)}
    affected, totals = set(asked), dict[int, Any]()

    def add(x: Any, term: Any) -> None:
        totals[id(x)] = totals[id(x)] + term if id(x) in totals else term

    for number in numbers:
        recipe, given, _, results = history.records[number]
        if not (affected.isdisjoint(map(id, given)) and variables.isdisjoint(recipe.variables)):
            affected.update([id(x) for x in results if x.dtype.kind == "f"])
    for y, g in zip(targets, upstreams, strict=True):
        ones = np.ones(np.shape(y), np.result_type(y))
        add(y, ones if g is None else ones * g)
    for number in reversed(numbers):
        recipe, given, _, results = history.records[number]
        terms = [totals.get(id(x)) if id(x) in affected else None for x in results]
        if all(term is None for term in terms):
            continue
        own = [x for x in recipe.variables if x in variables]
        # One result can be a source of another, and then gets its total anew.
        wanted = [id(x) in affected for x in given] + [id(x) in asked for x in results]
        found = _through_call(history, number, terms, wanted, own)
        for x in results:
            totals.pop(id(x), None)
        for x, term in zip([*compress([*given, *results], wanted), *own], found, strict=True):
            if term is not None:
                add(x, term)
    found = [totals.get(id(x)) for x in sources]
    return [x if x is None or type(x) is Reading else reading(x, FROM_TAPE) for x in found]


def _through_call(
    history: History, number: int, terms: list[Any], wanted: list[bool], variables: list[Variable]
) -> list[Any]:
    """Return the gradients of a call's `wanted` arguments and results, and of some variables."""
    recipe, given, values, results = history.records[number]
    if (build := recipe.build) is None:
        if any(wanted[: len(given)]):
            raise _refusal_of_numpy(recipe.key)
        return list(compress(terms, wanted[len(given) :]))
    former = history.former_values(number) if recipe.variables else {}
    reached = [term is not None for term in terms]
    others = [*former.values(), *compress(terms, reached)]
    arrays = list(map(dtypes.feedable, [*values, *others]))
    key = recipe.key, *wanted, *reached, *map(id, [*variables, *former]), *map(_SIGNATURE, arrays)
    cache = recipe.key.derivatives if isinstance(recipe.key, Function) else _programs

    def differentiate() -> Found:
        arguments, rest = feeds[: len(values)], iter(feeds[len(values) :])
        tensors = _graph_of(build, arguments, dict(zip(former, rest, strict=False)), results)
        xs = [*compress([*arguments, *tensors], wanted), *variables]
        return gradient(list(compress(tensors, reached)), list(rest), xs, frozenset())

    if (program := cache.get(key)) is None:
        feeds = [placeholder(*spec_of(array)) for array in arrays]
        program = cache.keep(key, _compile(feeds, differentiate, [*variables, *former]))
    if recording.current():
        return program.spread(program.function.call_as([*given, *others], arrays))
    return program.spread(program.function.run(arrays))
