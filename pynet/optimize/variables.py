"""Variables as the unknowns of a function. A point is all their elements, in one vector."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet import graph, ops
from pynet._typing import Array
from pynet.graph import Tensor, Variable
from pynet.graph.autodiff import backpropagate, check_differentiable
from pynet.ir import tracing
from pynet.ir.leaves import assign_all
from pynet.optimize.objective import Formula, Point, scalar_from


def listed_in(x0: Any, obeys_constraints: bool) -> list[Variable]:
    """Return the variables that `x0` lists, each once. There are none if it is an array."""
    if not isinstance(x0, list | tuple) or not any(isinstance(x, Variable) for x in x0):
        return []
    for x in x0:
        if not isinstance(x, Variable):
            raise TypeError(f"minimize: x0 lists variables, so it cannot also hold {x!r}")
        if x.constraint is not None and not obeys_constraints:
            raise ValueError(f"minimize: {x!r} has a constraint, which only an optimizer obeys")
    check_differentiable("minimize", x0)
    return list(dict.fromkeys(x0))


def flatten(variables: Sequence[Variable]) -> Array:
    """Return the point at which the variables are."""
    return np.concatenate([x.array.ravel() for x in variables], dtype=np.float64)


def assign(variables: Sequence[Variable], point: Array) -> None:
    """Put the variables at a point, rounded to their own types."""
    parts = np.split(point, np.cumsum([x.array.size for x in variables])[:-1])
    pairs = zip(variables, parts, strict=True)
    assign_all({x: part.reshape(x.array.shape).astype(x.dtype) for x, part in pairs})


def joined(tensors: Sequence[Tensor], shape: tuple[int, ...] = (-1,)) -> Tensor:
    """Return the elements of all the tensors, one after another, as one of float64."""
    parts = [ops.cast(ops.reshape(x, (-1,)), "float64") for x in tensors]
    return ops.reshape(ops.concatenate(parts), shape)


def differentiate(
    f: Formula, variables: Sequence[Variable], data: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Return the value of `f(*data)`, and its gradient by each variable."""
    # In a trace, a model's result for an array is symbolic. Whatever `f` assigns is dropped.
    with tracing.Trace():
        value = scalar_from(f, *data)
    check_differentiable("minimize", [value])
    found = backpropagate(value, ops.ones_like(value), variables)
    if all(gradient is None for gradient in found):
        raise ValueError("minimize: f has no gradient for any of the variables in x0")
    pairs = zip(variables, found, strict=True)
    return value, [ops.zeros_like(x) if gradient is None else gradient for x, gradient in pairs]


class Objective:
    """`f` at a point, to which it first moves the variables. A call also takes the `feeds`."""

    def __init__(
        self,
        f: Formula,
        variables: Sequence[Variable],
        data: Sequence[Tensor],
        feeds: Sequence[Tensor] = (),
    ) -> None:
        self._variables, self._feeds = variables, feeds
        value, gradients = differentiate(f, variables, data)
        self._gradient = joined(gradients)
        self._first_order = graph.function(feeds, [value, self._gradient])

    def __call__(self, x: Array, *feeds: Array) -> Point:
        """Return the value and the gradient at `x`."""
        assign(self._variables, x)
        value, gradient = self._first_order(*feeds)
        return Point(x, float(value), gradient)

    def hessian(self, x: Array, *feeds: Array) -> Array:
        """Return the second derivatives at `x`, as a square matrix."""
        assign(self._variables, x)
        blocks = [block.reshape(x.size, -1) for block in self._second_order(*feeds)]
        return np.concatenate(blocks, axis=1, dtype=np.float64)

    @functools.cached_property
    def _second_order(self) -> graph.Function:
        blocks = [graph.jacobian(self._gradient, x) for x in self._variables]
        return graph.function(self._feeds, blocks)
