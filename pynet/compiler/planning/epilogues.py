"""Moves bias, ReLU and ReLU's gradient into the product that precedes them."""

from collections.abc import Hashable

from pynet.compiler.sparse import SparseProduct
from pynet.ir.rewriting import Uses, like
from pynet.ir.tensor import Primitive, Tensor
from pynet.ops.convolution import Conv
from pynet.ops.elementwise import Map
from pynet.ops.linear import MatMul, is_dense


class Fused(Primitive):
    """(a, b, [bias], [relu_gradient]) → a product, finished while its sums are in registers."""

    product: Primitive
    bias: bool = False
    relu: bool = False
    relu_gradient: bool = False

    def of(self, product: Primitive) -> "Fused":
        """Return the same epilogue on another product."""
        return Fused(product, self.bias, self.relu, self.relu_gradient)

    def flags(self) -> dict[str, bool]:
        """Return the kernel's parameters: see csrc/kernels/epilogue.h."""
        return {"bias": self.bias, "relu": self.relu, "relu_gradient": self.relu_gradient}

    def key(self) -> Hashable:
        return Fused, self.product.key(), self.bias, self.relu, self.relu_gradient


def fuse_epilogue(node: Tensor, uses: Uses) -> Tensor | None:
    """Wrap each product in `Fused`, and extend one with the node if it is the only reader."""
    match node.op:
        case MatMul() | SparseProduct() if isinstance(node.op, SparseProduct) or is_dense(node):
            return like(node, Fused(node.op), *node.inputs)
        case Conv(groups=groups) if groups == 1 or node.inputs[1].shape[2:] != (1, groups):
            return like(node, Fused(node.op), *node.inputs)
        case Map("add" | "relu" | "relu_gradient" as opcode):
            x, other = node.inputs[0], node.inputs[-1]
            if opcode == "add" and not isinstance(x.op, Fused):
                x, other = other, x
            op = x.op
            if (
                not isinstance(op, Fused)
                or uses[x] > 1
                or x.shape != node.shape
                or op.relu_gradient
                or op.relu
            ):
                return None
            if opcode == "relu":
                return _extended(x, Fused(op.product, op.bias, relu=True))
            if opcode == "relu_gradient" and other.shape == x.shape:
                return _extended(x, Fused(op.product, op.bias, relu_gradient=True), other)
            if opcode == "add" and not op.bias and other.shape == x.shape[-1:]:
                return _extended(x, Fused(op.product, bias=True), other)
    return None


def _extended(product: Tensor, op: Fused, *operands: Tensor) -> Tensor:
    return like(product, op, *product.inputs, *operands)
