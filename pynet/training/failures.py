"""The two ways in which a step fails, and the errors that tell the user why."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pynet import graph, ops
from pynet._typing import Array
from pynet.compiler import BadValueError
from pynet.compiler.boundary import Feed
from pynet.compiler.sparse import SparseFeed
from pynet.data.fields import Field
from pynet.graph import dtypes
from pynet.graph.leaves import Variable
from pynet.layers.base import Layer
from pynet.training.tracer import Forward

_LARGE_INPUT = 100


class NotFiniteError(Exception):
    """The loss or a weight is NaN or infinite. Given a batch, the weights still give that loss."""

    def __init__(self, forward: Forward | None = None, batch: Sequence[Array] = ()) -> None:
        self.forward, self.batch = forward, batch


class BadDataError(ValueError):
    """A kernel met a value in the caller's data that it cannot accept."""


def explain_bad_data(error: BadValueError, fields: list[Field], row: int) -> BadDataError:
    """Return the error for a bad value that a kernel met in a row of the caller's data."""
    if isinstance(error.node.op, Feed | SparseFeed):
        try:
            fields[error.node.op.number].check_finite()
        except ValueError as explained:
            return BadDataError(*explained.args)
    return BadDataError(f"{error} (row {fields[0].first_row + row})")


def is_finite(weight: Variable, threads: int = 1) -> bool:
    """Say whether a weight is free of NaN and infinity."""
    floats = weight.dtype in dtypes.FLOATS
    return not floats or weight.storage.all_finite(weight.array.itemsize, threads)


def explain_divergence(model: Layer, failure: NotFiniteError, when: str) -> FloatingPointError:
    """Return the error for a failure. Call it before the weights are restored."""
    largest = max((float(np.abs(x, dtype=float).max(initial=0)) for x in failure.batch), default=0)
    data = f"inputs, which reach {largest:.3g}" if largest > _LARGE_INPUT else "inputs and targets"
    return FloatingPointError(
        f"training diverged in {when}: NaN or infinity first appeared in "
        f"{_culprit(model, failure)}. The model is left with recent finite weights. Lower the "
        f"learning rate, scale the {data}, or give the optimizer a clipnorm."
    )


def _culprit(model: Layer, failure: NotFiniteError) -> str:
    for layer in model.walk():
        if not all(map(is_finite, layer._own_weights())):
            return f'the weights of layer "{layer.name}"'
    if failure.forward is None:
        return "the loss"
    names, outputs = zip(*failure.forward.trace.layer_outputs, strict=True)
    flags = [ops.all(ops.isfinite(output)) for output in outputs]
    finite = graph.function(failure.forward.inputs, flags)(*failure.batch)
    if not all(finite):
        return f'the output of layer "{names[np.argmin(finite)]}"'
    inner = [name for name in names if name != model.name]
    return f'the loss, on the output of layer "{(inner or names)[-1]}"'
