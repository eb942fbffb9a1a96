"""Computes a Jacobian with its seeds as the rows of a batch, which makes small products large."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from pynet._typing import Array
from pynet.compiler import Computation
from pynet.compiler.batching import for_rows, rows_within
from pynet.compiler.specialize import specialize
from pynet.graph.jacobians import JacRev
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import Variable, as_tensor, placeholder, scalar_value
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor

_MOST_ELEMENTS = 1 << 22  # of any tensor, for all the seeds of one call


@unrecorded()
def compile_at_once(
    inputs: list[Tensor],
    op: JacRev,
    held: Mapping[Variable, Tensor],
    device: str,
    shapes: tuple[tuple[int, ...], ...],
) -> Callable[[tuple[Array, ...]], Array] | None:
    """Return a Jacobian for inputs of these shapes, or None if its graph can take only one seed."""
    fixed = {x: placeholder(shape, x.dtype) for x, shape in zip(inputs, shapes, strict=True)}
    sizes = list(map(scalar_value, specialize(list(map(as_tensor, op.sizes)), fixed)))
    if None in sizes:
        return None
    seed = placeholder(sizes[: op.seed.ndim], op.seed.dtype)
    seeds, count = placeholder((None, *seed.shape), seed.dtype), known_size(seed.shape)
    (body,) = specialize([op.loop_body], {**fixed, op.seed: seed})
    if (rows := for_rows(body, seed, seeds)) is None:
        return None
    computation = Computation([*fixed.values(), seeds], [rows], held, device=device)
    step = rows_within(rows, _MOST_ELEMENTS)

    def run(feeds: tuple[Array, ...]) -> Array:
        result = np.empty((count, math.prod(sizes[seed.ndim :])), body.dtype)
        for start in range(0, count, step):
            part = result[start : start + step]
            units = np.eye(len(part), count, start, bool).reshape(len(part), *sizes[: seed.ndim])
            part[...] = computation((*feeds, units))[0].reshape(part.shape)
        return result.reshape(sizes)

    return run
