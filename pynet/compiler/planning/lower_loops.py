"""Lowers a loop: its step as a small program of its own, which each slice of rows repeats."""

from collections.abc import Mapping, Sequence
from typing import Any

from pynet.compiler.boundary import Assign, Effect
from pynet.compiler.planning.rules import Context, lowers, rows_or_whole
from pynet.compiler.planning.tasks import Access, Repeat, Task, count, owner, sliced
from pynet.compiler.planning.views import View, contiguous
from pynet.compiler.simplify import reshaped, simplify
from pynet.ir.loops import Scan, time_axis
from pynet.ir.rewriting import like, substitute
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Constant, Stored, Tensor
from pynet.ops.slicing import WHOLE, Slice

_LEAST_ELEMENTS = 1024  # in a step's widest tensor, for a slice to dwarf the cost of each call


class Store(Effect):
    """Writes its input to the present step of a sequence."""

    sequence: Tensor

    def key(self) -> Any:
        return Store, id(self.sequence)


def _copy(source: Tensor, target: Tensor) -> Task:
    """Return the task that copies a tensor to another, or to the first step of a sequence."""
    strides = list(contiguous(target).strides)
    if target.ndim > source.ndim:
        del strides[time_axis(target)]
    parameters = {
        "matrix_rows": count(source.shape[:1]),
        "matrix_row_size": known_size(target.shape[1:]),
        "gaps": False,
        "input_sizes": [known_size(source.shape[1:])],
        "views": View(0, tuple(strides)).table(source.shape),
    }
    return Task("place", source.dtype, rows_or_whole(source), [source], [target], parameters)


@lowers(Store)
def _store(op: Store, node: Tensor, context: Context) -> list[Task]:
    return [_copy(node.inputs[0], op.sequence)]


def _leaf(x: Tensor) -> Any:
    return like(x, Stored())


def _first_step(sequence: Tensor, item: Tensor) -> Tensor:
    axis = time_axis(sequence)
    cuts = tuple((0, 1, None) if i == axis else WHOLE for i in range(sequence.ndim))
    return reshaped(Slice(cuts)(sequence), item.shape)


@lowers(Scan)
def _scan(op: Scan, node: Tensor, context: Context) -> list[Task]:
    starts, sequences, invariants = op.split(node.inputs)
    results = [context.result(node, i + 1) for i in range(len(op.roots))]
    finals, stacks = results[: len(starts)], results[len(starts) :]
    states = list(map(_leaf, starts))
    windows = {_leaf(x): x for x in sequences}
    """Each stands for a sequence from the present step on."""
    stores = {_leaf(x): x for x in stacks if x is not None}
    fixed = [x if isinstance(x.op, Constant) else _leaf(x) for x in invariants]
    body: list[Task] = []
    if op.length:
        values = [*states, *map(_first_step, windows, op.items), *fixed]
        roots = substitute(op.roots, dict(zip(op.parameters, values, strict=True)))
        outputs = [y for y, x in zip(roots[len(starts) :], stacks, strict=True) if x is not None]
        effects = [like(y, Store(x), y) for x, y in zip(stores, outputs, strict=True)]
        effects += [like(y, Assign(x), y) for x, y in zip(states, roots, strict=False)]
        target = context.target._replace(packs=context.target.slices, repeats=True)
        body = context.lower_graph(simplify(effects), target)
    hoisted, body = _split_off_invariants(body, {*states, *windows, *stores})
    outer = windows | stores | dict(zip(fixed, invariants, strict=True))
    for task in [*hoisted, *body]:
        _connect(task, outer, {*windows, *stores})

    packed = [x for task in hoisted for x, _ in task.writes]
    written = [x for x in results if x is not None]
    repeat = Repeat("repeat", node.dtype, rows_or_whole(node), [*node.inputs, *packed], written, {})
    repeat.before = list(map(_copy, starts, states))
    repeat.after = [_copy(x, y) for x, y in zip(states, finals, strict=True) if y is not None]
    repeat.body, repeat.length, repeat.reverse = body, op.length or 0, op.reverse
    repeat.states = [sliced(x, repeat.extent) for x in states]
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


def _connect(
    task: Task, outer: Mapping[Tensor, Tensor], sequences: set[Tensor] | None = None
) -> None:
    """Point a task at the tensors that its leaves stand for. In `sequences` it moves with time."""
    if isinstance(task, Repeat):
        for inner in [*task.before, *task.body, *task.after]:
            _connect(inner, outer)
    if sequences is not None:
        operands = [x for x, _ in task.reads + task.writes + task.extras]
        task.time_strides = [
            known_size(x.shape[time_axis(x) + 1 :]) if x in sequences else 0 for x in operands
        ]
    for accesses in task.reads, task.writes:
        accesses[:] = [Access(owner(outer.get(x, x)), stride) for x, stride in accesses]


def _summarize(repeat: Repeat) -> None:
    """Give a repeat the costs and needs of its tasks."""
    body = repeat.body
    repeat.can_fail = any(task.can_fail for task in body)
    repeat.fixed_cost = 1 + repeat.length * sum(task.fixed_cost for task in body)
    repeat.row_cost = repeat.length * sum(task.row_cost for task in body)
    widths = [stride for task in body if task.kernel != "place" for _, stride in task.writes]
    least = -(-_LEAST_ELEMENTS // max([*widths, 1]))
    repeat.least_chunk = max([least, *(task.least_chunk for task in body)])
