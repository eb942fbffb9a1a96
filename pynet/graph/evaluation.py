"""Computes a tensor's value at once, as in `a.assign(0.99 * a + 0.01 * b)`.

Variables and constants are fed, so all expressions of one structure share a program.
"""

from collections.abc import Mapping

from pynet._recent import Recent
from pynet._typing import Array, TensorLike
from pynet.compiler import Computation
from pynet.graph.function import Function, checked_feed
from pynet.graph.jacobians import JacRev
from pynet.ir import tracing
from pynet.ir.leaves import Variable, placeholder, value_of
from pynet.ir.rewriting import substitute
from pynet.ir.structure import structure_of
from pynet.ir.tensor import Tensor
from pynet.ops.sampling import Random

_computations: Recent[Computation] = Recent(8, lambda computation: computation.bytes)


def evaluate(x: Tensor, feeds: Mapping[Tensor, TensorLike], draws: bool = True) -> Array:
    """See `Tensor.eval`. Unless it `draws`, it leaves the random generators where they are."""
    inputs = list(feeds)
    if not all(isinstance(fed, Tensor) for fed in inputs):
        raise TypeError(
            f"eval: feeds are by tensor, but their keys are not a list of tensors: {inputs!r}"
        )
    key, arguments, nodes = structure_of(inputs, [x])
    if (trace := tracing.current()) is not None:
        trace.copied.update(node for node in arguments if isinstance(node, Variable))
    if any(isinstance(x.op, JacRev) or (draws and isinstance(x.op, Random)) for x in nodes):
        result: Array = Function(inputs, x, {})(*feeds.values())  # these need more than feeds
        return result
    if (computation := _computations.get(key)) is None:
        fed = {leaf: placeholder(leaf.shape, leaf.dtype) for leaf in (*inputs, *arguments)}
        computation = _computations.keep(key, Computation([*fed.values()], substitute([x], fed)))
    given = map(checked_feed, inputs, feeds.values())
    return computation((*given, *map(value_of, arguments)))[0]
