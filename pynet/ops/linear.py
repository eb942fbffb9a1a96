"""Matrix products."""

from __future__ import annotations

from pynet import ops
from pynet._typing import Shape, TensorLike, override
from pynet.graph import dtypes
from pynet.graph.eager import eager
from pynet.graph.tensor import Primitive, Tensor
from pynet.ops.elementwise import unify
from pynet.ops.shaping import Transpose, broadcast_shapes, merge_shapes


def _check_depths(a: Tensor, b: Tensor, first: Shape, second: Shape) -> None:
    if merge_shapes(first, second) is None:
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} don't align: {first} is not {second}"
        )


class Dense(Primitive):
    """y[..., j] = Σ_k x[..., k] w[k, j], or w[j, k] if transposed."""

    transposed: bool = False

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x, w = inputs
        depth, columns = w.shape[::-1] if self.transposed else w.shape
        _check_depths(x, w, x.shape[-1:], (depth,))
        return (*x.shape[:-1], columns), x.dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        x, w = node.inputs
        if index == 0:
            return Dense(not self.transposed)(upstream, w)
        return OuterSum()(upstream, x) if self.transposed else OuterSum()(x, upstream)

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return node.ndim > 1 and not node.inputs[1].has_rows


class OuterSum(Primitive):
    """y[i, j] = Σ a[..., i] b[..., j] over all leading axes: the gradient of a dense kernel."""

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        a, b = inputs
        _check_depths(a, b, a.shape[:-1], b.shape[:-1])
        return (a.shape[-1], b.shape[-1]), a.dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        return Dense(transposed=index == 0)(node.inputs[1 - index], upstream)

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return all(x.has_rows and x.ndim > 1 for x in node.inputs)


class BatchedMatmul(Primitive):
    """The product of each pair of matrices in two stacks of the same shape."""

    transpose_a: bool = False
    transpose_b: bool = False

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        a, b = inputs
        rows, depth = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        b_depth, columns = b.shape[:-3:-1] if self.transpose_b else b.shape[-2:]
        _check_depths(a, b, (*a.shape[:-2], depth), (*b.shape[:-2], b_depth))
        return (*a.shape[:-2], rows, columns), a.dtype

    @override
    def gradient(self, node: Tensor, upstream: Tensor, index: int) -> Tensor:
        a, b = node.inputs
        if index == 0:
            if self.transpose_a:
                return BatchedMatmul(self.transpose_b, True)(b, upstream)
            return BatchedMatmul(False, not self.transpose_b)(upstream, b)
        if self.transpose_b:
            return BatchedMatmul(True, self.transpose_a)(upstream, a)
        return BatchedMatmul(not self.transpose_a, False)(a, upstream)

    @override
    def keeps_rows(self, node: Tensor) -> bool:
        return all(x.has_rows for x in node.inputs)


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
        return ops.squeeze(matmul(a, ops.expand_dims(b, -1)), -1)
    if a.ndim == 1:
        return ops.squeeze(matmul(ops.expand_dims(a, 0), b), -2)
    if a.dtype not in dtypes.FLOATS:
        return ops.cast(ops.sum(a[..., None] * b[..., None, :, :], -2), a.dtype)
    if b.ndim == 2:
        (left, a_swapped), (right, b_swapped) = _peel(a), _peel(b)
        return OuterSum()(left, b) if a_swapped and a.ndim == 2 else Dense(b_swapped)(a, right)
    if a.shape[:-2] != b.shape[:-2] or None in a.shape[1:-2]:
        broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
        stack = ops.shape(ops.sum(a, (-2, -1)) + ops.sum(b, (-2, -1)))  # never computed
        a, b = (ops.broadcast_to(x, (*stack, *ops.shape(x)[-2:])) for x in (a, b))
    (left, a_swapped), (right, b_swapped) = _peel(a), _peel(b)
    return BatchedMatmul(a_swapped, b_swapped)(left, right)
