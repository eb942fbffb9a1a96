"""Gives each tensor a buffer, reusing those whose values are no longer needed."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pynet.compiler.cpu.schedule import Phases
from pynet.compiler.cpu.tasks import Access, Partial, Task, item_bytes
from pynet.compiler.plan import TYPE_NUMBERS, Buffer, Instruction, Loop, Place
from pynet.graph import dtypes
from pynet.graph.leaves import Constant, Variable, allocate
from pynet.graph.tensor import Tensor, known_size

# What a slice of a loop may keep alive: well inside a level-2 cache, beside the weights.
_SLICE_BYTES = 256 << 10
_MAX_CHUNK = 240  # a multiple of every tile's height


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


class _Planner:
    def __init__(self, phases: Phases, prologue_length: int) -> None:
        self.buffers: list[Buffer] = []
        self.homes: dict[Tensor, int] = {}
        self.uses: dict[Tensor, list[_Use]] = defaultdict(list)
        self.loops = [loop for phase in phases for loop in phase]
        self.chunks = [1] * len(self.loops)
        numbers = iter(range(len(self.loops)))
        written: set[Tensor] = set()
        for phase_number, phase in enumerate(phases):
            for loop, number in zip(phase, numbers, strict=False):
                for position, task in enumerate(loop):
                    written.update(x for x, _ in task.writes)
                    for access in task.reads + task.writes:
                        self.uses[access.tensor].append(
                            _Use(phase_number, number, position, task, access)
                        )

        within_loop: dict[int, list[_Life]] = defaultdict(list)
        across_loops: dict[Place, list[_Life]] = defaultdict(list)
        constants: dict[object, int] = {}
        for x, uses in self.uses.items():
            first, last = uses[0], uses[-1]
            if isinstance(x, Variable):
                self.homes[x] = self._add(Buffer(Place.STORAGE, _bytes(x), x.storage, x in written))
            elif isinstance(x.op, Constant):
                if (key := x.op.key()) not in constants:
                    storage, array = allocate(x.op.value.shape, x.dtype)
                    array[...] = x.op.value
                    constants[key] = self._add(Buffer(Place.STORAGE, _bytes(x), storage))
                self.homes[x] = constants[key]
            elif first.loop == last.loop:
                size = (
                    _bytes(x) if first.task.extent == 1 else first.access.step * item_bytes(x.dtype)
                )
                within_loop[first.loop].append(_Life(x, first.position, last.position, size))
            else:
                kept = first.phase < prologue_length <= last.phase
                death = len(phases) if kept else last.phase
                across_loops[self._place(x)].append(_Life(x, first.phase, death, _bytes(x)))
        for place, lives in across_loops.items():
            self._add_slots(place, lives)
        self.local_buffers: list[int] = []
        for number, loop in enumerate(self.loops):
            if loop[0].extent != 1:
                self._add_locals(number, within_loop[number])
            else:
                for place in (Place.FIXED, Place.ROWS):
                    self._add_slots(
                        place,
                        [life for life in within_loop[number] if self._place(life.tensor) == place],
                    )

    @staticmethod
    def _place(x: Tensor) -> Place:
        return (
            Place.ROWS
            if x.has_rows
            else Place.PARTIAL
            if isinstance(x.op, Partial)
            else Place.FIXED
        )

    def _add(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def _add_slots(self, place: Place, lives: list[_Life]) -> None:
        slots, sizes = _share_slots(lives)
        numbers = [self._add(Buffer(place, size)) for size in sizes]
        self.homes.update((x, numbers[slot]) for x, slot in slots.items())

    def _add_locals(self, loop: int, lives: list[_Life]) -> None:
        """Choose the loop's chunk. A thread runs one loop at a time, so all share local buffers."""
        slots, sizes = _share_slots(lives)
        chunk = self.chunks[loop] = min(max(_SLICE_BYTES // max(sum(sizes), 1), 1), _MAX_CHUNK)
        by_size = sorted(range(len(sizes)), key=lambda slot: -sizes[slot])
        while len(self.local_buffers) < len(sizes):
            self.local_buffers.append(self._add(Buffer(Place.LOCAL, 0)))
        numbers = dict(zip(by_size, self.local_buffers, strict=False))
        for slot, number in numbers.items():
            self.buffers[number] = Buffer(
                Place.LOCAL, max(self.buffers[number].bytes, sizes[slot] * chunk)
            )
        self.homes.update((x, numbers[slot]) for x, slot in slots.items())

    def _operand(self, access: Access, task: Task) -> tuple[int, int, int]:
        x, number = access.tensor, self.homes[access.tensor]
        place = self.buffers[number].place
        step = 0 if place == Place.LOCAL else access.step * item_bytes(x.dtype)
        return number, step, _bytes(x) if place == Place.PARTIAL and task.extent is None else 0

    def loop(self, tasks: Sequence[Task], chunk: int) -> Loop:
        """Return the record of a loop."""
        instructions = [
            Instruction(
                task.kernel,
                TYPE_NUMBERS[dtypes.STORED_AS[task.dtype]],
                task.parameters,
                [self._operand(access, task) for access in task.reads + task.writes],
            )
            for task in tasks
        ]
        return Loop(
            tasks[0].extent,
            chunk,
            partitioned=any(isinstance(x.op, Partial) for task in tasks for x, _ in task.writes),
            fixed_cost=sum(task.fixed_cost for task in tasks),
            row_cost=sum(task.row_cost for task in tasks),
            instructions=instructions,
        )


def plan_memory(prologue: Phases, step: Phases) -> tuple[list[Buffer], list[list[Loop]]]:
    """Return the buffers, and the phases of the prologue and the step with their operands placed."""
    planner = _Planner(prologue + step, len(prologue))
    chunks = iter(planner.chunks)
    return planner.buffers, [
        [planner.loop(tasks, next(chunks)) for tasks in phase] for phase in prologue + step
    ]
