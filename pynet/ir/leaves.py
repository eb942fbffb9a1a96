"""Where values enter a graph: placeholders, constants and variables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from pynet import _atomic, _garbage
from pynet._core import Storage, StorageGroup
from pynet._typing import Array, Shape, TensorLike
from pynet.ir import dtypes, recording, tracing
from pynet.ir.readings import Reading, origin_of
from pynet.ir.shapes import as_shape, broadcast_shapes, merge_shapes
from pynet.ir.tables import is_table, is_tabular
from pynet.ir.tensor import Alias, Constant, Placeholder, Stored, Tensor, in_order, library

_MAX_BYTES = 1 << 60
_SEQUENCES = list, tuple


def allocate(shape: tuple[int, ...], dtype: str) -> tuple[Storage, Array]:
    """Return zeroed native memory, and an array over it in the type that the runtime stores."""
    stored = np.dtype(dtypes.STORED_AS[dtype])
    size = math.prod(shape) * stored.itemsize
    if size > _MAX_BYTES:
        raise MemoryError(f"cannot allocate {size >> 20} MiB")
    _garbage.collect_before(size)
    storage = Storage(size)
    return storage, np.ndarray(shape, stored, storage)  # type: ignore[arg-type]


def filled(value: Array, dtype: str, size: int) -> Storage:
    """Return that many bytes of native memory with an array's values, or copies of a number."""
    stored = np.dtype(dtypes.STORED_AS[dtype])
    storage, array = allocate((size // stored.itemsize,), dtype)
    array[...] = value.reshape(-1)
    return storage


def placeholder(
    shape: int | Iterable[int | None] = (), dtype: Any = None, name: str = ""
) -> Tensor:
    """Return a tensor whose value is fed at run time. Any dimension may be None."""
    return Tensor(Placeholder(), (), as_shape(shape), dtypes.standardize(dtype), name)


def constant(value: TensorLike, dtype: Any = None, name: str = "") -> Tensor:
    """Return a tensor with a copy of `value`.

    Without a dtype, it takes the float type of any tensor that it is combined with.
    """
    array = dtypes.as_array(value)
    natural = dtypes.of_data(array.dtype)
    chosen = natural if dtype is None else dtypes.standardize(dtype)
    origin = origin_of(value if isinstance(value, _SEQUENCES) else [value])
    if array.dtype == np.uint64 and dtype is None:
        array = dtypes.converted(array, chosen, "constant")
    op = Constant(array.astype(chosen), dtype is None, origin)
    tensor = Tensor(op, (), array.shape, chosen, name)
    for history in recording.current() if type(value) is Reading else ():
        history.arrays[tensor] = value if dtype is None else value.astype(chosen)
    return tensor


def scalar_value(x: Tensor) -> Any:
    """Return the Python number in a scalar constant, or None for any other tensor."""
    return x.op.value.item() if type(x.op) is Constant and not x.shape else None


def as_tensor(value: TensorLike) -> Tensor:
    """Return a tensor as it is, and anything else as a constant."""
    if isinstance(value, Variable):
        trace = tracing.current()  # code that assigned to it earlier expects to read that value
        is_assigned = trace is not None and value in trace.updates
        return Assigned()(trace.updates[value], value) if trace and is_assigned else value
    if isinstance(value, Tensor):
        return value
    if isinstance(value, _SEQUENCES) and is_symbolic(value):
        stacked: Tensor = library.stack(value)
        return stacked
    return constant(value)


def is_symbolic(values: Iterable[Any]) -> bool:
    """Say whether there is a tensor among the values, or within their lists and tuples."""
    for value in values:
        if isinstance(value, Tensor) or (isinstance(value, _SEQUENCES) and is_symbolic(value)):
            return True
    return False


def _has_own_type(value: TensorLike) -> bool:
    return not is_table(value) and (is_tabular(value) or hasattr(value, "dtype"))


class Assigned(Alias):
    """(new value, variable) → the variable as it is read after an assignment.

    It is a leaf again: its gradient is the variable's, and doesn't reach what was assigned.
    """

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> tuple[None, Tensor]:
        return None, upstream


class Variable(Tensor):
    """A tensor whose value persists between calls, and that updates can change.

    It keeps the type of a NumPy array. Python floats become the default float type.
    Change it only with `assign`: a write to `array` leaves programs with stale packed copies.
    """

    __slots__ = (
        "_constraint", "_regularizer", "_revision", "_trainable", "array", "frozen_at",
        "never_trains", "storage",
    )  # fmt: skip

    def __init__(
        self, value: TensorLike, dtype: Any = None, trainable: bool = True, name: str = ""
    ) -> None:
        initial = dtypes.as_array(value)
        natural = dtypes.of_data(initial.dtype)
        if dtype is None and (_has_own_type(value) or natural not in dtypes.FLOATS):
            dtype = natural
        super().__init__(Stored(), (), initial.shape, dtypes.standardize(dtype), name)
        self.storage, self.array = allocate(initial.shape, self.dtype)
        self.array[...] = self.converted(initial)
        self._trainable = trainable and self.dtype in dtypes.FLOATS
        self.never_trains = not self.trainable
        """Whether it stays untrained even when its layer is unfrozen."""
        self.frozen_at = 0
        """The revision at which it was last frozen."""
        self._regularizer: Any = None
        self._constraint: Any = None
        self._revision = 0

    @property
    def regularizer(self) -> Any:
        """A function of the variable whose result training adds to the loss, or None."""
        return self._regularizer

    @regularizer.setter
    def regularizer(self, function: Any) -> None:
        self._regularizer, self._revision = function, tracing.note_change()

    @property
    def constraint(self) -> Any:
        """A function that optimizers apply to each new value, or None."""
        return self._constraint

    @constraint.setter
    def constraint(self, function: Any) -> None:
        self._constraint, self._revision = function, tracing.note_change()

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: str, trainable: bool, name: str) -> Self:
        """Return a variable of zeros, without the time that writing them would take."""
        variable = cls(np.empty([0] * len(shape)) if shape else 0, dtype, trainable, name)
        variable.shape = shape
        variable.storage, variable.array = allocate(shape, dtype)
        return variable

    @property
    def trainable(self) -> bool:
        """Whether optimizers change it."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._set_trainable(bool(value) and self.dtype in dtypes.FLOATS, tracing.note_change())

    def _set_trainable(self, value: bool, revision: int) -> None:
        """Freeze or thaw it, as part of the change of that number."""
        self.frozen_at = revision if self._trainable and not value else self.frozen_at
        self._trainable = value

    @property
    def version(self) -> int:
        """A number that grows whenever the value changes."""
        return StorageGroup([(self.storage, 0)]).versions()[0]

    @property
    def value(self) -> Self:
        """The variable itself, which is a tensor. Code for Keras asks for this."""
        return self

    def numpy(self) -> Array:
        """Return a copy of the current value."""
        if (trace := tracing.current()) is not None:
            trace.copied.add(self)
            if self in trace.updates:
                return as_tensor(self).numpy()
        return self.array.astype(self.dtype)

    def assign(self, value: TensorLike) -> None:
        """Set the value. In a layer's `call`, this becomes a part of the compiled step."""
        if tracing.current() is not None:
            return tracing.effect(_note_update, self, value)
        array = self.converted(value)
        if recording.unfinished:
            recording.before_change([self])
        self.array[...] = array
        return self.storage.touch()

    def converted(self, value: TensorLike) -> Array:
        """Return `value` as an array that can replace this variable's value."""
        array = value.eval() if type(value) is Tensor else dtypes.as_array(value)
        self._check_shape(array.shape)
        return dtypes.converted(array, self.dtype, self)

    def assign_add(self, value: TensorLike) -> None:
        """Add to the value."""
        if tracing.current() is not None:
            return self.assign(self + value)
        array = dtypes.as_array(value)
        dtypes.of_data(array.dtype)
        broadcast_shapes("assign_add", self.shape, array.shape)
        return self.assign(self.array + array)

    def assign_sub(self, value: TensorLike) -> None:
        """Subtract from the value."""
        if not isinstance(value, Tensor):  # an unsigned number has no negative
            value = dtypes.converted(dtypes.as_array(value), self.array.dtype.name, self)
        self.assign_add(-value)

    def checked_update(self, value: TensorLike) -> Tensor:
        """Return `value` as a tensor that can replace this variable's value."""
        tensor = as_tensor(value).astype(self.dtype)
        self._check_shape(tensor.shape)
        return tensor

    def _check_shape(self, shape: Shape) -> None:
        if shape != self.shape and merge_shapes(shape, self.shape) is None:
            raise ValueError(f"cannot assign a value of shape {shape} to {self!r}")

    def __getstate__(self) -> dict[str, Any]:
        kept = "_trainable", "array", "constraint", "dtype", "name", "never_trains", "regularizer"
        return {name: getattr(self, name) for name in kept} | getattr(self, "__dict__", {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        Variable.__init__(self, state["array"], state["dtype"])
        for name in state.keys() - {"array"}:
            setattr(self, name, state[name])


class Total(Variable):
    """A running sum, such as a metric's. Parallel workers add to it without racing."""

    __slots__ = ()

    def assign_add(self, value: TensorLike) -> None:
        if tracing.current() is None:
            return super().assign_add(value)
        return tracing.effect(_note_increment, self, value)


def assign_all(values: Mapping[Variable, TensorLike]) -> None:
    """Set these variables: all of them or, after an error or Ctrl-C, none."""
    arrays = {variable: variable.converted(value) for variable, value in values.items()}

    def assign() -> None:
        for variable, array in arrays.items():
            variable.assign(array)

    _atomic.despite_interrupt(assign)


def _note_update(variable: Variable, value: TensorLike) -> None:
    if trace := tracing.current():
        trace.updates[variable] = variable.checked_update(value)


def _note_increment(total: Total, value: TensorLike) -> None:
    increment = as_tensor(value)
    total._check_shape(increment.shape)
    if trace := tracing.current():
        earlier = trace.increments.get(total)
        trace.increments[total] = increment if earlier is None else earlier + increment


def value_of(leaf: Tensor) -> Array:
    """Return the array of a variable or a constant, as it lies."""
    return leaf.op.value if isinstance(leaf.op, Constant) else cast(Variable, leaf).array


def variables_of(x: Tensor) -> list[Variable]:
    """Return the variables that a tensor depends on."""
    return [node for node in in_order([x]) if isinstance(node, Variable)]
