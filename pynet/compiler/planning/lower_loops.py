"""Lowers a loop: its step as a small program of its own, which each slice of rows repeats."""

from collections.abc import Mapping, Sequence
from typing import Any

from pynet.compiler.boundary import Assign, Effect
from pynet.compiler.planning.rules import Context, lowers, rows_or_whole
from pynet.compiler.planning.tasks import Access, Repeat, Task, count, owner, sliced
from pynet.compiler.planning.time_major import Order, SwapSteps
from pynet.compiler.simplify import simplify
from pynet.ir.loops import Scan
from pynet.ir.rewriting import like, substitute
from pynet.ir.shapes import Rows, known_size
from pynet.ir.tensor import Constant, Primitive, Stored, Tensor

_LEAST_ELEMENTS = 1024  # in a step's widest tensor, for a slice to dwarf the cost of each call
_MOST_ROWS = 48  # more don't make a step's products faster, and its tensors leave the cache


class Load(Primitive):
    """A copy of the present step of a sequence."""


class Store(Effect):
    """Writes its input to the present step of a sequence."""

    step: Tensor

    def key(self) -> Any:
        return Store, id(self.step)


def _swapping(source: Tensor, target: Tensor, order: Order, back: bool = False) -> Task:
    width = known_size(source.shape) // max(known_size(order), 1)
    parameters = {"rows": count(order[:1]), "steps": order.steps, "width": width, "back": back}
    return Task("swap_steps", source.dtype, rows_or_whole(source), [source], [target], parameters)


def _copy(source: Tensor, target: Tensor) -> Task:
    return _swapping(source, target, Order(Rows(1) if source.has_rows else 1, 1))


@lowers(SwapSteps)
def _swap_steps(op: SwapSteps, node: Tensor, context: Context) -> list[Task]:
    task = _swapping(node.inputs[0], node, op.order, op.back)
    task.time_major_parts = context.partition.parts
    return [task]


@lowers(Load)
def _load(op: Load, node: Tensor, context: Context) -> list[Task]:
    return [_copy(node.inputs[0], node)]


@lowers(Store)
def _store(op: Store, node: Tensor, context: Context) -> list[Task]:
    return [_copy(node.inputs[0], op.step)]


def _leaf(x: Tensor) -> Any:
    return like(x, Stored())


@lowers(Scan)
def _scan(op: Scan, node: Tensor, context: Context) -> list[Task]:
    starts, sequences, invariants = op.split(node.inputs)
    results = [context.result(node, i + 1) for i in range(len(op.roots))]
    finals, stacks = results[: len(starts)], results[len(starts) :]
    states, items = list(map(_leaf, starts)), list(map(_leaf, op.items))
    steps = {_leaf(y): x for x, y in zip(stacks, op.outputs, strict=True) if x is not None}
    fixed = [x if isinstance(x.op, Constant) else _leaf(x) for x in invariants]
    body: list[Task] = []
    if op.length:
        values = [*states, *(like(x, Load(), x) for x in items), *fixed]
        roots = substitute(op.roots, dict(zip(op.parameters, values, strict=True)))
        outputs = [y for y, x in zip(roots[len(starts) :], stacks, strict=True) if x is not None]
        effects = [like(y, Store(x), y) for x, y in zip(steps, outputs, strict=True)]
        effects += [like(y, Assign(x), y) for x, y in zip(states, roots, strict=False)]
        target = context.target._replace(packs=context.target.slices, repeats=True)
        body = context.lower_graph(simplify(effects), target)
    steps |= zip(items, sequences, strict=True)
    hoisted, body = _split_off_invariants(body, {*states, *steps})
    body = _without_copies(body, set(steps), set(states))
    outer = dict(zip(fixed, invariants, strict=True))
    for task in [*hoisted, *body]:
        _connect(task, outer)
        _move_with_time(task, steps)

    packed = [x for task in hoisted for x, _ in task.writes]
    written = [x for x in results if x is not None]
    repeat = Repeat("repeat", node.dtype, rows_or_whole(node), [*node.inputs, *packed], written, {})
    repeat.before = list(map(_copy, starts, states))
    repeat.after = [_copy(x, y) for x, y in zip(states, finals, strict=True) if y is not None]
    repeat.body, repeat.length, repeat.reverse = body, op.length or 0, op.reverse
    repeat.states = [sliced(x, repeat.extent) for x in states]
    repeat.time_major_parts = context.partition.parts
    for task in [*repeat.before, *repeat.after]:
        task.scope = node.scope
    _summarize(repeat)
    return [*hoisted, repeat]


def _split_off_invariants(
    tasks: Sequence[Task], changing: set[Tensor]
) -> tuple[list[Task], list[Task]]:
    """Return the tasks that would do the same in each step, such as packing, and the others."""
    hoisted, body = [], []
    for task in tasks:
        if changing.isdisjoint(x for x, _ in task.inputs + task.writes):
            hoisted.append(task)
        else:
            body.append(task)
            changing.update(x for x, _ in task.writes)
    return hoisted, body


def _without_copies(body: Sequence[Task], steps: set[Tensor], states: set[Tensor]) -> list[Task]:
    """Let kernels read and write a sequence's steps in place, unless an inner loop uses them."""
    written = {x for task in body for x, _ in task.writes} - states - steps
    inner = {x for task in body if isinstance(task, Repeat) for x, _ in task.inputs + task.writes}
    movable, homes, kept = written - inner, {}, []
    for task in body:
        if task.kernel == "swap_steps" and task.parameters["steps"] == 1:
            (source, _), (target, _) = task.reads + task.writes
            own, step = (target, source) if source in steps else (source, target)
            if own in movable and own not in homes:
                homes[own] = step
                continue
        kept.append(task)
    for task in kept:
        _connect(task, homes)
    return kept


def _connect(task: Task, tensors: Mapping[Tensor, Tensor]) -> None:
    """Point a task, and those in it, at other tensors of the same sizes."""
    for inner in [*task.before, *task.body, *task.after] if isinstance(task, Repeat) else ():
        _connect(inner, tensors)
    for accesses in task.reads, task.writes:
        accesses[:] = [Access(owner(tensors.get(x, x)), stride) for x, stride in accesses]


def _move_with_time(task: Task, sequences: Mapping[Tensor, Tensor]) -> None:
    """Point a task at the sequences whose steps are its operands."""
    operands = [x for x, _ in task.reads + task.writes + task.extras]
    task.time_strides = [known_size(x.shape) if x in sequences else 0 for x in operands]
    for accesses in task.reads, task.writes:
        accesses[:] = [
            sliced(sequences[a.tensor], None) if a.tensor in sequences else a for a in accesses
        ]


def _summarize(repeat: Repeat) -> None:
    """Give a repeat the costs and needs of its tasks."""
    body = repeat.body
    repeat.can_fail = any(task.can_fail for task in body)
    repeat.fixed_cost = 1 + repeat.length * sum(task.fixed_cost for task in body)
    repeat.row_cost = repeat.length * sum(task.row_cost for task in body)
    widths = [stride // repeat.length for _, stride in repeat.reads if repeat.length]
    least = -(-_LEAST_ELEMENTS // max([*widths, *(x.stride for x in repeat.states), 1]))
    repeat.least_chunk = max(least, _MOST_ROWS if any(x.least_chunk > 1 for x in body) else 1)
