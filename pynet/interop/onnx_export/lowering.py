"""Chooses the ONNX form of each primitive."""

from collections.abc import Callable
from typing import Any

from pynet.graph.tensor import Primitive, Tensor
from pynet.interop.onnx_export import arithmetic, layouts, windows
from pynet.interop.onnx_export.builder import Builder, Value
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.creation import Range
from pynet.ops.elementwise import Cast, Map
from pynet.ops.linear import BatchedMatmul, Dense, OuterSum
from pynet.ops.lookup import Take
from pynet.ops.pooling import AveragePool, MaxPool
from pynet.ops.probability import Softmax
from pynet.ops.reduction import Reduce
from pynet.ops.sampling import Random
from pynet.ops.shaping import Broadcast, Reshape, Size, Transpose
from pynet.ops.slicing import Concatenate, Slice, Unslice

_RULES: dict[type[Primitive], Callable[[Builder, Tensor, Any], Value]] = {
    AveragePool: windows.pool,
    BatchedMatmul: arithmetic.batched_matmul,
    Broadcast: layouts.broadcast,
    Cast: arithmetic.cast,
    Concatenate: layouts.concatenate,
    Conv: windows.convolve,
    ConvInputGradient: windows.convolve_transposed,
    Dense: arithmetic.dense,
    Map: arithmetic.elementwise,
    MaxPool: windows.pool,
    OuterSum: arithmetic.outer_sum,
    Random: arithmetic.random,
    Range: layouts.count,
    Reduce: arithmetic.reduce,
    Reshape: layouts.reshape,
    Size: layouts.size,
    Slice: layouts.cut,
    Softmax: arithmetic.softmax,
    Take: layouts.take,
    Transpose: layouts.transpose,
    Unslice: layouts.pad,
}


def lower(builder: Builder, node: Tensor) -> Value:
    """Add the operators that compute a node from its inputs."""
    rule = _RULES.get(type(node.op))
    if rule is None:
        raise ValueError(f"export: the operation {node.op.label} cannot be written in ONNX")
    return rule(builder, node, node.op)
