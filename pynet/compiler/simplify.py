"""Rewrites that serve every back end. None changes a bit of a finite result."""

from collections.abc import Sequence

from pynet.compiler.rewriting import Uses, like, rewrite
from pynet.compiler.sparse import keep_sparse
from pynet.graph.leaves import scalar_value
from pynet.graph.tensor import Tensor, known_size
from pynet.ops.elementwise import Map
from pynet.ops.pooling import MaxUnpool
from pynet.ops.shaping import Broadcast, Reshape, Transpose


def simplify(roots: Sequence[Tensor]) -> list[Tensor]:
    """Return the roots of the simplified graph."""
    return rewrite(
        roots,
        drop_identities,
        _merge_rearrangements,
        _sink_transposes,
        _gate_early,
        _mask_late,
        keep_sparse,
    )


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
        case Map("negative") if node.inputs[0].op.label == "negative":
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
        case Transpose(outer), Transpose(inner):
            return _transposed(x.inputs[0], tuple(inner[axis] for axis in outer))
    return None


def _transposed(x: Tensor, axes: tuple[int, ...]) -> Tensor:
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


def _gate_early(node: Tensor, uses: Uses) -> Tensor | None:
    """Apply ReLU's gradient before the gradient of the max-pool or reshape that followed the ReLU.

    A winner is positive exactly if its maximum is, and there are fewer maxima.
    """
    if node.op.label != "gate":
        return None
    gradient, opener = node.inputs
    if gradient.shape != opener.shape or uses[gradient] > 1:
        return None
    if isinstance(gradient.op, MaxUnpool):
        values, winners = gradient.inputs
        maxima = winners.inputs[0]
        if maxima.inputs[0] is opener:
            return like(node, gradient.op, _gated(values, maxima), winners)
    return _gated(gradient, opener) if isinstance(gradient.op, Reshape) else None


def _gated(gradient: Tensor, opener: Tensor) -> Tensor:
    inner = gradient.inputs[0] if isinstance(gradient.op, Reshape) else gradient
    assert known_size(inner.shape) == known_size(opener.shape)
    return reshaped(like(inner, Map("gate"), inner, reshaped(opener, inner.shape)), gradient.shape)


def _mask_late(node: Tensor, uses: Uses) -> Tensor | None:
    """Zero a gradient after the arithmetic on it, so that the unused side of `where` may be NaN."""
    label = node.op.label
    masked = [x for x in node.inputs if x.op.label == "mask" and x.shape == node.shape]
    if not masked:
        return None
    condition = masked[0].inputs[1]
    if label in ("add", "subtract"):
        if len(masked) < 2 or masked[1].inputs[1] is not condition:
            return None
    elif label == "multiply" or (label in ("divide", "negative") and masked[0] is node.inputs[0]):
        del masked[1:]
    else:
        return None
    bare = [x.inputs[0] if any(x is one for one in masked) else x for x in node.inputs]
    return like(node, Map("mask"), like(node, node.op, *bare), condition)
