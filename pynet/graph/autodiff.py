"""Reverse-mode differentiation."""

from collections.abc import Container, Sequence

from pynet import ops
from pynet.graph.loop_gradients import loop_gradients
from pynet.ir import dtypes, tracing
from pynet.ir.dispatch import recorded, unrecorded
from pynet.ir.loops import Scan
from pynet.ir.readings import refuse_readings
from pynet.ir.rewriting import between
from pynet.ir.tensor import Alias, Constant, Gradients, Primitive, Result, Tensor, in_order, scoped
from pynet.ops.shaping import StopGradient
from pynet.ops.slicing import add_up


def backpropagate(
    y: Tensor, upstream: Tensor, xs: Sequence[Tensor], leaves: Container[Tensor] = frozenset()
) -> list[Tensor | None]:
    """Return the gradient of `sum(y * upstream)` for each x, or None if y doesn't depend on it.

    No gradient flows on through the tensors in `leaves`.
    """
    return _propagate([(y, upstream)], xs, leaves)


def _propagate(
    seeds: Sequence[tuple[Tensor, Tensor]],
    xs: Sequence[Tensor],
    leaves: Container[Tensor] = frozenset(),
) -> list[Tensor | None]:
    """Like `backpropagate`, for the sum over several pairs of (y, upstream)."""
    ys = [y for y, _ in seeds]
    affected, order = set(xs), between(leaves, ys)
    if any(isinstance(node.op, Constant) and node.op.origin for node in order):
        refuse_readings(_differentiable(ys, leaves), xs, "no gradient passes")
    for node in order:
        if node.dtype in dtypes.FLOATS and not affected.isdisjoint(node.inputs):
            affected.add(node)
    terms: dict[tuple[Tensor, int], list[Tensor]] = {}
    for y, upstream in seeds:
        terms.setdefault(_as_result(y), []).append(upstream)

    def gradient(node: Tensor, index: int = 0) -> Tensor | None:
        if len(found := terms.get((node, index), [])) > 1:
            found[:] = [add_up(found)]
        return found[0] if found else None

    makers = trace.gradient_of if (trace := tracing.current()) else {}
    with unrecorded():
        for node in reversed(order):
            wanted = [source in affected for source in node.inputs]
            if isinstance(node.op, Result) or not any(wanted):
                continue
            with scoped((node.scope[0], "backward")):
                count = 1 + len(node.op.further_results(node))
                upstreams = [gradient(node, index) for index in range(count)]
                if all(x is None for x in upstreams):
                    continue
                found = _vjp(node, upstreams, wanted)
            for source, term, is_wanted in zip(node.inputs, found, wanted, strict=False):
                if is_wanted and term is not None:
                    terms.setdefault(_as_result(source), []).append(term)
                    makers.setdefault(term, node)
        results = []
        for x in xs:
            listed = terms.get(_as_result(x))
            with scoped((listed[-1].scope[0] if listed else "", "backward")):
                results.append(gradient(*_as_result(x)))
    return results


def _as_result(x: Tensor) -> tuple[Tensor, int]:
    return (x.inputs[0], x.op.index) if isinstance(x.op, Result) else (x, 0)


def _vjp(node: Tensor, upstreams: list[Tensor | None], wanted: list[bool]) -> Gradients:
    """Apply a primitive's own rule or, if it has none, differentiate its body."""
    op = node.op
    if isinstance(op, Scan):
        return loop_gradients(node, upstreams[1:], wanted, _propagate)
    if type(op).vjp is Primitive.vjp:
        inputs = [Alias()(x) for x in node.inputs]  # one tensor may be several of them
        if (body := op.body(*inputs)) is not None:
            seeds = [(y, g) for y, g in zip(body, upstreams, strict=True) if g is not None]
            return _propagate(seeds, inputs, set(inputs))
    return op.vjp(node, upstreams[0] if len(upstreams) == 1 else tuple(upstreams), wanted)


def _differentiable(ys: list[Tensor], leaves: Container[Tensor]) -> list[Tensor]:
    """Return the nodes that the gradients of these could reach."""

    def inputs_of(node: Tensor) -> Sequence[Tensor]:
        stops = node in leaves or node.dtype not in dtypes.FLOATS
        return () if stops or isinstance(node.op, StopGradient) else node.inputs

    return in_order(ys, inputs_of)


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


@recorded(2)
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
