"""The ONNX form of sorting."""

import math

from pynet import ops
from pynet.interop.onnx_export.builder import Builder, Value, held
from pynet.interop.onnx_export.layouts import sizes_of
from pynet.ir.tensor import Tensor
from pynet.ops.sorting import Argsort, Reorder, RestoreOrder


def argsort(builder: Builder, node: Tensor, op: Argsort) -> Value:
    """Apply TopK, which keeps ties in order but has no rule for NaN."""
    (x,) = node.inputs
    length = ops.shape(x)[-1]
    count = length if op.count is None else op.count
    if node.shape[-1] == 0:  # which TopK refuses
        return builder.value(ops.zeros_like(x[..., :0], "int32"))

    def first(keys: str, k: int | Tensor) -> str:
        inputs = keys, builder.vector([k])
        return builder.emit_several("TopK", 2, *inputs, axis=-1, largest=int(op.descending))[1]

    if x.dtype == "float32":  # float64 has room for NaN above infinity
        x = ops.where(ops.isnan(x), math.inf, ops.clip(ops.cast(x, "float64"), None, 1e300))
    elif x.dtype == "float64":  # sort the numbers, and then set NaN apart
        order = first(builder.get(ops.where(ops.isnan(x), 0, x)), length)
        is_nan = builder.emit("GatherElements", builder.get(ops.isnan(x)), order, axis=-1)
        return held(builder.emit("GatherElements", order, first(is_nan, count), axis=-1), node)
    return held(first(builder.get(x), count), node)


def reorder(builder: Builder, node: Tensor, op: Reorder) -> Value:
    """Pick along the last axis."""
    return held(builder.emit("GatherElements", *map(builder.get, node.inputs), axis=-1), node)


def restore_order(builder: Builder, node: Tensor, op: RestoreOrder) -> Value:
    """Write into zeros along the last axis."""
    values, order = map(builder.get, node.inputs[:2])
    zeros = builder.emit("Expand", builder.array(0, node.dtype), builder.vector(sizes_of(node)))
    return held(builder.emit("ScatterElements", zeros, order, values, axis=-1), node)
