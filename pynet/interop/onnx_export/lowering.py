"""Chooses the ONNX form of each primitive."""

from collections.abc import Callable
from typing import Any, TypeVar

from pynet.interop.onnx_export import arithmetic, layouts, loops, noise, patches, sorting, windows
from pynet.interop.onnx_export.builder import Builder, Operator, Value
from pynet.ir.loops import Scan
from pynet.ir.tensor import Primitive, Result, Tensor
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient
from pynet.ops.creation import Range
from pynet.ops.elementwise import Cast, Map
from pynet.ops.linear import MatMul
from pynet.ops.lookup import ScatterAdd, Take
from pynet.ops.pooling import AveragePool, AverageUnpool, MaxPool, MaxUnpool, TakeAtArgmax
from pynet.ops.probability import Softmax
from pynet.ops.reduction import Reduce
from pynet.ops.sampling import Random
from pynet.ops.sequences import CumulativeSum
from pynet.ops.shaping import Broadcast, Reshape, Size, SumTo, Transpose
from pynet.ops.slicing import Concatenate, Part, Slice, Unslice
from pynet.ops.sorting import Argsort, Reorder, RestoreOrder

_Entry = TypeVar("_Entry")

_RULES: dict[type[Primitive], Callable[[Builder, Tensor, Any], Value | None]] = {
    Argsort: sorting.argsort,
    AveragePool: windows.average_pool,
    Broadcast: layouts.broadcast,
    Cast: arithmetic.cast,
    Concatenate: layouts.concatenate,
    Conv: windows.convolve,
    ConvInputGradient: windows.convolve_transposed,
    Map: arithmetic.elementwise,
    CumulativeSum: arithmetic.cumulative_sum,
    MatMul: arithmetic.matmul,
    MaxPool: windows.max_pool,
    Operator: arithmetic.operator,
    Random: noise.draw,
    Range: layouts.count,
    Reduce: arithmetic.reduce,
    Reorder: sorting.reorder,
    Reshape: layouts.reshape,
    RestoreOrder: sorting.restore_order,
    Result: loops.result,
    Scan: loops.scan,
    ScatterAdd: layouts.scatter_add,
    Size: layouts.size,
    Slice: layouts.cut,
    Softmax: arithmetic.softmax,
    SumTo: arithmetic.sum_to,
    Take: layouts.take,
    Transpose: layouts.transpose,
    Unslice: layouts.pad,
}
"""Each adds ONNX's operators for a node, or returns None if they don't serve for that one."""

_COMPOSITIONS: dict[type[Primitive], Callable[[Tensor, Any], Tensor]] = {
    AveragePool: patches.average_pool,
    AverageUnpool: patches.average_unpool,
    Conv: patches.convolve,
    ConvInputGradient: patches.convolve_transposed,
    ConvKernelGradient: patches.kernel_gradient,
    MaxPool: patches.max_pool,
    MaxUnpool: patches.max_unpool,
    Part: layouts.part,
    Random: noise.seeded,
    TakeAtArgmax: patches.take_at_argmax,
    Unslice: layouts.unslice,
}
"""Each makes a node of other primitives, where no rule serves. The last resort is its body."""


def _entry(table: dict[type[Primitive], _Entry], op: Primitive) -> _Entry | None:
    return next(filter(None, map(table.get, type(op).__mro__)), None)


def has_form(op: Primitive) -> bool:
    """Say whether a primitive has a rule. Any other is expanded into its body, if it has one."""
    return _entry(_RULES, op) is not None


def lower(builder: Builder, node: Tensor) -> Value:
    """Add the operators that compute a node from its inputs."""
    rule = _entry(_RULES, node.op)
    value = rule(builder, node, node.op) if rule else None
    return value or builder.value(_composed(node))


def _composed(node: Tensor) -> Tensor:
    source = node.inputs[0] if isinstance(node.op, Result) else node
    if source is not node and isinstance(source.op, MaxPool):
        return patches.max_pool_argmax(source, source.op)
    if composition := _entry(_COMPOSITIONS, node.op):
        return composition(node, node.op)
    if (body := source.op.body(*source.inputs)) is None:
        raise ValueError(f"export: the operation {source.op.label} cannot be written in ONNX")
    return body[node.op.index if isinstance(node.op, Result) else 0]
