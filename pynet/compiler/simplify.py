"""Rewrites that serve every back end. None changes a bit of a finite result."""

from collections.abc import Sequence

from pynet.compiler.pruning import prune_loops
from pynet.compiler.sparse import keep_sparse
from pynet.ir.leaves import scalar_value
from pynet.ir.rewriting import Uses, like, rewrite
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import Map, opcode_of
from pynet.ops.pooling import MaxUnpool
from pynet.ops.shaping import Broadcast, Reshape, Transpose


def simplify(roots: Sequence[Tensor]) -> list[Tensor]:
    """Return the roots of the simplified graph."""
    layout = drop_identities, _merge_rearrangements, _sink_transposes
    return rewrite(prune_loops(roots), *layout, _relu_gradient_first, mask_late, keep_sparse)


def drop_identities(node: Tensor, uses: Uses | None = None) -> Tensor | None:
    """Rewrite x * 1, x / 1, x - 0 and -(-x) as x."""
    match node.op:
        case Map("multiply"):
            for kept, other in (node.inputs, node.inputs[::-1]):
                if scalar_value(other) == 1:
                    return kept
        case Map("divide") if scalar_value(node.inputs[1]) == 1:
            return node.inputs[0]
        case Map("subtract") if scalar_value(node.inputs[1]) == 0:
            return node.inputs[0]
        case Map("negative") if opcode_of(node.inputs[0]) == "negative":
            return node.inputs[0].inputs[0]
    return None


def reshaped(x: Tensor, shape: tuple[int | None, ...]) -> Tensor:
    """Return x in a shape of the same size, and with the same rows."""
    if isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x if x.shape == shape else Tensor(Reshape(shape), (x,), shape, x.dtype)


def _merge_rearrangements(node: Tensor, uses: Uses) -> Tensor | None:
    if not isinstance(node.op, Reshape | Broadcast | Transpose):
        return None
    (x,) = node.inputs
    match node.op, x.op:
        case Reshape(), Broadcast() if not x.inputs[0].shape:
            return like(node, Broadcast(node.shape), x.inputs[0])
        case Reshape(), _:
            return reshaped(x, node.shape)
        case Broadcast(), _ if x.shape == node.shape:
            return x
        case Transpose(outer), Transpose():
            return transposed(x, outer)
    return None


def transposed(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return x with its axes in another order, by one permutation at most."""
    if isinstance(x.op, Transpose):
        inner = x.op.axes
        x, axes = x.inputs[0], tuple(inner[axis] for axis in axes)
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


def _sink_transposes(node: Tensor, uses: Uses) -> Tensor | None:
    """Move transposes past elementwise nodes, so that those between two layers cancel."""
    if not isinstance(node.op, Map):
        return None
    arrays = [x for x in node.inputs if x.shape]
    order = arrays[0].op if arrays else None
    if not isinstance(order, Transpose) or any(x.op.key() != order.key() for x in arrays):
        return None
    return order(node.op(*(x.inputs[0] if x.shape else x for x in node.inputs)))


def _relu_gradient_first(node: Tensor, uses: Uses) -> Tensor | None:
    """Apply ReLU's gradient before the gradient of the max-pool or reshape that followed the ReLU.

    The cell at an argmax is positive exactly if the maximum is, and there are fewer maxima.
    """
    if opcode_of(node) != "relu_gradient":
        return None
    gradient, activation = node.inputs
    if gradient.shape != activation.shape or uses[gradient] > 1:
        return None
    if isinstance(gradient.op, MaxUnpool):
        values, argmax = gradient.inputs
        maxima = argmax.inputs[0]
        if maxima.inputs[0] is activation:
            return like(node, gradient.op, _through_relu(values, maxima), argmax)
    return _through_relu(gradient, activation) if isinstance(gradient.op, Reshape) else None


def _through_relu(gradient: Tensor, activation: Tensor) -> Tensor:
    inner = gradient.inputs[0] if isinstance(gradient.op, Reshape) else gradient
    assert known_size(inner.shape) == known_size(activation.shape)
    return reshaped(
        like(inner, Map("relu_gradient"), inner, reshaped(activation, inner.shape)), gradient.shape
    )


def mask_late(node: Tensor, uses: Uses) -> Tensor | None:
    """Zero a gradient after the arithmetic on it, so that the unused side of `where` may be NaN."""
    opcode = opcode_of(node)
    masked = [x for x in node.inputs if opcode_of(x) == "mask" and x.shape == node.shape]
    if not masked:
        return None
    condition = masked[0].inputs[1]
    if opcode in ("add", "subtract"):
        if len(masked) < 2 or masked[1].inputs[1] is not condition:
            return None
    elif opcode == "multiply" or (opcode in ("divide", "negative") and masked[0] is node.inputs[0]):
        del masked[1:]
    else:
        return None
    bare = [x.inputs[0] if any(x is one for one in masked) else x for x in node.inputs]
    return like(node, Map("mask"), like(node, node.op, *bare), condition)
