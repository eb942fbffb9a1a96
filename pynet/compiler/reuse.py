"""Remembers the plans of a few small training steps.

Cross-validation and ensembles train one network many times, each with new variables, and planning
a small step can take as long as its training. Nothing kept here refers to a variable or its graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from pynet._recent import Recent
from pynet.compiler.boundary import Assign, Feed
from pynet.compiler.plan import Loop, Plan
from pynet.compiler.sparse import SparseFeed
from pynet.graph.leaves import Variable
from pynet.graph.tensor import Placeholder, Primitive, Scope, Tensor, in_order

_MOST_PLANS, _MOST_NODES = 8, 2000


class Planned(NamedTuple):
    """A plan, the node behind each of its faults, and whether its results mix rows."""

    plan: Plan
    checks: Sequence[Tensor]
    mixes_rows: bool


class _Entry(NamedTuple):
    planned: Planned
    variables: dict[int, int]
    """For each buffer that held a variable, that variable's place among the nodes."""
    scopes: list[Scope]


_entries: Recent[_Entry] = Recent(_MOST_PLANS)


def planned_once(roots: list[Tensor], settings: Hashable, make: Callable[[], Planned]) -> Planned:
    """Return `make()`, or what it gave for a graph of the same form and the same settings."""
    if not (assigned := [x.op.variable for x in roots if isinstance(x.op, Assign)]):
        return make()
    nodes = in_order([*roots, *assigned])
    if (form := _form(roots, nodes)) is None:
        return make()
    if entry := _entries.get((form, settings)):
        return _bound(entry, nodes)
    planned = make()
    _entries.keep((form, settings), _unbound(planned, nodes))
    return planned


def _form(roots: list[Tensor], nodes: list[Tensor]) -> Hashable | None:
    """Return what graphs share if they differ only in their variables, for a small step."""
    if len(nodes) > _MOST_NODES:
        return None
    places = {x: place for place, x in enumerate(nodes)}

    def describe(x: Tensor) -> Hashable:
        if isinstance(x, Variable):
            return Variable, x.trainable
        if isinstance(x.op, Assign):
            return Assign, places[x.op.variable]
        return Primitive.key(x.op) if isinstance(x.op, Feed | SparseFeed) else x.op.key()

    lines = [(describe(x), x.shape, x.dtype, *map(places.get, x.inputs)) for x in nodes]
    if any(line[0] == id(x.op) for line, x in zip(lines, nodes, strict=True)):
        return None  # a key that is an address, as a large constant's is, outlives its meaning
    return *lines, *map(places.get, roots)


def _unbound(planned: Planned, nodes: list[Tensor]) -> _Entry:
    places = {x.storage: place for place, x in enumerate(nodes) if isinstance(x, Variable)}
    buffers = planned.plan.buffers
    variables = {i: places[b.storage] for i, b in enumerate(buffers) if b.storage in places}
    empty = [b._replace(storage=None) if i in variables else b for i, b in enumerate(buffers)]
    checks = [
        Tensor(x.op, tuple(map(_outline, x.inputs)), x.shape, x.dtype) for x in planned.checks
    ]
    bare = Planned(planned.plan._replace(buffers=empty), checks, planned.mixes_rows)
    return _Entry(bare, variables, [x.scope for x in nodes])


def _outline(x: Tensor) -> Tensor:
    return Tensor(Placeholder(), (), x.shape, x.dtype)


def _bound(entry: _Entry, nodes: list[Tensor]) -> Planned:
    plan, scopes = (
        entry.planned.plan,
        dict(zip(entry.scopes, (x.scope for x in nodes), strict=True)),
    )
    buffers = list(plan.buffers)
    for number, place in entry.variables.items():
        variable = nodes[place]
        assert isinstance(variable, Variable)
        buffers[number] = buffers[number]._replace(storage=variable.storage)

    def renamed(loop: Loop) -> Loop:
        calls = [
            call._replace(scope=scopes.get(call.scope, call.scope)) for call in loop.instructions
        ]
        return loop._replace(instructions=calls)

    prologue, step = ([list(map(renamed, p)) for p in part] for part in (plan.prologue, plan.step))
    return entry.planned._replace(plan=plan._replace(buffers=buffers, prologue=prologue, step=step))
