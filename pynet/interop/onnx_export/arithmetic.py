"""The ONNX form of elementwise operations, reductions and products."""

from pynet import ops
from pynet.interop.onnx_export.builder import Builder, Value, held, natural
from pynet.interop.onnx_export.layouts import sizes_of
from pynet.ir import dtypes
from pynet.ir.leaves import Variable
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import OPCODES, Cast, Map
from pynet.ops.linear import MatMul, is_dense
from pynet.ops.probability import Softmax
from pynet.ops.reduction import Reduce
from pynet.ops.sampling import Random


def elementwise(builder: Builder, node: Tensor, op: Map) -> Value:
    """Apply an instruction in whatever order the inputs are held."""
    facts = OPCODES[op.opcode]
    if op.opcode == "relu" and node.dtype not in dtypes.FLOATS:
        return builder.value(ops.maximum(node.inputs[0], 0))
    order = builder.order_of(*node.inputs)
    names = [builder.get(x, order) for x in node.inputs]
    if op.opcode == "where":
        names[0] = builder.get(node.inputs[0], order, "bool")
    if op.opcode == "not_equal":
        result = builder.emit("Not", builder.emit("Equal", *names))
    elif op.opcode == "floor_divide":
        result = _floor_divide(builder, node, *names)
    elif op.opcode == "mod":
        result = _mod(builder, node, *names)
    else:
        result = builder.emit(facts.onnx, *names)
    return Value(result, order, "bool") if facts.compares else held(result, node, order)


def _mod(builder: Builder, node: Tensor, a: str, b: str) -> str:
    """Return the remainder with the sign of b. ONNX gives that of floats the sign of a."""
    if node.dtype not in dtypes.FLOATS:
        return builder.emit("Mod", a, b)
    rest = builder.emit("Mod", a, b, fmod=1)
    agreement = builder.emit("Mul", rest, builder.emit("Sign", b))
    opposed = builder.emit("Less", agreement, builder.array(0, node.dtype))
    return builder.emit("Where", opposed, builder.emit("Add", rest, b), rest)


def _floor_divide(builder: Builder, node: Tensor, a: str, b: str) -> str:
    quotient = builder.emit("Div", builder.emit("Sub", a, _mod(builder, node, a, b)), b)
    return builder.emit("Round", quotient) if node.dtype in dtypes.FLOATS else quotient


def cast(builder: Builder, node: Tensor, op: Cast) -> Value:
    """Convert straight from the type in which the input is held."""
    (x,) = node.inputs
    order = builder.order_of(x)
    return held(builder.get(x, order, dtypes.STORED_AS[op.dtype]), node, order)


def reduce(builder: Builder, node: Tensor, op: Reduce) -> Value:
    """Reduce some axes. The others stay in their order."""
    (x,) = node.inputs
    order = builder.order_of(x)
    source, axes = builder.get(x, order), [order.index(axis) for axis in op.axes]
    if op.kind == "argmax":
        result = builder.emit("ArgMax", source, axis=axes[0], keepdims=0)
    else:
        result = builder.emit(f"Reduce{op.kind.title()}", source, builder.array(axes), keepdims=0)
    kept = [axis for axis in order if axis not in op.axes]
    return held(result, node, tuple(map(sorted(kept).index, kept)))


def softmax(builder: Builder, node: Tensor, op: Softmax) -> Value:
    """Normalize the last axis, wherever it is held."""
    (x,) = node.inputs
    order, operator = builder.order_of(x), "LogSoftmax" if op.log else "Softmax"
    result = builder.emit(operator, builder.get(x, order), axis=order.index(x.ndim - 1))
    return held(result, node, order)


def _matrices(builder: Builder, x: Tensor, transposed: bool) -> str:
    *stack, rows, columns = natural(x.ndim)
    return builder.get(x, (*stack, columns, rows) if transposed else None)


def matmul(builder: Builder, node: Tensor, op: MatMul) -> Value:
    """Multiply. A dense layer on images whose channels come first is a 1×1 convolution."""
    a, b = node.inputs
    if is_dense(node) and (order := builder.order_of(a)) == (0, 3, 1, 2) and builder.is_fixed(b):
        kernel = builder.get(b, (2, 3, 0, 1) if op.transpose_b else (3, 2, 0, 1))
        return held(builder.emit("Conv", builder.get(a, order), kernel), node, order)
    factors = _matrices(builder, a, op.transpose_a), _matrices(builder, b, op.transpose_b)
    return held(builder.emit("MatMul", *factors), node)


def random(builder: Builder, node: Tensor, op: Random) -> Value:
    """Draw from the same distribution, with the runtime's own generator."""
    if not isinstance(node.inputs[0], Variable):
        raise ValueError("export: Random with a fixed seed needs a shape that is fully known")
    zeros = builder.emit("ConstantOfShape", builder.vector(sizes_of(node)))
    return held(builder.emit("RandomNormalLike" if op.normal else "RandomUniformLike", zeros), node)
