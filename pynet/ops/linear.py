"""Matrix products."""

from collections.abc import Sequence

from pynet._typing import Shape, TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import eager
from pynet.ir.shapes import broadcast_shapes, merge_shapes
from pynet.ir.tensor import Along, Gradients, Primitive, Tensor
from pynet.ops import elementwise, reduction, shaping
from pynet.ops.elementwise import unify
from pynet.ops.shaping import Transpose, sum_to

__all__ = ["matmul"]


def _check_depths(a: Tensor, b: Tensor, first: Shape, second: Shape) -> None:
    if merge_shapes(first, second) is None:
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} don't align: {first} is not {second}"
        )


class MatMul(Primitive):
    """The product of each pair of matrices in two batches, whose leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        a, b = inputs
        rows, depth = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        b_depth, columns = b.shape[:-3:-1] if self.transpose_b else b.shape[-2:]
        _check_depths(a, b, (depth,), (b_depth,))
        return (*broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]), rows, columns), a.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        (a, b), flip_a, flip_b = node.inputs, self.transpose_a, self.transpose_b
        of_a = of_b = None
        if wanted[0]:
            product = MatMul(flip_b, True) if flip_a else MatMul(False, not flip_b)
            of_a = product(b, upstream) if flip_a else product(upstream, b)
            of_a = sum_to(of_a, a) if b.ndim > 2 else of_a
        if wanted[1]:
            if is_dense(node):  # one large product, not a sum of small ones
                a, upstream = as_matrix(a), as_matrix(upstream)
            of_b = MatMul(True, flip_a)(upstream, a) if flip_b else MatMul(not flip_a)(a, upstream)
            of_b = sum_to(of_b, b) if a.ndim > 2 else of_b
        return of_a, of_b

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        is_last = self.transpose_b if index else not self.transpose_a
        return "sum" if axis == node.inputs[index].ndim - (1 if is_last else 2) else "maps"


def is_dense(node: Tensor) -> bool:
    """Say whether a node multiplies the last axis of one tensor by a single matrix."""
    return isinstance(node.op, MatMul) and not node.op.transpose_a and node.inputs[1].ndim == 2


def is_weight_gradient(node: Tensor) -> bool:
    """Say whether a node is AᵀB for two matrices, as the gradient of a dense kernel is."""
    op = node.op
    return isinstance(op, MatMul) and op.transpose_a and not op.transpose_b and node.ndim == 2


def as_matrix(x: Tensor) -> Tensor:
    """Return x with all axes but the last merged into one."""
    rows = shaping.size(x, range(x.ndim - 1))
    return x if x.ndim == 2 else shaping.reshape(x, (rows, shaping.shape(x)[-1]))


def _peel(x: Tensor) -> tuple[Tensor, bool]:
    """Look through a swap of the last two axes, which a product can do for free."""
    swap = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    return (x.inputs[0], True) if isinstance(x.op, Transpose) and x.op.axes == swap else (x, False)


@eager(2)
def matmul(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Return x1 @ x2, with NumPy's rules for vectors and for stacks of matrices."""
    a, b = unify(x1, x2, at_least="number")
    if not a.shape or not b.shape:
        raise ValueError(f"matmul: needs at least one axis, but got shapes {a.shape} and {b.shape}")
    _check_depths(a, b, a.shape[-1:], b.shape[-2:][:1])
    if b.ndim == 1:
        return shaping.squeeze(matmul(a, shaping.expand_dims(b, -1)), -1)
    if a.ndim == 1:
        return shaping.squeeze(matmul(shaping.expand_dims(a, 0), b), -2)
    if a.dtype not in dtypes.FLOATS:
        return elementwise.cast(reduction.sum(a[..., None] * b[..., None, :, :], -2), a.dtype)
    (left, flip_a), (right, flip_b) = _peel(a), _peel(b)
    if b.ndim == 2 and flip_a:  # keep to the two forms that have the best kernels
        return MatMul(True)(left, b) if a.ndim == 2 else MatMul(False, flip_b)(a, right)
    return MatMul(flip_a, flip_b)(left, right)
