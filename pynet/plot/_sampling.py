"""Evaluates a function of one point at the thousands that a curve or its contours need."""

from collections.abc import Callable

import numpy as np

from pynet import graph, ops
from pynet._typing import Array
from pynet.compiler.batching import for_rows, rows_within
from pynet.compiler.specialize import specialize
from pynet.ir.dispatch import unrecorded
from pynet.optimize.objective import Formula, differentiate

Sampler = Callable[[Array], tuple[Array, Array]]
"""Gives a value for each point, and a flat row that holds the gradient."""

_MOST_ELEMENTS = 1 << 20  # of any tensor in one call, since f may hold a whole data set


def sampler(f: Formula, shape: tuple[int, ...]) -> Sampler:
    """Compile f for points of this shape: as the rows of a batch, if its operations allow."""
    x, rows = graph.placeholder(shape, "float64"), graph.placeholder((None, *shape), "float64")
    joined = ops.concatenate([ops.ravel(part) for part in differentiate(f, x, ())])
    with unrecorded():
        (body,) = specialize([joined], {x: x})
        lifted = for_rows(body, x, rows)
    if lifted is None:
        program, step = graph.function([x], body[None]), None
    else:
        program, step = graph.function([rows], lifted), rows_within(lifted, _MOST_ELEMENTS)

    def sample(points: Array) -> tuple[Array, Array]:
        points = points.reshape(-1, *shape)
        parts = points if step is None else np.split(points, range(step, len(points), step))
        table = np.concatenate([program(part) for part in parts])
        return table[:, 0], table[:, 1:]

    return sample
