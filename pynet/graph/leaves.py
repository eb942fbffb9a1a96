"""Where values enter a graph: placeholders, constants and variables."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self

import numpy as np

import pynet
from pynet import _core
from pynet._typing import Array, Shape, TensorLike, override
from pynet.graph import dtypes, tracing
from pynet.graph.readings import Origin, Reading
from pynet.graph.tensor import Leaf, Placeholder, Tensor, in_order

_MAX_BYTES = 1 << 60
_SEQUENCES = list, tuple
_NODES = Tensor, Reading  # as a mere array, a reading would lose its origin


def allocate(shape: tuple[int, ...], dtype: str) -> tuple[_core.Storage, Array]:
    """Return zeroed native memory, and an array over it in the type that the runtime stores."""
    stored = np.dtype(dtypes.STORED_AS[dtype])
    size = math.prod(shape) * stored.itemsize
    if size > _MAX_BYTES:
        raise MemoryError(f"cannot allocate {size >> 20} MiB")
    storage = _core.Storage(size)
    return storage, np.ndarray(shape, stored, storage)  # type: ignore[arg-type]


def as_shape(shape: int | Iterable[int | None]) -> Shape:
    """Return a tuple of sizes, each a non-negative integer or None."""
    sizes = shape if isinstance(shape, Iterable) else (shape,)
    result = tuple(None if size is None else operator.index(size) for size in sizes)
    if any(size is not None and size < 0 for size in result):
        raise ValueError(f"a shape cannot have a negative size, but got {result}")
    return result


def placeholder(
    shape: int | Iterable[int | None] = (), dtype: Any = None, name: str = ""
) -> Tensor:
    """Return a tensor whose value is fed at run time. Any dimension may be None."""
    return Tensor(Placeholder(), (), as_shape(shape), dtypes.standardize(dtype), name)


class Constant(Leaf):
    """A fixed value. A weak one takes the type of the tensor that it meets."""

    value: Array
    weak: bool = False
    origin: Origin | None = None
    """The variables from which NumPy computed it."""

    @override
    def key(self) -> Hashable:
        value = self.value
        return (value.dtype, value.shape, value.tobytes()) if value.size <= 1024 else id(self)


def constant(value: TensorLike, dtype: Any = None, name: str = "") -> Tensor:
    """Return a tensor with a copy of `value`.

    Without a dtype, it takes the float type of any tensor that it is combined with.
    """
    array = dtypes.as_array(value)
    natural = dtypes.of_data(array.dtype)
    chosen = natural if dtype is None else dtypes.standardize(dtype)
    origin = value.origin if isinstance(value, Reading) else None
    if array.dtype == np.uint64 and dtype is None:
        array = dtypes.converted(array, chosen, "constant")
    op = Constant(array.astype(chosen), dtype is None, origin)
    return Tensor(op, (), array.shape, chosen, name)


def scalar_value(x: Tensor) -> Any:
    """Return the Python number in a scalar constant, or None for any other tensor."""
    return x.op.value.item() if isinstance(x.op, Constant) and not x.shape else None


def as_tensor(value: TensorLike) -> Tensor:
    """Return a tensor as it is, and anything else as a constant."""
    if isinstance(value, Variable):
        trace = tracing.current()  # code that assigned to it earlier expects to read that value
        return value if trace is None else trace.updates.get(value, value)
    if isinstance(value, Tensor):
        return value
    if isinstance(value, _SEQUENCES) and is_symbolic(value):
        return pynet.ops.stack(value)
    return constant(value)


def is_symbolic(values: Iterable[Any]) -> bool:
    """Say whether there is a tensor among the values, or within their lists and tuples."""
    for value in values:
        if isinstance(value, _NODES) or (isinstance(value, _SEQUENCES) and is_symbolic(value)):
            return True
    return False


class Stored(Leaf):
    """The value of a variable."""


class Variable(Tensor):
    """A tensor whose value persists between calls, and that updates can change.

    It keeps the type of a NumPy array. Python floats become the default float type.
    Change it only with `assign`: a write to `array` leaves programs with stale packed copies.
    """

    __slots__ = ("_trainable", "array", "constraint", "never_trains", "regularizer", "storage")

    def __init__(
        self, value: TensorLike, dtype: Any = None, trainable: bool = True, name: str = ""
    ) -> None:
        initial = dtypes.as_array(value)
        natural = dtypes.of_data(initial.dtype)
        if dtype is None and (hasattr(value, "dtype") or natural not in dtypes.FLOATS):
            dtype = natural
        super().__init__(Stored(), (), initial.shape, dtypes.standardize(dtype), name)
        self.storage, self.array = allocate(initial.shape, self.dtype)
        self.array[...] = self.converted(initial)
        self._trainable = trainable and self.dtype in dtypes.FLOATS
        self.never_trains = not self.trainable
        """Whether it stays untrained even when its layer is unfrozen."""
        self.regularizer: Callable[[Tensor], Tensor] | None = None
        self.constraint: Callable[[Tensor], Tensor] | None = None

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("regularizer", "constraint") and getattr(self, name, None) is not value:
            tracing.note_change()
        object.__setattr__(self, name, value)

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
        self._trainable = bool(value) and self.dtype in dtypes.FLOATS
        tracing.note_change()

    @property
    def value(self) -> Self:
        """The variable itself, which is a tensor. Code for Keras asks for this."""
        return self

    def numpy(self) -> Array:
        """Return a copy of the current value."""
        if (trace := tracing.current()) is not None:
            trace.copied.add(self)
        return self.array.astype(self.dtype)

    def assign(self, value: TensorLike) -> None:
        """Set the value. In a layer's `call`, this becomes a part of the compiled step."""
        if (trace := tracing.current()) is not None:
            trace.updates[self] = self.checked_update(value)
            return
        self.array[...] = self.converted(value)
        self.storage.touch()

    def converted(self, value: TensorLike) -> Array:
        """Return `value` as an array that can replace this variable's value."""
        array = np.asarray(value)
        self._check_shape(array.shape)
        return dtypes.converted(array, self.dtype, self)

    def assign_add(self, value: TensorLike) -> None:
        """Add to the value."""
        if tracing.current() is not None:
            return self.assign(self + value)
        array = np.asarray(value)
        dtypes.of_data(array.dtype)
        pynet.ops.shaping.broadcast_shapes("assign_add", self.shape, array.shape)
        return self.assign(self.array + array)

    def assign_sub(self, value: TensorLike) -> None:
        """Subtract from the value."""
        if not isinstance(value, Tensor):  # an unsigned number has no negative
            value = dtypes.converted(np.asarray(value), self.array.dtype.name, self)
        self.assign_add(-value)

    def checked_update(self, value: TensorLike) -> Tensor:
        """Return `value` as a tensor that can replace this variable's value."""
        tensor = pynet.ops.cast(as_tensor(value), self.dtype)
        self._check_shape(tensor.shape)
        return tensor

    def _check_shape(self, shape: Shape) -> None:
        if shape != self.shape and pynet.ops.shaping.merge_shapes(shape, self.shape) is None:
            raise ValueError(f"cannot assign a value of shape {shape} to {self!r}")

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self.__array__())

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

    @override
    def assign_add(self, value: TensorLike) -> None:
        if (trace := tracing.current()) is None:
            return super().assign_add(value)
        increment = as_tensor(value)
        self._check_shape(increment.shape)
        earlier = trace.increments.get(self)
        trace.increments[self] = increment if earlier is None else earlier + increment
        return None


def variables_of(x: Tensor) -> list[Variable]:
    """Return the variables that a tensor depends on."""
    return [node for node in in_order([x]) if isinstance(node, Variable)]
