"""Chooses the ONNX form of each primitive."""

from collections.abc import Callable
from typing import Any

from pynet.interop.onnx_export import arithmetic, layouts, windows
from pynet.interop.onnx_export.builder import Builder, Value
from pynet.ir.tensor import Primitive, Result, Tensor
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.creation import Range
from pynet.ops.elementwise import OPCODES, Cast, Map
from pynet.ops.linear import MatMul
from pynet.ops.lookup import Take
from pynet.ops.pooling import Pool
from pynet.ops.probability import Softmax
from pynet.ops.reduction import Reduce
from pynet.ops.sampling import Random
from pynet.ops.shaping import Broadcast, Reshape, Size, Transpose
from pynet.ops.slicing import Concatenate, Slice, Unslice

_RULES: dict[type[Primitive], Callable[[Builder, Tensor, Any], Value]] = {
    Broadcast: layouts.broadcast,
    Cast: arithmetic.cast,
    Concatenate: layouts.concatenate,
    Conv: windows.convolve,
    ConvInputGradient: windows.convolve_transposed,
    MatMul: arithmetic.matmul,
    Map: arithmetic.elementwise,
    Pool: windows.pool,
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


def _rule_for(op: Primitive) -> Callable[[Builder, Tensor, Any], Value] | None:
    return next(filter(None, map(_RULES.get, type(op).__mro__)), None)


def has_form(op: Primitive) -> bool:
    """Say whether ONNX has operators for a primitive. Any other is expanded into its body."""
    return OPCODES[op.opcode].body is None if isinstance(op, Map) else _rule_for(op) is not None


def lower(builder: Builder, node: Tensor) -> Value:
    """Add the operators that compute a node from its inputs."""
    rule = _rule_for(node.op)
    if rule is None:
        op = node.inputs[0].op if isinstance(node.op, Result) else node.op
        raise ValueError(f"export: the operation {op.label} cannot be written in ONNX")
    return rule(builder, node, node.op)
