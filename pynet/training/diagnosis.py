"""Finds the operation at which training first made NaN or infinity, and says what to do."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pynet import ops
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation
from pynet.ir import dtypes
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import Variable
from pynet.ir.rewriting import between, substitute
from pynet.ir.tensor import Constant, Tensor
from pynet.ops.elementwise import opcode_of
from pynet.training.adapters import BadDataError, Batches
from pynet.training.recovery import Rollback
from pynet.training.step import NotFiniteError, Step

_LARGE_INPUT = 100
_HUGE = 1e12
_PARTIAL = "divide", "log", "log1p", "mod", "power", "sqrt"  # not defined for all numbers
_SECONDS = 2.0


class _Origin(NamedTuple):
    """The path from a result back to the node that made NaN or infinity of finite inputs."""

    path: list[Tensor]
    largest_operand: float
    rows: Array


class DivergenceError(Exception):
    """Training has made NaN or infinity. The argument says where, and what to do."""

    def __init__(self, message: str, is_located: bool = True) -> None:
        super().__init__(message)
        self.is_located = is_located

    def during(self, when: str) -> FloatingPointError:
        """Return the error that users see."""
        return FloatingPointError(f"training diverged in {when}: {self}")


def recover(failure: NotFiniteError, step: Step, batches: Batches, rollback: Rollback) -> Exception:
    """Undo a failure among these batches if it has spoilt a variable, and return its error."""
    spoilt = failure.spoilt or rollback.spoilt()
    if spoilt:
        rollback.restore()
    elif failure.position is not None:  # the weights are those that gave that loss
        batches = batches._replace(start=failure.position)
    origin = _find_origin(step, batches)
    if origin is not None and origin.path[-1] in set(step.feeds):
        field = batches.data.fields[list(map(id, step.feeds)).index(id(origin.path[-1]))]
        for row in origin.rows:
            try:
                field.part(row, row + 1).check_finite()
            except ValueError as error:
                return BadDataError(*error.args)
    if origin is not None and isinstance(weight := origin.path[-1], Variable):
        return DivergenceError(f"{weight.name or weight!r} held NaN or infinity before it began.")
    rows = (
        batches.rows_at(batches.start, batches.stop)[: batches.batch_size]
        if origin is None
        else origin.rows
    )
    place = f"{spoilt[0].name!r}" if spoilt else "the loss"
    advice = _advice_on_overflow([x[rows] for x in batches.data.feeds[: len(step.inputs)]])
    if origin is not None:
        place = _describe(origin.path, step)
        if opcode_of(origin.path[-1]) in _PARTIAL and origin.largest_operand < _HUGE:
            advice = (
                "It has no finite value for some of its arguments, such as zero. Keep them in "
                "range, as with ops.maximum(x, 1e-7)."
            )
    return DivergenceError(
        f"NaN or infinity first appeared in {place}. The model is left with recent finite "
        f"weights. {advice}",
        is_located=origin is not None,
    )


def _advice_on_overflow(inputs: list[Array]) -> str:
    sizes = [np.abs(x, dtype=float) for x in inputs]
    largest = max(float(x.max(initial=0, where=x < math.inf)) for x in sizes)
    data = f"inputs, which reach {largest:.3g}" if largest > _LARGE_INPUT else "inputs and targets"
    return f"Lower the learning rate, scale the {data}, or give the optimizer a clipnorm."


def _describe(path: list[Tensor], step: Step) -> str:
    node, (name, part) = path[-1], path[-1].scope
    is_layer = bool(name) and name[0] != "("
    owner = f'layer "{name}"' if is_layer else "the loss"
    if part == "update":
        return f"the update of {owner if is_layer else 'the optimizer'}, at {node.op.label}"
    if part == "backward":
        forward = next((step.gradient_of[x] for x in path[::-1] if x in step.gradient_of), node)
        return f"the gradient of {forward.op.label} in {owner}"
    if is_layer:
        return f"the output of {owner}, at {node.op.label}"
    if not step.layer_calls:
        return f"the loss, at {node.op.label}"
    last = step.layer_calls[-2:][0][0]  # the model's own call is the last
    return f'the loss, at {node.op.label}, on the output of layer "{last.name}"'


def _find_origin(step: Step, batches: Batches) -> _Origin | None:
    """Train a copy of the variables on the batches for a moment, looking at every node."""
    roots = [*step.losses.values(), *step.updates.values()]
    nodes = [*step.feeds, *between(set(step.feeds), roots)]
    nodes = [x for x in nodes if x.dtype in dtypes.FLOATS and type(x.op) is not Constant]
    nodes = [x for x in nodes if 0 not in x.shape]
    copies: dict[Tensor, Tensor] = {x: Variable(x.numpy()) for x in step.computation.variables}
    with unrecorded():
        sizes = ops.stack([ops.cast(ops.max(ops.abs(x)), "float64") for x in nodes])
    sizes, *values = substitute([sizes, *step.updates.values()], copies)
    updates = {copies[x]: value for x, value in zip(step.updates, values, strict=True)}
    probe = Computation(step.feeds, [sizes], updates)  # type: ignore[arg-type]
    numbers = {x: number for number, x in enumerate(nodes)}
    watched = [numbers[x] for x in roots if x in numbers]
    for rows in _rows_for_a_while(batches):
        try:
            (peaks,) = probe(tuple(feed[rows] for feed in batches.data.feeds))
        except BadValueError:
            return None
        if not np.isfinite(peaks[watched]).all():
            path, sources = [], watched
            while bad := [number for number in sources if not math.isfinite(peaks[number])]:
                path.append(nodes[bad[0]])
                sources = sorted(
                    (numbers[x] for x in path[-1].inputs if x in numbers), reverse=True
                )
            return _Origin(path, peaks[sources].max(initial=0), rows)
    return None


def _rows_for_a_while(batches: Batches) -> Iterator[Array]:
    """Yield each batch's rows, again and again: the fault may need the weights to move first."""
    deadline = None
    for start in itertools.cycle(range(batches.start, batches.stop, batches.batch_size)):
        yield batches.rows_at(start, min(start + batches.batch_size, batches.stop))
        deadline = deadline or time.perf_counter() + _SECONDS  # once the probe is compiled
        if time.perf_counter() > deadline:
            return
