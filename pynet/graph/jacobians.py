"""Jacobians and Hessians, as one reverse pass that is run once for each element of the result."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from pynet import ops
from pynet._typing import Shape
from pynet.graph.autodiff import backpropagate, check_differentiable, check_scalar, grad
from pynet.ir.dispatch import recorded
from pynet.ir.leaves import is_symbolic, placeholder
from pynet.ir.tensor import Gradients, Primitive, Tensor, in_order


class JacRev(Primitive):
    """The values of `loop_body` as the placeholder `seed` goes through all unit vectors, stacked.

    Its inputs are what the body reads besides the seed. `Function` runs the loop.
    """

    seed: Tensor
    loop_body: Tensor
    sizes: tuple[Any, ...]
    """The shape of the result, as `ops.shape` gives it."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        raise ValueError(
            "a Jacobian or Hessian can be computed by graph.function and eval, but not within a "
            "model's step. Use graph.grad there."
        )

    def key(self) -> Hashable:
        return id(self)

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        rank, sources = self.seed.ndim, list(itertools.compress(node.inputs, wanted))
        for_body = ops.tensordot(self.seed, upstream, rank)
        terms = backpropagate(self.loop_body, for_body, sources, leaves=set(node.inputs))
        sums = {
            x: ops.sum(_jacrev(self.seed, term, (*self.sizes[:rank], *ops.shape(x))), range(rank))
            for x, term in zip(sources, terms, strict=True)
            if term is not None
        }
        return list(map(sums.get, node.inputs))


def _jacrev(seed: Tensor, body: Tensor, sizes: tuple[Any, ...]) -> Tensor:
    varying, read = {seed}, [body]
    for node in in_order([body]):
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
            read += node.inputs
    read += [size for size in sizes if isinstance(size, Tensor)]
    inputs = tuple(dict.fromkeys(x for x in read if x not in varying))
    shape = tuple(None if is_symbolic([size]) else size for size in sizes)
    return Tensor(JacRev(seed, body, sizes), inputs, shape, body.dtype)


@recorded(2)
def jacobian(y: Tensor, x: Tensor) -> Tensor:
    """Return the derivative of each element of `y` by each of `x`, with shape y.shape + x.shape.

    Computing it takes one reverse pass for each element of `y`.
    """
    check_differentiable("jacobian", [y, x])
    seed = placeholder(y.shape, y.dtype)
    (row,) = backpropagate(y, seed, [x])
    return _jacrev(seed, ops.zeros_like(x) if row is None else row, ops.shape(y) + ops.shape(x))


@recorded(2)
def hessian(loss: Tensor, w: Tensor) -> Tensor:
    """Return the second derivatives of a scalar, with shape w.shape + w.shape."""
    check_differentiable("hessian", [loss, w])
    check_scalar("hessian", loss)
    return jacobian(grad(loss, [w])[0], w)
