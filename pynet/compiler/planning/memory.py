"""Gives each tensor a buffer, reusing those whose values are no longer needed."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pynet.compiler.boundary import Argument
from pynet.compiler.plan import (
    TYPE_NUMBERS,
    Buffer,
    Instruction,
    Loop,
    Place,
    Plan,
    Port,
    ZeroCopyOperand,
)
from pynet.compiler.planning.schedule import Phases
from pynet.compiler.planning.tasks import Access, Partial, Task, item_bytes
from pynet.ir import dtypes
from pynet.ir.leaves import Variable, filled
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Constant, Tensor

# What a slice of a loop may keep alive: well inside a level-2 cache, beside the weights.
_SLICE_BYTES = 256 << 10
_TILE_MULTIPLE = 24  # of every tile's height
_MAX_CHUNK, _MAX_CHUNK_BYTES = 240, 32 << 10  # more units than this only while they stay this small
_MAX_SLICE_BYTES = 32 << 20  # past this, a slice's own work dwarfs reading the weights


class _Use(NamedTuple):
    phase: int
    loop: int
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


def _share_slots(lives: Iterable[_Life]) -> tuple[dict[Tensor, int], list[int]]:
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


def _place(x: Tensor) -> Place:
    return Place.ROWS if x.has_rows else Place.PARTIAL if isinstance(x.op, Partial) else Place.FIXED


def _uses(phases: Phases) -> dict[Tensor, list[_Use]]:
    """Return where each tensor is written and read, in the order of execution."""
    uses = defaultdict(list)
    loops = ((number, loop) for number, phase in enumerate(phases) for loop in phase)
    for loop_number, (phase_number, loop) in enumerate(loops):
        for position, task in enumerate(loop):
            for access in task.inputs + task.writes:
                uses[access.tensor].append(_Use(phase_number, loop_number, position, task, access))
    return uses


def _chunk(tasks: Sequence[Task], unit_bytes: int) -> int:
    """Return the units in a slice of a loop, each of which keeps that many bytes alive."""
    unit_bytes = max(unit_bytes, 4)
    chunk = min(_SLICE_BYTES // unit_bytes, max(_MAX_CHUNK, _MAX_CHUNK_BYTES // unit_bytes))
    chunk -= chunk % _TILE_MULTIPLE if chunk > _TILE_MULTIPLE else 0
    amortizing = min(max(task.least_chunk for task in tasks), _MAX_SLICE_BYTES // unit_bytes)
    return max(chunk, amortizing, 1)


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
                size = _bytes(x) if first.task.extent == 1 else unit
                within_loop[first.loop].append(_Life(x, first.position, last.position, size))
                ports = [use.task.port for use in uses if use.task.port]
                if ports and first.task.extent != 1:
                    self._ports[x] = ports[0]
            elif first.phase < prologue_length <= last.phase:
                self._homes[x] = self._add(Buffer(Place.PERSISTENT, _bytes(x)))
            else:
                across_loops.append(_Life(x, first.phase, last.phase, _bytes(x)))
        self._add_shared(across_loops)
        self.chunks = []
        for number, loop in enumerate(loop for phase in phases for loop in phase):
            if loop[0].extent == 1:
                self._add_shared(within_loop[number])
                self.chunks.append(1)
            else:
                self.chunks.append(self._add_local(loop, within_loop[number]))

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

    def _add_local(self, loop: Sequence[Task], lives: list[_Life]) -> int:
        """Place the values that live within one slice of a loop, and return the loop's chunk."""
        slots, sizes = _share_slots(lives)
        chunk = _chunk(loop, sum(sizes))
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
        return chunk

    def _operand(self, access: Access, task: Task) -> tuple[int, int, int]:
        x, number = access.tensor, self._homes[access.tensor]
        place = self.buffers[number].place
        stride = 0 if place == Place.LOCAL else access.stride * item_bytes(x.dtype)
        return number, stride, _bytes(x) if place == Place.PARTIAL and task.extent is None else 0

    def _instruction(self, task: Task) -> Instruction:
        accesses = task.reads + task.writes + task.extras
        zero_copy = tuple(
            ZeroCopyOperand(
                number, *self._ports[x], _type_number(x.dtype), stride * item_bytes(x.dtype)
            )
            for number, (x, stride) in enumerate(accesses)
            if x in self._ports
        )
        operands = [self._operand(access, task) for access in accesses]
        kind = _type_number(task.dtype)
        return Instruction(task.kernel, kind, task.parameters, operands, task.scope, zero_copy)

    def loop(self, tasks: Sequence[Task], chunk: int) -> Loop:
        """Return the record of a loop."""
        return Loop(
            tasks[0].extent,
            chunk,
            parts=max(task.parts for task in tasks),
            fixed_cost=sum(task.fixed_cost for task in tasks),
            row_cost=sum(task.row_cost for task in tasks),
            updates=any(isinstance(x, Variable) for task in tasks for x, _ in task.writes),
            instructions=list(map(self._instruction, tasks)),
        )


def plan_memory(
    prologue: Phases, step: Phases, feeds: list[Port], outputs: list[Port], sliced: bool
) -> Plan:
    """Return the plan with all operands placed. Unless `sliced`, each loop is run in one piece."""
    planner = _Planner(prologue + step, len(prologue), sliced)
    chunks = iter(planner.chunks)
    phases = [[planner.loop(tasks, next(chunks)) for tasks in phase] for phase in prologue + step]
    return Plan(planner.buffers, feeds, outputs, phases[: len(prologue)], phases[len(prologue) :])
