"""The ONNX form of elementwise operations, reductions and products."""

import math

from pynet import ops
from pynet.compiler.planning.bytecode import wraps
from pynet.interop.onnx_export.builder import Builder, Operator, Value, held, natural
from pynet.interop.onnx_export.formulas import FORMULAS
from pynet.interop.onnx_export.layouts import sizes_of
from pynet.ir import dtypes
from pynet.ir.leaves import as_tensor
from pynet.ir.rewriting import Uses
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import OPCODES, Cast, Map, mask, opcode_of
from pynet.ops.linear import MatMul, is_dense
from pynet.ops.probability import Softmax
from pynet.ops.reduction import Reduce
from pynet.ops.sequences import CumulativeSum
from pynet.ops.shaping import SumTo


def elementwise(builder: Builder, node: Tensor, op: Map) -> Value | None:
    """Apply an instruction in whatever order the inputs are held."""
    if wraps(node):
        wide = op(*(ops.cast(x, "int64") for x in node.inputs))
        return builder.value(ops.cast(wide, node.dtype))
    if op.opcode in FORMULAS and (formula := FORMULAS[op.opcode](*node.inputs)) is not None:
        return builder.value(formula)
    if (facts := OPCODES[op.opcode]).body is not None:
        return None
    order = builder.order_of(*node.inputs)
    names = [builder.get(x, order) for x in node.inputs]
    if op.opcode == "where":
        names[0] = builder.get(node.inputs[0], order, "bool")
    if op.opcode == "not_equal":
        result = builder.emit("Not", builder.emit("Equal", *names))
    else:
        result = builder.emit(facts.onnx, *names)
    return Value(result, order, "bool") if facts.compares else held(result, node, order)


def operator(builder: Builder, node: Tensor, op: Operator) -> Value:
    """Apply one of ONNX's operators in whatever order the inputs are held."""
    order = builder.order_of(*node.inputs)
    names = [builder.get(x, order) for x in node.inputs]
    return held(builder.emit(op.name, *names, **dict(op.attributes)), node, order)


def cast(builder: Builder, node: Tensor, op: Cast) -> Value:
    """Convert straight from the type in which the input is held."""
    (x,) = node.inputs
    order = builder.order_of(x)
    dtype = op.dtype if wraps(node) else dtypes.STORED_AS[op.dtype]
    result = builder.get(x, order, dtype)
    if x.dtype in dtypes.FLOATS and op.dtype in dtypes.INTEGERS:
        # Beyond int64, and for NaN, ONNX leaves the result to the processor.
        fits = builder.get(ops.abs(x) < 2.0**63, order, "bool")
        result = builder.emit("Where", fits, result, builder.array(-(2**63)))
    return Value(result, order, dtype)


def reduce(builder: Builder, node: Tensor, op: Reduce) -> Value:
    """Reduce some axes. The others stay in their order."""
    (x,) = node.inputs
    if op.kind == "sum" and x.dtype not in dtypes.FLOATS:
        return builder.value(_exact_sum(x, op.axes))
    order = builder.order_of(x)
    axes = [order.index(axis) for axis in op.axes]

    def over_axes(kind: str, y: Tensor) -> str:
        source = builder.get(y, order)
        if kind == "argmax":
            return builder.emit("ArgMax", source, axis=axes[0], keepdims=0)
        return builder.emit(f"Reduce{kind.title()}", source, builder.array(axes), keepdims=0)

    result = over_axes(op.kind, x)
    if op.kind != "sum" and x.dtype in dtypes.FLOATS:  # in pynet, the first NaN wins
        nans = ops.isnan(x)
        has_nan = builder.cast(over_axes("max", nans), "bool")
        instead = builder.array(math.nan, x.dtype) if op.kind == "max" else over_axes(op.kind, nans)
        result = builder.emit("Where", has_nan, instead, result)
    kept = [axis for axis in order if axis not in op.axes]
    return held(result, node, tuple(map(sorted(kept).index, kept)))


def _exact_sum(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Multiply integers by ones, since onnxruntime's sum rounds them to floats."""
    kept = [size for axis, size in enumerate(ops.shape(x)) if axis not in axes]
    count, last = ops.size(x, axes), range(len(kept), x.ndim)
    terms = ops.reshape(ops.moveaxis(x, axes, last), (math.prod(kept), count))
    return ops.reshape(MatMul()(terms, as_tensor(ops.ones((count, 1), "int64"))), kept)


def sum_to(builder: Builder, node: Tensor, op: SumTo) -> Value:
    """Sum along the axes that turn out to have size 1 in the result."""
    x, sizes = node.inputs[0], sizes_of(node)
    aligned = builder.vector([1] * (x.ndim - node.ndim) + sizes)
    is_summed = builder.emit("Equal", aligned, builder.array(1))
    axes = builder.emit("Compress", builder.array(range(x.ndim)), is_summed)
    total = builder.emit("ReduceSum", builder.get(x), axes, noop_with_empty_axes=1)
    return held(builder.emit("Reshape", total, builder.vector(sizes), allowzero=1), node)


def mask_after_sum(node: Tensor, uses: Uses) -> Tensor | None:
    """Let `mask_late` see past a sum that may turn out to do nothing, as it does in pynet."""
    if not isinstance(node.op, SumTo) or opcode_of(masked := node.inputs[0]) != "mask":
        return None
    condition = ops.broadcast_to(masked.inputs[1], ops.shape(masked))
    does_sum = ops.size(masked) != ops.size(node)
    return mask(node, ops.logical_or(node.op(condition, *node.inputs[1:]), does_sum))


def softmax(builder: Builder, node: Tensor, op: Softmax) -> Value | None:
    """Normalize the last axis, wherever it is held."""
    (x,) = node.inputs
    if op.log and x.dtype == "float64":  # onnxruntime makes numbers of NaN there
        return None
    order, name = builder.order_of(x), "LogSoftmax" if op.log else "Softmax"
    result = builder.emit(name, builder.get(x, order), axis=order.index(x.ndim - 1))
    return held(result, node, order)


def cumulative_sum(builder: Builder, node: Tensor, op: CumulativeSum) -> Value:
    """Add up along an axis, wherever it is held."""
    order = builder.order_of(x := node.inputs[0])
    result = builder.emit("CumSum", builder.get(x, order), builder.array(order.index(op.axis)))
    return held(result, node, order)


def _matrices(builder: Builder, x: Tensor, transposed: bool) -> str:
    *stack, rows, columns = natural(x.ndim)
    return builder.get(x, (*stack, columns, rows) if transposed else None)


def matmul(builder: Builder, node: Tensor, op: MatMul) -> Value:
    """Multiply. A dense layer on images whose channels come first is a 1×1 convolution."""
    a, b = node.inputs
    order = builder.order_of(a)
    if is_dense(node) and order == (0, 3, 1, 2) and builder.is_fixed(b) and a.dtype == "float32":
        kernel = builder.get(b, (2, 3, 0, 1) if op.transpose_b else (3, 2, 0, 1))
        return held(builder.emit("Conv", builder.get(a, order), kernel), node, order)
    factors = _matrices(builder, a, op.transpose_a), _matrices(builder, b, op.transpose_b)
    return held(builder.emit("MatMul", *factors), node)
