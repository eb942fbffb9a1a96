"""Kernel calls, before they are given a time and their operands a place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pynet._typing import Shape
from pynet.compiler.plan import Unit
from pynet.ir import dtypes
from pynet.ir.shapes import known_size, rows_axes
from pynet.ir.tensor import NO_SCOPE, Primitive, Tensor
from pynet.ops.shaping import Reshape

# Rough nanoseconds on one core. They only decide how many threads are worth using.
CALL_COST = 15.0
ELEMENT_COST = 0.05
VECTOR_COST = 0.17  # of one multiply-add

_WORTH_SLICING = 2048


class Target(NamedTuple):
    """What a plan is tuned for."""

    rows: int
    vector_bytes: int
    slices: bool
    """See `Backend.slices`."""
    packs: bool
    """Whether weights that no step changes are worth packing ahead."""
    repeats: bool = False
    """Whether the graph is the step of a loop."""

    def vectors(self, elements: int, dtype: str) -> int:
        """Return how many vectors that many elements fill."""
        return -(-elements * item_bytes(dtype) // self.vector_bytes)

    def size(self, x: Tensor) -> int:
        """Return the elements of a tensor in a typical batch."""
        return known_size(x.shape) * (self.rows if x.has_rows else 1)


class Partial(Primitive):
    """The sums over each part of the rows, which a later task adds up."""


def item_bytes(dtype: str) -> int:
    """Return the size of a stored element."""
    return 4 if dtypes.STORED_AS[dtype] == "float32" else 8


def dimensions(x: Tensor) -> tuple[int, ...]:
    """Return the shape of a specialized tensor, for a batch of one row."""
    return tuple([int(size or 0) for size in x.shape])


def count(shape: Shape, unit: Unit = Unit.SLICE) -> tuple[int, Unit]:
    """Return the number of elements as a kernel parameter, in which rows count as `unit`."""
    return known_size(shape), unit if rows_axes(shape) else Unit.ONE


def extent_of(x: Tensor) -> int | None:
    """Return into how many units a loop can cut x: batch rows, matrix rows or elements."""
    if x.has_rows:
        return None
    size, rows = known_size(x.shape), known_size(x.shape[:-1])
    return 1 if size < _WORTH_SLICING else rows if rows > 1 else size


def elements_of(x: Tensor, extent: int | None) -> tuple[int, Unit]:
    """Return the elements in a slice of a tensor that is cut into that many units."""
    size = known_size(x.shape)
    return (size, Unit.ONE) if extent == 1 else (size // (extent or 1), Unit.SLICE)


def owner(x: Tensor) -> Tensor:
    """Return the tensor whose memory x lies in."""
    while isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x


class Access(NamedTuple):
    """An operand, which moves on by `stride` elements for each unit of the task's loop."""

    tensor: Tensor
    stride: int = 0


def sliced(x: Tensor, extent: int | None) -> Access:
    """Return the access that cuts x into a loop's units. A loop over rows cuts only rows."""
    if extent is None:
        return Access(owner(x), known_size(x.shape) if x.has_rows else 0)
    return Access(owner(x), known_size(x.shape) // extent if extent > 1 else 0)


class Task:
    """One kernel call, which can do any slice of `extent` units: of the rows, if that is None."""

    def __init__(
        self,
        kernel: str,
        dtype: str,
        extent: int | None,
        reads: Sequence[Tensor | Access],
        writes: Sequence[Tensor | Access],
        parameters: dict[str, Any],
        cost: float = 0.0,
    ) -> None:
        """Slice the plain tensors among the operands. `cost` is for each row, if there are rows."""
        self.kernel, self.dtype, self.extent, self.parameters = kernel, dtype, extent, parameters
        self.reads = [x if isinstance(x, Access) else sliced(x, extent) for x in reads]
        self.writes = [x if isinstance(x, Access) else sliced(x, extent) for x in writes]
        self.extras: list[Access] = []
        """Operands that follow the outputs, and are only read."""
        self.can_fail = False
        """Whether the kernel checks the data, and may report a bad value."""
        self.reads_batch = False
        """Whether it reads the caller's arrays, which no operand shows."""
        self.port: tuple[bool, int] | None = None
        """If it only copies between its operand and the caller: whether to an output, and which."""
        self.can_prefetch = False
        """Whether it takes an extra operand like its output, to fetch into the cache."""
        self.parts = 0
        """Into how many parts it divides the rows, if it sums each separately."""
        self.time_strides: Sequence[int] = ()
        """In a `Repeat`, the elements of each operand's step, for each row if it has rows."""
        self.time_major_parts = 0
        """If it orders the steps within a slice, the parts for loops that must agree on slices."""
        self.scope = NO_SCOPE
        self.least_chunk = 1
        """The units that a slice needs to amortize its weights, even if they overflow the cache."""
        self.fixed_cost, self.row_cost = CALL_COST, 0.0
        for x, _ in self.reads + self.writes:
            if x.has_rows:
                self.row_cost += known_size(x.shape) * ELEMENT_COST
            else:
                self.fixed_cost += known_size(x.shape) * ELEMENT_COST
        if self.row_cost:
            self.row_cost += cost
        else:
            self.fixed_cost += cost

    @property
    def inputs(self) -> list[Access]:
        """All that it reads."""
        return self.reads + self.extras

    def cuts_cleanly(self, access: Access) -> bool:
        """Say whether each slice of the task touches just the same slice of this operand."""
        if self.extent == 1:
            return True
        if access.tensor.has_rows != (self.extent is None) or isinstance(access.tensor.op, Partial):
            return False
        return access.stride * (self.extent or 1) == known_size(access.tensor.shape)


class Repeat(Task):
    """Tasks that each slice goes through `length` times, with others before and after them.

    Its operands are all that those share with the rest of the program.
    """

    before: Sequence[Task] = ()
    body: Sequence[Task] = ()
    after: Sequence[Task] = ()
    states: Sequence[Access] = ()
    """What passes from one step to the next."""
    length, reverse = 0, False
