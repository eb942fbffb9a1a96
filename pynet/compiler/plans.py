"""Makes the plan for a graph's structure, and remembers it.

A plan refers to no variable and to hardly any constant: it takes them as arguments. So another
model of the same structure, or the same one with another dropout rate, is not planned again.
"""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from pynet.compiler.plan import Place, Plan
from pynet.ir.leaves import Variable, filled
from pynet.ir.structure import Structure
from pynet.ir.tensor import Constant, Placeholder, Scope, Tensor

NODE_BYTES = 300
"""Roughly what Python takes for a node of a graph."""
_INSTRUCTION_BYTES = 1500
_HUGE_PAGES = 4 << 20  # what aligning a large block may add: see csrc/runtime/memory.cpp


class Planned(NamedTuple):
    """A plan, and what its program must know of the graph."""

    plan: Plan
    results: Sequence[Tensor]
    checks: Sequence[Tensor]
    """The node behind each tag that a kernel may report a fault with."""
    mixes_rows: bool
    """Whether a row's results depend on the batch that it is in."""
    own_rows: int | None = None
    """The rows of each step, if the program has found some in feeds that have none."""
    scopes: Sequence[Scope] = ()
    """Those of the nodes that it was made for, by which its instructions go."""
    bytes: int = 0
    """Roughly what a program takes, without its arguments and the arena that it shares."""
    siblings: object = None
    """Keeps this plan and its variants in the cache."""


class _Variant(NamedTuple):
    """A plan, and for each argument the first that was equal, which the plan reads in its place."""

    firsts: list[int]
    planned: Planned | None


class _Variants(list[_Variant]):
    """The plans for one structure and settings."""


# They last as long as a program uses them, and the latest few outlive their models.
_plans: WeakValueDictionary[Hashable, _Variants] = WeakValueDictionary()
_latest: deque[_Variants] = deque(maxlen=8)


def planned_once(
    structure: Structure, settings: Hashable, make: Callable[[list[int]], Planned | None]
) -> Planned | None:
    """Return `make(firsts)`, or what it gave for a graph of this structure with these settings."""
    key, seen = (structure.key, settings), dict[Hashable, int]()
    firsts = [seen.setdefault(x.op.key(), i) for i, x in enumerate(structure.arguments)]
    variants = _plans.setdefault(key, _Variants())
    suits = (x for x in variants if all(firsts[i] == firsts[j] for i, j in enumerate(x.firsts)))
    if (found := next(suits, None)) is None:
        planned = make(firsts)
        found = _Variant(firsts, planned and _unbound(planned, structure))
        variants[:] = *variants[-3:], found
        _latest.append(variants)
    return found.planned and found.planned._replace(siblings=variants)


def _outline(x: Tensor) -> Tensor:
    return Tensor(Placeholder(), (), x.shape, x.dtype)


def _unbound(planned: Planned, structure: Structure) -> Planned:
    """Return a plan that keeps no variable and no graph alive."""
    plan = planned.plan
    numbers = {x.storage: i for i, x in enumerate(structure.arguments) if isinstance(x, Variable)}
    buffers = [
        b._replace(storage=None, argument=numbers[b.storage]) if b.storage in numbers else b
        for b in plan.buffers
    ]
    calls = plan.instructions()
    tables = (x for call in calls for x in call.parameters.values() if isinstance(x, np.ndarray))
    size = NODE_BYTES * len(structure.nodes) + _INSTRUCTION_BYTES * len(calls)
    size += 2 * sum(table.nbytes for table in tables)
    held = sum(b.bytes for b in buffers if b.storage or b.place == Place.PERSISTENT)
    size += held + (_HUGE_PAGES if held > _HUGE_PAGES // 8 else 0)
    return Planned(
        plan._replace(buffers=buffers),
        list(map(_outline, planned.results)),
        [Tensor(x.op, tuple(map(_outline, x.inputs)), x.shape, x.dtype) for x in planned.checks],
        planned.mixes_rows,
        planned.own_rows,
        [x.scope for x in structure.nodes],
        size,
    )


def bind(plan: Plan, arguments: Sequence[Tensor], constants: dict[Hashable, Any]) -> Plan:
    """Return a plan on these arguments. `constants` keeps their storage for the graph's others."""
    buffers = list(plan.buffers)
    for number, buffer in enumerate(buffers):
        if buffer.argument is None:
            continue
        x, key = arguments[buffer.argument], (buffer.argument, buffer.bytes)
        if isinstance(x.op, Constant) and key not in constants:
            constants[key] = filled(x.op.value, x.dtype, buffer.bytes)
        storage = x.storage if isinstance(x, Variable) else constants[key]
        buffers[number] = buffer._replace(storage=storage)
    return plan._replace(buffers=buffers)
