"""Gives each tensor a buffer, reusing those whose values are no longer needed."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pynet.compiler.boundary import Argument
from pynet.compiler.plan import (
    TYPE_NUMBERS,
    Buffer,
    Instruction,
    Loop,
    Operand,
    Place,
    Plan,
    Port,
    Span,
    ZeroCopyOperand,
)
from pynet.compiler.planning.schedule import Phases
from pynet.compiler.planning.tasks import Access, Partial, Repeat, Task, item_bytes
from pynet.ir import dtypes
from pynet.ir.leaves import Variable, filled
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Constant, Tensor

# What a slice of a loop may keep alive: well inside a level-2 cache, beside the weights.
_SLICE_BYTES = 256 << 10
_TILE_MULTIPLE = 24  # of every tile's height
_MAX_CHUNK, _MAX_CHUNK_BYTES = 240, 32 << 10  # more units than this only while they stay this small
_MAX_SLICE_BYTES = 32 << 20  # past this, a slice's own work dwarfs reading the weights
_MAX_SEQUENCE_BYTES = 256 << 20  # but a repeat reads them again in each step

_Slots = tuple[dict[Tensor, int], list[int]]


class _Use(NamedTuple):
    phase: int
    loop: int
    extent: int | None
    position: int
    task: Task
    access: Access


class _Life(NamedTuple):
    """When a tensor is first and last needed, by any clock, and its size."""

    tensor: Tensor
    birth: int
    death: int
    bytes: int


def _bytes(x: Tensor) -> int:
    return known_size(x.shape) * item_bytes(x.dtype)


def _type_number(dtype: str) -> int:
    return TYPE_NUMBERS[dtypes.STORED_AS[dtype]]


def _share_slots(lives: Iterable[_Life]) -> _Slots:
    """Return a slot for each tensor, and the slots' sizes. Lives that overlap never share one."""
    slots: dict[Tensor, int] = {}
    sizes: list[int] = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for life in sorted(lives, key=lambda life: life.birth):
        while busy and busy[0][0] < life.birth:
            free.append(heapq.heappop(busy)[1])
        recent = free[:-17:-1]  # still in cache, and few enough to search
        slot = min(recent, key=lambda slot: abs(sizes[slot] - life.bytes), default=len(sizes))
        if recent:
            free.remove(slot)
        else:
            sizes.append(0)
        sizes[slot] = max(sizes[slot], life.bytes)
        slots[life.tensor] = slot
        heapq.heappush(busy, (life.death, slot))
    return slots, sizes


def _is_uncut(x: Tensor, extent: int | None) -> bool:
    """Say whether each slice of a loop needs all of a tensor, as of a repeat's counter."""
    return extent is None and not x.has_rows


def _place(x: Tensor) -> Place:
    return Place.ROWS if x.has_rows else Place.PARTIAL if isinstance(x.op, Partial) else Place.FIXED


def _uses(phases: Phases) -> dict[Tensor, list[_Use]]:
    """Return where each tensor is written and read, in the order of execution."""
    uses = defaultdict(list)
    loops = ((number, loop) for number, phase in enumerate(phases) for loop in phase)
    for loop_number, (phase_number, loop) in enumerate(loops):
        for position, task in enumerate(_bracketed(loop)):
            states = task.states if isinstance(task, Repeat) else ()
            place = phase_number, loop_number, loop[0].extent, position
            for access in [*task.inputs, *task.writes, *states]:
                uses[access.tensor].append(_Use(*place, task, access))
    return uses


def _bracketed(tasks: Sequence[Task]) -> Iterator[Task]:
    """Yield the tasks, and each repeat on both sides of its own, so that its operands span them."""
    for task in tasks:
        yield task
        if isinstance(task, Repeat):
            yield from _bracketed([*task.before, *task.body, *task.after])
            yield task


def _chunk(tasks: Sequence[Task], unit_bytes: int) -> int:
    """Return the units in a slice of a loop, each of which keeps that many bytes alive."""
    unit_bytes = max(unit_bytes, 4)
    chunk = min(_SLICE_BYTES // unit_bytes, max(_MAX_CHUNK, _MAX_CHUNK_BYTES // unit_bytes))
    chunk -= chunk % _TILE_MULTIPLE if chunk > _TILE_MULTIPLE else 0
    amortizing = min(max(task.least_chunk for task in tasks), _MAX_SLICE_BYTES // unit_bytes)
    steps = max(task.least_chunk if isinstance(task, Repeat) else 1 for task in tasks)
    return max(chunk, amortizing, min(steps, _MAX_SEQUENCE_BYTES // unit_bytes), 1)


class _Planner:
    """Finds a buffer for each tensor, and a chunk for each loop."""

    def __init__(self, phases: Phases, prologue_length: int, sliced: bool) -> None:
        self.buffers: list[Buffer] = []
        self._homes: dict[Tensor, int] = {}
        self._constants: dict[object, int] = {}
        self._locals: list[int] = []  # a thread runs one loop at a time, so all loops share these
        self._ports: dict[Tensor, tuple[bool, int]] = {}

        within_loop: dict[int, list[_Life]] = defaultdict(list)
        across_loops = []
        for x, uses in _uses(phases).items():
            first, last = uses[0], uses[-1]
            if isinstance(x, Variable):
                written = any(x is y for y, _ in last.task.writes)
                self._homes[x] = self._add(Buffer(Place.STORAGE, _bytes(x), x.storage, written))
            elif isinstance(x.op, Constant):
                self._add_constant(x, x.op)
            elif sliced and first.loop == last.loop:
                unit = first.access.stride * item_bytes(x.dtype)
                size = _bytes(x) if first.extent == 1 or _is_uncut(x, first.extent) else unit
                within_loop[first.loop].append(_Life(x, first.position, last.position, size))
                ports = [use.task.port for use in uses if use.task.port]
                if ports and first.extent != 1:
                    self._ports[x] = ports[0]
            elif first.phase < prologue_length <= last.phase:
                self._homes[x] = self._add(Buffer(Place.PERSISTENT, _bytes(x)))
            else:
                across_loops.append(_Life(x, first.phase, last.phase, _bytes(x)))
        self._add_shared(across_loops)
        loops = [loop for phase in phases for loop in phase]
        slots = {
            number: self._local_slots(loop, within_loop[number])
            for number, loop in enumerate(loops)
            if loop[0].extent != 1
        }
        chunks = {number: _chunk(loops[number], sum(slots[number][1])) for number in slots}
        # A time-major sequence that outlives its loop is read in the slices that it was made in.
        self._aligns = any(life.tensor.has_rows for life in across_loops)
        if aligned := [number for number in slots if self._time_major_parts(loops[number])]:
            chunks |= dict.fromkeys(aligned, max(chunks[number] for number in aligned))
        self.chunks = [chunks.get(number, 1) for number in range(len(loops))]
        for number, loop in enumerate(loops):
            if number in slots:
                self._add_local(loop, *slots[number], chunks[number])
            else:
                self._add_shared(within_loop[number])

    def _time_major_parts(self, loop: Sequence[Task]) -> int:
        is_aligned = self._aligns and loop[0].extent is None
        return max(task.time_major_parts for task in loop) if is_aligned else 0

    def _add(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def _add_constant(self, x: Tensor, op: Constant) -> None:
        if (key := op.key()) not in self._constants:
            if isinstance(op, Argument):
                buffer = Buffer(Place.STORAGE, _bytes(x), argument=op.number)
            else:
                buffer = Buffer(Place.STORAGE, _bytes(x), filled(op.value, x.dtype, _bytes(x)))
            self._constants[key] = self._add(buffer)
        self._homes[x] = self._constants[key]

    def _add_shared(self, lives: list[_Life]) -> None:
        for place in dict.fromkeys(_place(life.tensor) for life in lives):
            slots, sizes = _share_slots(life for life in lives if _place(life.tensor) == place)
            numbers = [self._add(Buffer(place, size)) for size in sizes]
            self._homes.update((x, numbers[slot]) for x, slot in slots.items())

    def _local_slots(self, loop: Sequence[Task], lives: list[_Life]) -> _Slots:
        """Find slots for the values that live within one slice of a loop."""
        for x, *_, size in lives:
            if _is_uncut(x, loop[0].extent):
                self._homes[x] = self._add(Buffer(Place.LOCAL, size))
        return _share_slots(life for life in lives if life.tensor not in self._homes)

    def _add_local(
        self, loop: Sequence[Task], slots: dict[Tensor, int], sizes: list[int], chunk: int
    ) -> None:
        while len(self._locals) < len(sizes):
            self._locals.append(self._add(Buffer(Place.LOCAL, 0)))
        by_size = sorted(range(len(sizes)), key=lambda slot: -sizes[slot])
        numbers = dict(zip(by_size, self._locals, strict=False))
        for slot, number in numbers.items():
            old, unit = self.buffers[number], sizes[slot]
            if loop[0].extent is None:
                row, whole = max(old.row_bytes, unit), max(old.slice_bytes, unit * chunk)
                self.buffers[number] = old._replace(row_bytes=row, slice_bytes=whole)
            else:
                self.buffers[number] = old._replace(bytes=max(old.bytes, unit * chunk))
        self._homes.update((x, numbers[slot]) for x, slot in slots.items())

    def _operand(self, access: Access, time_stride: int, task: Task) -> Operand:
        x, number = access.tensor, self._homes[access.tensor]
        place, size = self.buffers[number].place, item_bytes(x.dtype)
        stride = 0 if place == Place.LOCAL else access.stride * size
        part_stride = _bytes(x) if place == Place.PARTIAL and task.extent is None else 0
        per_step = (0, time_stride * size) if x.has_rows else (time_stride * size, 0)
        return Operand(number, stride, part_stride, *per_step)

    def _append(self, tasks: Sequence[Task], calls: int, loop: Loop) -> None:
        """Add the instructions of tasks that a repeat calls that often, if they are in one."""
        for task in tasks:
            if not isinstance(task, Repeat):
                loop.instructions.append(self._instruction(task, calls))
                continue
            self._append(task.before, calls or 1, loop)
            place, begin = len(loop.repeats), len(loop.instructions)
            self._append(task.body, (calls or 1) * task.length, loop)
            if task.body:
                span = Span(begin, len(loop.instructions), task.length, task.reverse)
                loop.repeats.insert(place, span)
            self._append(task.after, calls or 1, loop)

    def _instruction(self, task: Task, calls: int) -> Instruction:
        accesses = task.reads + task.writes + task.extras
        zero_copy = tuple(
            ZeroCopyOperand(
                number, *self._ports[x], _type_number(x.dtype), stride * item_bytes(x.dtype)
            )
            for number, (x, stride) in enumerate(accesses)
            if x in self._ports
        )
        pairs = zip(accesses, task.time_strides or [0] * len(accesses), strict=True)
        operands = [self._operand(*pair, task) for pair in pairs]
        call = task.kernel, _type_number(task.dtype), task.parameters, operands
        return Instruction(*call, task.scope, zero_copy, calls, (task.extent or 0) if calls else 0)

    def loop(self, tasks: Sequence[Task], chunk: int) -> Loop:
        """Return the record of a loop."""
        loop = Loop(
            tasks[0].extent,
            chunk,
            parts=max(self._time_major_parts(tasks), *(task.parts for task in tasks)),
            fixed_cost=sum(task.fixed_cost for task in tasks),
            row_cost=sum(task.row_cost for task in tasks),
            updates=any(isinstance(x, Variable) for task in tasks for x, _ in task.writes),
            instructions=[],
            repeats=[],
        )
        self._append(tasks, 0, loop)
        return loop


def plan_memory(
    prologue: Phases, step: Phases, feeds: list[Port], outputs: list[Port], sliced: bool
) -> Plan:
    """Return the plan with all operands placed. Unless `sliced`, each loop is run in one piece."""
    planner = _Planner(prologue + step, len(prologue), sliced)
    chunks = iter(planner.chunks)
    phases = [[planner.loop(tasks, next(chunks)) for tasks in phase] for phase in prologue + step]
    return Plan(planner.buffers, feeds, outputs, phases[: len(prologue)], phases[len(prologue) :])
