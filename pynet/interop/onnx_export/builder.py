"""Collects ONNX nodes, and tracks the form in which each tensor is held among them.

ONNX convolves with the channels first and pynet with them last. So a tensor is held with its axes
in any order, and is transposed only when an operator needs another one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet._typing import Array, Shape
from pynet.ir import dtypes
from pynet.ir.leaves import Variable
from pynet.ir.shapes import broadcast_shapes
from pynet.ir.tensor import Constant, Primitive, Tensor, in_order
from pynet.ops.sampling import Random

Order = tuple[int, ...]
"""For each axis of an ONNX value, the axis of the tensor that it holds."""

_MAX_BYTES = 2**31 - 2**24  # the limit of a protocol buffer, less room for the nodes


class Value(NamedTuple):
    """An ONNX value that holds a tensor."""

    name: str
    order: Order
    dtype: str


class Operator(Primitive):
    """One of ONNX's elementwise operators, for formulas that need it just as it is."""

    name: str
    attributes: tuple[tuple[str, int], ...] = ()

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return broadcast_shapes(self.name, *(x.shape for x in inputs)), inputs[0].dtype


def natural(rank: int) -> Order:
    """Return the order that leaves the axes as they are."""
    return tuple(range(rank))


def held(name: str, node: Tensor, order: Order | None = None) -> Value:
    """Return a result in the node's working type: as in pynet's runtime, integers are int64."""
    return Value(name, natural(node.ndim) if order is None else order, dtypes.STORED_AS[node.dtype])


def _fixed_value(x: Tensor) -> Array:
    if isinstance(x, Variable):
        return x.array
    return x.op.value if isinstance(x.op, Constant) else np.asarray(x.numpy())


def _reads(node: Any) -> set[str]:
    """Return the names that an ONNX node reads, in its subgraphs too."""
    inner = [x for attribute in node.attribute for x in attribute.g.node]
    return set(node.input).union(*map(_reads, inner))


def _needed(nodes: Sequence[Any], outputs: Iterable[str]) -> tuple[list[Any], set[str]]:
    """Return the nodes that some outputs depend on, and the names that those read."""
    names, kept = set(outputs), []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            names |= _reads(node)
            kept.append(node)
    return kept[::-1], names


class Builder:
    """An ONNX graph in the making. Tensors are lowered when they are first asked for."""

    def __init__(
        self, onnx: Any, lower: Callable[[Builder, Tensor], Value], reserved: Iterable[str]
    ) -> None:
        self._onnx, self._lower = onnx, lower
        self._names, self._numbers = set(reserved), itertools.count(1)
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._arrays: dict[str, Array] = {}
        self._values: dict[Tensor, Value | None] = {}  # None if it depends on no input
        self._forms: dict[tuple[Tensor, Order, str], str] = {}
        self._parameters: dict[str, Any] = {}
        self.results: dict[Tensor, list[Value]] = {}  # of the nodes that have several

    # Nodes.

    def emit(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        return self.emit_several(op_type, 1, *inputs, **attributes)[0]

    def emit_several(self, op_type: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Add a node with that many outputs, and return their names."""
        names = [self._fresh_name(op_type.lower()) for _ in range(count)]
        node = self._onnx.helper.make_node(op_type, inputs, names, names[0], **attributes)
        self._nodes.append(node)
        return names

    def array(self, value: Any, dtype: str = "int64", name: str = "") -> str:
        """Add a constant, and return its name."""
        name = self._fresh_name(name or "constant")
        self._arrays[name] = np.asarray(value, dtype)
        return name

    def cast(self, name: str, dtype: str) -> str:
        """Add a conversion to another type."""
        return self.emit("Cast", name, to=self._type_code(dtype))

    def _type_code(self, dtype: str) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _fresh_name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            name = f"{stem}_{next(self._numbers)}"
        self._names.add(name)
        return name

    # Tensors.

    def _find(self, x: Tensor) -> Value | None:
        values = self._values
        for node in in_order([x], lambda node: () if node in values else node.inputs):
            if node not in values:
                draws_anew = isinstance(node.op, Random) and isinstance(node.inputs[0], Variable)
                is_foreign = draws_anew or isinstance(node.op, Operator)  # only a runtime has it
                varies = is_foreign or any(values[y] for y in node.inputs)
                values[node] = self._lower(self, node) if varies else None
        return values[x]

    def is_fixed(self, x: Tensor) -> bool:
        """Say whether a tensor follows from weights and constants alone."""
        return self._find(x) is None

    def value(self, x: Tensor) -> Value:
        """Return a tensor in the form that costs nothing to get."""
        return self._find(x) or held(self.get(x), x)

    def order_of(self, *tensors: Tensor) -> Order:
        """Return an order for an operator that takes any. One that is in use already is kept."""
        rank = max(x.ndim for x in tensors)
        orders = [value.order for value in map(self._find, tensors) if value]
        return next((o for o in orders if len(o) == rank and o != natural(rank)), natural(rank))

    def get(self, x: Tensor, order: Order | None = None, dtype: str | None = None) -> str:
        """Return the name of a tensor in this order and type, by default its own and working ones.

        If the order has more axes than the tensor, the result broadcasts as the tensor would.
        """
        order = natural(x.ndim) if order is None or not x.shape else order
        key = x, order, dtype or dtypes.STORED_AS[x.dtype]
        if key not in self._forms:
            value = self._find(x)
            self._forms[key] = self._convert(value, *key) if value else self._compute(*key)
        return self._forms[key]

    def _compute(self, x: Tensor, order: Order, dtype: str) -> str:
        array = _fixed_value(x)
        arranged = array.reshape((1,) * (len(order) - x.ndim) + array.shape).transpose(order)
        return self.array(arranged, dtype, x.name if isinstance(x, Variable) else "")

    def _convert(self, value: Value, x: Tensor, order: Order, dtype: str) -> str:
        missing = len(order) - x.ndim
        shape = (1,) * missing + x.shape
        name, current = value.name, tuple(axis + missing for axis in value.order)
        if (*range(missing), *current) != order:
            name = self._rearrange(name, current, order, shape)
        return name if value.dtype == dtype else self.cast(name, dtype)

    def _rearrange(self, name: str, current: Order, wanted: Order, shape: Shape) -> str:
        """Transpose, unless it is enough to take out the axes of size 1 and put them back."""
        before, after = ([axis for axis in axes if shape[axis] != 1] for axes in (current, wanted))
        if before != after and len(current) == len(wanted):
            return self.emit("Transpose", name, perm=list(map(current.index, wanted)))
        if ones := [i for i, axis in enumerate(current) if shape[axis] == 1]:
            name = self.emit("Squeeze", name, self.array(ones))
        if before != after:
            name = self.emit("Transpose", name, perm=list(map(before.index, after)))
        ones = [i for i, axis in enumerate(wanted) if shape[axis] == 1]
        return self.emit("Unsqueeze", name, self.array(ones))

    def vector(self, sizes: Sequence[int | Tensor]) -> str:
        """Return the name of a list of integers, some of which are scalar tensors."""
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.array(sizes)
        parts = [
            self.emit("Unsqueeze", self.get(size), self.array([0]))
            if isinstance(size, Tensor)
            else self.array([size])
            for size in sizes
        ]
        return self.emit("Concat", *parts, axis=0)

    # Subgraphs.

    def parameter(self, dtype: str, shape: Shape) -> Value:
        """Return a new input for a subgraph."""
        name = self._fresh_name("parameter")
        self._parameters[name] = self._info(name, dtype, shape)
        return Value(name, natural(len(shape)), dtype)

    def bind(self, pairs: Iterable[tuple[Tensor, Value]]) -> None:
        """Give placeholders their values."""
        self._values.update(pairs)

    def subgraph(self, parameters: Sequence[Value], results: Iterable[tuple[Value, Shape]]) -> Any:
        """Move the nodes that depend on some parameters into a graph of their own.

        The others stay outside, where they run once. Each result comes with its tensor's shape.
        """
        inside = {x.name for x in parameters}
        outputs = []
        for (name, order, dtype), shape in results:
            inside.add(copy := self.emit("Identity", name))  # an output must be made inside
            outputs.append(self._info(copy, dtype, [shape[axis] for axis in order]))
        nodes, self._nodes, own = self._nodes, [], []
        for node in nodes:
            if inside.isdisjoint([*node.output, *_reads(node)]):
                self._nodes.append(node)
            else:
                inside.update(node.output)
                own.append(node)
        own, _ = _needed(own, [y.name for y in outputs])
        inputs = [self._parameters[x.name] for x in parameters]
        return self._onnx.helper.make_graph(own, self._fresh_name("step"), inputs, outputs)

    # The graph's ends.

    def add_input(self, x: Tensor, name: str) -> None:
        """Declare a placeholder as an input."""
        self._values[x] = Value(name, natural(x.ndim), x.dtype)
        self._inputs.append(self._describe(x, name))

    def add_output(self, y: Tensor, name: str) -> None:
        """Declare a tensor as an output, and lower all that it needs."""
        result = self.get(y, dtype=y.dtype)
        self._nodes.append(self._onnx.helper.make_node("Identity", [result], [name], name))
        self._outputs.append(self._describe(y, name))

    def _describe(self, x: Tensor, name: str) -> Any:
        free = ["batch", *(f"{name}_axis_{axis}" for axis in range(1, x.ndim))]
        shape = [free[axis] if size is None else size for axis, size in enumerate(x.shape)]
        return self._info(name, x.dtype, shape)

    def _info(self, name: str, dtype: str, shape: Sequence[int | str | None]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type_code(dtype), shape)

    def write(self, graph: Any) -> None:
        """Fill an empty graph, without the nodes and constants that no output needs."""
        nodes, needed = _needed(self._nodes, [y.name for y in self._outputs])
        arrays = {key: array for key, array in self._arrays.items() if key in needed}
        if (size := sum(array.nbytes for array in arrays.values())) > _MAX_BYTES:
            raise ValueError(f"export: an ONNX file holds under 2 GiB, not {size >> 20} MiB")
        graph.node.extend(nodes)
        graph.input.extend(self._inputs)
        graph.output.extend(self._outputs)
        for name, array in arrays.items():  # onnx's helpers would copy each weight twice more
            constant = graph.initializer.add(name=name, dims=array.shape)
            constant.data_type = self._type_code(array.dtype.name)
            constant.raw_data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
