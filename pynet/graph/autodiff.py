"""Reverse-mode differentiation."""

from collections.abc import Container, Sequence

from pynet import ops
from pynet.graph import dtypes
from pynet.graph.leaves import Constant
from pynet.graph.readings import refuse_readings
from pynet.graph.tensor import Tensor, in_order, scoped
from pynet.ops.shaping import StopGradient


def backpropagate(
    y: Tensor, upstream: Tensor, xs: Sequence[Tensor], leaves: Container[Tensor] = frozenset()
) -> list[Tensor | None]:
    """Return the gradient of `sum(y * upstream)` for each x, or None if y doesn't depend on it.

    No gradient flows on through the tensors in `leaves`.
    """
    affected = set(xs)
    order = [node for node in in_order([y]) if node not in leaves]
    if any(isinstance(node.op, Constant) and node.op.origin for node in order):
        refuse_readings(_differentiable(y, leaves), xs, "no gradient passes")
    for node in order:
        if node.dtype in dtypes.FLOATS and not affected.isdisjoint(node.inputs):
            affected.add(node)
    gradients = {y: upstream}
    for node in reversed(order):
        if node not in gradients:
            continue
        for index, source in enumerate(node.inputs):
            if source not in affected:
                continue
            with scoped((node.scope[0], "backward")):
                term = node.op.gradient(node, gradients[node], index)
                if term is not None:
                    gradients[source] = gradients[source] + term if source in gradients else term
    return [gradients.get(x) for x in xs]


def _differentiable(y: Tensor, leaves: Container[Tensor]) -> list[Tensor]:
    """Return the nodes that y's gradient could reach."""

    def inputs_of(node: Tensor) -> Sequence[Tensor]:
        stops = node in leaves or node.dtype not in dtypes.FLOATS
        return () if stops or isinstance(node.op, StopGradient) else node.inputs

    return in_order([y], inputs_of)


def check_differentiable(caller: str, tensors: Sequence[Tensor]) -> None:
    """Raise unless all are float tensors."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or tensor.dtype not in dtypes.FLOATS:
            raise TypeError(f"{caller}: needs float tensors, but got {tensor!r}")


def check_scalar(caller: str, y: Tensor) -> None:
    """Raise unless y has one element."""
    if any(size != 1 for size in y.shape):
        raise ValueError(
            f"{caller}: needs a scalar, but got shape {y.shape}. Sum it, or use graph.jacobian."
        )


def grad(y: Tensor, xs: Sequence[Tensor]) -> list[Tensor]:
    """Return the gradient of the scalar `y` with respect to each of `xs`.

    The results are ordinary tensors, which can be differentiated again. Where `y` doesn't depend
    on an x, its gradient is zeros.

    >>> x = pynet.graph.Variable(2.0)
    >>> (slope,) = pynet.graph.grad(x**3, [x])
    >>> float(slope)
    12.0
    """
    if isinstance(xs, Tensor):
        raise TypeError("grad: pass the tensors to differentiate by in a list: grad(y, [x])")
    check_differentiable("grad", [y, *xs])
    check_scalar("grad", y)
    found = backpropagate(y, ops.ones_like(y), xs)
    return [ops.zeros_like(x) if g is None else g for x, g in zip(xs, found, strict=True)]
