"""The nodes through which a compiled graph meets its caller."""

from collections.abc import Hashable

from pynet.ir.leaves import Variable
from pynet.ir.tensor import Along, Constant, Leaf, Primitive, Tensor


class Feed(Leaf):
    """One of the caller's arrays, or the batch's rows of it."""

    number: int
    per_row: bool
    finite: bool

    def complaint(self, node: Tensor, value: float) -> str:
        return f"input {self.number} holds {value}"


class Argument(Constant):
    """A constant whose value the plan leaves open, so that it also serves graphs with others."""

    number: int = 0

    def key(self) -> Hashable:
        return Argument, self.number, self.value.shape


class RowCount(Primitive):
    """The number of rows in the batch."""


class Regroup(Primitive):
    """A copy of its input, with symbolic rows in place of a fixed first axis, or the reverse."""


class Effect(Primitive):
    """Something that a step does with its input. These are the roots of a compiled graph."""

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps"


class Output(Effect):
    """Writes to one of the caller's arrays, or to the batch's rows of it."""

    number: int
    per_row: bool


class Accumulate(Effect):
    """Adds to part of the caller's float64 totals, which follow the outputs."""

    number: int
    offset: int

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes"


class CheckFinite(Effect):
    """Ends the step before any update if its input holds NaN or infinity."""

    def complaint(self, node: Tensor, value: float) -> str:
        return f"a checked value is {value}"


class Assign(Effect):
    """Gives a variable its new value, after everything else has read the old one."""

    variable: Variable

    def infer(self, *inputs: Tensor) -> tuple[tuple[int | None, ...], str]:
        (value,) = inputs
        if value.shape != self.variable.shape:
            raise ValueError(f"cannot assign a value of shape {value.shape} to {self.variable!r}")
        return value.shape, value.dtype

    def key(self) -> Hashable:
        return Assign, id(self.variable)
