"""The nodes of a graph: tensors, and the primitives that compute them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Literal, dataclass_transform

import numpy as np

from pynet._core import MAX_DIMENSIONS
from pynet._typing import Array, Shape, TensorLike
from pynet.ir.shapes import Rows

Scope = tuple[str, str]
"""What a node is part of, for profiles: a layer's name, and "forward", "backward" or "update"."""
NO_SCOPE: Scope = "", "forward"
_scope = ContextVar("scope", default=NO_SCOPE)
current_scope = _scope.get

next_serial = itertools.count().__next__
"""Returns a number above those of all tensors so far, and below those of all later ones."""

Along = Literal["maps", "sum", "max", "mixes"]
Gradients = Sequence["Tensor | None"]

library = SimpleNamespace()
"""The operations and the evaluator behind `x + y` and `x.eval()`. They are built on tensors, so
the layers above enter them here."""


class scoped:
    """Within this `with` block, new tensors belong to a scope."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = _scope.set(self._scope)

    def __exit__(self, *error: object) -> None:
        _scope.reset(self._token)


@dataclass_transform(eq_default=False)
class Primitive:
    """An operation with its settings. A subclass lists them as fields, like a dataclass."""

    def __init_subclass__(cls) -> None:
        if "__annotations__" in vars(cls) or hasattr(cls, "__annotate_func__"):
            dataclasses.dataclass(cls, eq=False, repr=False)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Return the node that applies this primitive to `inputs`, which is its first result."""
        return Tensor(self, inputs, *self.infer(*inputs))

    def infer(self, *inputs: Any) -> tuple[Shape, str]:
        """Check the inputs, and return the result's shape and type. The default keeps both."""
        return inputs[0].shape, inputs[0].dtype

    def further_results(self, node: Tensor) -> Sequence[tuple[Shape, str]]:
        """Return the shape and type of each result after the first."""
        return ()

    def body(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        """Return the results as a composition of other primitives, if there is one.

        It serves wherever this primitive has no kernel, no ONNX form or no `vjp` of its own.
        """
        return None

    def map_graph(self, transform: Callable[[Sequence[Tensor]], list[Tensor]]) -> Primitive:
        """Return it with the roots of the graph that it holds transformed, if it holds one."""
        return self

    def vjp(self, node: Tensor, upstream: Any, wanted: Sequence[bool]) -> Gradients:
        """Return each input's gradient, given the result's, or a tuple of several results'.

        None is zero. It may also stand for those not `wanted`, and may be left off at the end.
        """
        raise NotImplementedError(f"{self.label} has no gradient")

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        """Say what becomes of the slices of an input along an axis, such as the rows of a batch.

        It "maps" each to a slice of the result, takes their "sum" or "max", or "mixes" them.
        """
        raise NotImplementedError(f"{self.label} has no rule for rows")

    def digits(self, node: Tensor) -> str | None:
        """Say whether it "moves" whole numbers, "shifts" them or "needs" every digit of them."""
        return None

    def complaint(self, node: Tensor, value: float) -> str:
        """Describe a bad value that this primitive's kernel found in the data."""
        raise NotImplementedError

    def key(self) -> Hashable:
        """Return what two primitives share if they compute the same function."""
        parts: tuple[Any, ...] = type(self), *vars(self).values()
        return parts

    @property
    def label(self) -> str:
        """A short name, for messages and diagrams."""
        return type(self).__name__


class Leaf(Primitive):
    """A value that comes from outside the graph."""

    def key(self) -> Hashable:
        """No two leaves are alike."""
        return id(self)


class Placeholder(Leaf):
    """A value that is fed at run time."""


class Deferred(Placeholder):
    """A value that Python computes once the step has run, such as a metric's result."""

    source: Any
    """The object whose `value()` it is."""


class Stored(Leaf):
    """The value of a variable."""


class Constant(Leaf):
    """A fixed value. A weak one takes the type of the tensor that it meets."""

    value: Array
    weak: bool = False
    origin: Any = None
    """The variables from which NumPy computed it."""

    def key(self) -> Hashable:
        value = self.value
        return (value.dtype, value.shape, value.tobytes()) if value.size <= 1024 else id(self)


class Rearrangement(Primitive):
    """A primitive whose result holds only elements of its inputs."""

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps"

    def digits(self, node: Tensor) -> str:
        return "moves"


class Alias(Rearrangement):
    """Its first input's value under another identity. The compiler drops it."""

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        return inputs[:1]

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [upstream]


class Result(Primitive):
    """A further result of its input's primitive, which the same kernel call fills in."""

    index: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return inputs[0].op.further_results(inputs[0])[self.index - 1]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps"


def _apply(name: str, *args: Any) -> Tensor:
    result: Tensor = getattr(library, name)(*args)
    return result


def _operator(name: str, swapped: bool = False) -> Callable[[Tensor, TensorLike], Tensor]:
    def method(self: Tensor, other: TensorLike) -> Tensor:
        if other is None or isinstance(other, str):
            return NotImplemented  # type: ignore[no-any-return]
        function: Callable[..., Tensor] = getattr(library, name)
        return function(other, self) if swapped else function(self, other)

    return method


class Tensor:
    """A symbolic array: a shape, a type and the recipe for its value.

    Operators and indexing work as in NumPy and build further tensors. `None` in a shape is a
    dimension that is known only at run time.
    """

    __slots__ = (
        "call", "dtype", "inputs", "mask", "name", "op", "scope", "serial", "shape", "value_range",
    )  # fmt: skip
    mask: Tensor | None
    """Unset until `ops.masks.mask_of` has looked for it."""
    __pandas_priority__ = 5000  # makes `series - tensor` defer to the tensor

    def __init__(
        self, op: Primitive, inputs: tuple[Tensor, ...], shape: Shape, dtype: str, name: str = ""
    ) -> None:
        if len(shape) > MAX_DIMENSIONS:
            raise ValueError(f"a tensor has at most {MAX_DIMENSIONS} axes, not {len(shape)}")
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.name = name
        self.scope, self.serial = _scope.get(), next_serial()
        self.call: tuple[Any, int] | None = None
        """The `Call` of a layer or operation that returned it, and its place among the results."""
        self.value_range: str | None = None
        """What a layer has declared of the values: "softmax", "sigmoid" or "unbounded"."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def has_rows(self) -> bool:
        """Whether the first axis is of unknown length, or grows with the batch."""
        return bool(self.shape) and (self.shape[0] is None or type(self.shape[0]) is Rows)

    @property
    def _keras_mask(self) -> Tensor | None:
        mask: Tensor | None = library.mask_of(self)
        return mask

    @_keras_mask.setter
    def _keras_mask(self, mask: Tensor | None) -> None:
        self.mask = mask

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return _apply("transpose", self)

    def reshape(self, *shape: Any) -> Tensor:
        """Return `ops.reshape(self, shape)`. The shape may be spread over the arguments."""
        return _apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    def astype(self, dtype: Any) -> Tensor:
        """Return `ops.cast(self, dtype)`."""
        return _apply("cast", self, dtype)

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """Return `ops.sum(self, axis, keepdims)`."""
        return _apply("sum", self, axis, keepdims)

    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """Return `ops.mean(self, axis, keepdims)`."""
        return _apply("mean", self, axis, keepdims)

    def max(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """Return `ops.max(self, axis, keepdims)`."""
        return _apply("max", self, axis, keepdims)

    def min(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """Return `ops.min(self, axis, keepdims)`."""
        return _apply("min", self, axis, keepdims)

    def eval(self, feeds: Mapping[Tensor, TensorLike] | None = None) -> Array:
        """Compute the value, given one for each placeholder that it depends on."""
        result: Array = library.evaluate(self, feeds or {})
        return result

    def numpy(self) -> Array:
        """Return the value of a tensor that depends on no placeholder, or is in an eager step."""
        value: Array = library.value(self)
        return value

    def item(self) -> Any:
        """Return the only element of the value, as a Python number."""
        return library.read(self, is_plain=True).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        value: Array = library.read(self, dtype=dtype)
        return value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return library.apply_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return library.apply_function(function, function.__name__, args, kwargs)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __bool__(self) -> bool:
        return bool(library.truth(self))

    def __len__(self) -> int:
        shape = self.numpy().shape if library.is_eager() and None in self.shape else self.shape
        if not shape or shape[0] is None:
            raise TypeError(f"the length of {self!r} is unknown: use ops.shape(x)[0]")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return _apply("get_item", self, *(key if isinstance(key, tuple) else (key,)))

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        value = library.peek(self)
        shape, shown = (self.shape, "") if value is None else (value.shape, f" value={value}")
        return f"<{type(self).__name__}{name} shape={shape} dtype={self.dtype}{shown}>"

    def __neg__(self) -> Tensor:
        return _apply("negative", self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return _apply("abs", self)

    def __invert__(self) -> Tensor:
        return _apply("logical_not", self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", True)
    __xor__, __rxor__ = _operator("logical_xor"), _operator("logical_xor", True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__  # tensors are dict keys by identity


def unaliased(x: Tensor) -> Tensor:
    """Return the tensor that computes x, looking through the marks that calls leave."""
    while type(x.op) is Alias:
        x = x.inputs[0]
    return x


def in_order(
    roots: Iterable[Tensor],
    inputs_of: Callable[[Tensor], Sequence[Tensor]] = lambda node: node.inputs,
) -> list[Tensor]:
    """Return the roots and all that they depend on, each after its inputs. Never recurses."""
    ordered, seen = [], set()
    stack: list[tuple[Tensor | None, Iterator[Tensor]]] = [(None, iter(roots))]
    while stack:
        node, remaining = stack[-1]
        for source in remaining:
            if source not in seen:
                seen.add(source)
                stack.append((source, iter(inputs_of(source))))
                break
        else:
            stack.pop()
            if node is not None:
                ordered.append(node)
    return ordered
