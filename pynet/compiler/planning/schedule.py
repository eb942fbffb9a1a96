"""Arranges tasks into phases of independent loops, with a barrier after each phase.

A task joins the loop of one that it depends on if each of its slices needs only the same slice of
that one. So rows pass through a whole network while they are in cache, and a block of a weight's
gradient goes straight into the optimizer.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from pynet.compiler.planning.levels import delay_to_join, earliest_levels, join
from pynet.compiler.planning.tasks import Access, Task
from pynet.ir.leaves import Variable
from pynet.ir.tensor import Tensor

Phases = list[list[list[Task]]]
_Edges = dict[Task, list[tuple[Task, bool]]]


def schedule(tasks: Sequence[Task]) -> tuple[Phases, Phases]:
    """Return the phases of the prologue and of the step.

    The prologue holds what no batch changes, such as a constant or a transposed frozen kernel.
    """
    changing: set[Tensor] = {x for task in tasks for x, _ in task.writes if isinstance(x, Variable)}
    prologue, step = [], []
    for task in tasks:
        settled = task.writes and not task.reads_batch
        operands = [x for x, _ in task.inputs + task.writes]
        if settled and not any(x.has_rows or x in changing for x in operands):
            prologue.append(task)
        else:
            step.append(task)
            changing.update(x for x, _ in task.writes)
    return _arrange(prologue), _arrange(step)


def _dependencies(tasks: Sequence[Task]) -> _Edges:
    edges: _Edges = {}
    writers: dict[Tensor, tuple[Task, Access]] = {}
    readers: dict[Tensor, list[tuple[Task, Access]]] = defaultdict(list)
    for task in tasks:
        pairs = [
            (writers[access.tensor], access) for access in task.inputs if access.tensor in writers
        ]
        # A variable is written only once everything has read its old value.
        pairs += [(reader, access) for access in task.writes for reader in readers[access.tensor]]
        edges[task] = [
            (
                other,
                other.extent == task.extent
                and other.cuts_cleanly(theirs)
                and task.cuts_cleanly(ours),
            )
            for (other, theirs), ours in pairs
        ]
        for access in task.inputs:
            readers[access.tensor].append((task, access))
        writers.update((access.tensor, (task, access)) for access in task.writes)
    return edges


def _arrange(tasks: Sequence[Task]) -> Phases:
    edges = _dependencies(tasks)
    levels = earliest_levels(edges, {})

    # Hoist weight packing above the batch loop, which would otherwise stop for it halfway.
    prepared: set[Task] = set()
    start = 0
    for task in tasks:
        sources = [source for source, _ in edges[task]]
        if task.extent is None:
            start = max(start, *(levels[source] + 1 for source in sources if source in prepared), 0)
        elif not task.row_cost and prepared.issuperset(sources):
            prepared.add(task)
    floors = {task: start for task in tasks if task.extent is None}
    levels = earliest_levels(edges, floors)

    # A bad value must be found before any variable changes.
    updates = [task for task in tasks if any(isinstance(x, Variable) for x, _ in task.writes)]
    checks = [task for task in tasks if task.can_fail]
    safe = max((levels[task] + 1 for task in checks), default=0)
    levels = earliest_levels(edges, floors | dict.fromkeys(updates, safe))
    delay_to_join(edges, levels, dict.fromkeys(checks if updates else [], safe - 1))

    phases: dict[int, list[list[Task]]] = defaultdict(list)
    for loop in join(edges, levels):
        if loop[0].extent is not None:
            phases[levels[loop[0]]].append(loop)
            _fetch_early(loop)
    row_loops = defaultdict(list)
    for task in tasks:
        if task.extent is None:
            row_loops[levels[task]].append(task)
    for level, loop in row_loops.items():
        phases[level].insert(0, loop)
    return [phases[level] for level in sorted(phases)]


def _fetch_early(loop: list[Task]) -> None:
    """Have the product that makes a weight's gradient fetch the weight for the update after it."""
    for task, following in itertools.pairwise(loop):
        if not task.can_prefetch:
            continue
        (gradient,) = task.writes
        for access in following.writes:
            weight = access.tensor
            alike = (weight.dtype, access.stride) == (gradient.tensor.dtype, gradient.stride)
            if isinstance(weight, Variable) and weight.trainable and alike:
                task.extras, task.parameters["upcoming"] = [access], True
