"""The records that describe a program to the native runtime. See csrc/runtime/program.h."""

from enum import IntEnum
from typing import Any, NamedTuple

from pynet._core import Storage
from pynet.ir.tensor import Scope

TYPE_NUMBERS = {"float32": 0, "float64": 1, "int64": 2}


class Unit(IntEnum):
    """What a size is a multiple of."""

    ONE = 0
    SLICE = 1
    ROWS = 2
    PARTS = 3


class Place(IntEnum):
    """Where a buffer lies, and what it has one copy for."""

    STORAGE = 0
    FIXED = 1
    ROWS = 2
    PARTIAL = 3
    LOCAL = 4
    PERSISTENT = 5


class Buffer(NamedTuple):
    """A block of memory."""

    place: Place
    bytes: int
    storage: Storage | None = None
    written: bool = False
    row_bytes: int = 0
    slice_bytes: int = 0
    """Loops over rows need `row_bytes` of a local buffer for each row, up to this much."""
    argument: int | None = None
    """Which of the graph's variables and constants is to be its storage."""


class ZeroCopyOperand(NamedTuple):
    """An operand that is a slice of a caller's array, which the runtime may use where it lies."""

    operand: int
    is_output: bool
    port: int
    type: int
    stride: int
    """The bytes for each unit of the loop."""


class Operand(NamedTuple):
    """A buffer, and the bytes by which an operand moves on in it."""

    buffer: int
    stride: int
    part_stride: int
    time_stride: int
    row_time_stride: int
    """With each step of a repeat, for each row of the slice."""


class Instruction(NamedTuple):
    """A kernel call."""

    kernel: str
    type: int
    parameters: dict[str, Any]
    operands: list[Operand]
    scope: Scope
    zero_copy: tuple[ZeroCopyOperand, ...] = ()
    calls: int = 0
    """If it belongs to a repeat, how often a slice calls it."""
    extent: int = 0
    """If it has no rows there, its own units, all of which each call does."""


class Span(NamedTuple):
    """Some consecutive instructions of a loop, which each slice repeats."""

    begin: int
    end: int
    length: int
    reverse: bool


class Loop(NamedTuple):
    """Instructions that take slices of a common axis, which is the rows if `extent` is None."""

    extent: int | None
    chunk: int
    parts: int
    """Into how many parts it divides the rows to sum over them, or 0 if it doesn't."""
    fixed_cost: float
    row_cost: float
    updates: bool
    instructions: list[Instruction]
    repeats: list[Span]
    """In the order in which they begin, with outer ones first."""


class Port(NamedTuple):
    """The elements of a feed or the bytes of an output, in all or for each row."""

    size: int
    per_row: bool
    sparse: bool = False


class Plan(NamedTuple):
    """A whole program. The prologue and the step are lists of phases."""

    buffers: list[Buffer]
    feeds: list[Port]
    outputs: list[Port]
    prologue: list[list[Loop]]
    step: list[list[Loop]]

    @property
    def parts(self) -> int:
        """How many copies a partial sum has."""
        return max((loop.parts for phase in self.step for loop in phase), default=0) or 1

    @property
    def prologue_counts_rows(self) -> bool:
        """Whether the prologue must run again for a batch of another size."""
        loops = (loop for phase in self.prologue for loop in phase)
        return any(call.kernel == "count_rows" for loop in loops for call in loop.instructions)

    def instructions(self) -> list[Instruction]:
        """Return all the kernel calls, in the order in which the runtime numbers them."""
        phases = self.prologue + self.step
        return [call for phase in phases for loop in phase for call in loop.instructions]

    def cost(self, rows: int) -> float:
        """Return the estimated nanoseconds of a step on one thread."""
        return sum(loop.fixed_cost + rows * loop.row_cost for phase in self.step for loop in phase)
