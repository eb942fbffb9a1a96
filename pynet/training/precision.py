"""Refuses large whole numbers that a model would round and then use exactly, as in `ids % 1000`.

Elsewhere rounding is harmless: a timestamp that meets a Dense layer may be read as a float.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pynet._typing import Array
from pynet.data.arrays import first_failure
from pynet.data.fields import Field
from pynet.graph import dtypes
from pynet.graph.leaves import scalar_value
from pynet.graph.tensor import Alias, Tensor, in_order
from pynet.ops.elementwise import Cast
from pynet.ops.lookup import Take
from pynet.ops.shaping import Broadcast, Reshape, Transpose
from pynet.ops.slicing import Concatenate, Cut, Slice

_EXACT_UP_TO = {"float32": 2**24, "float64": 2**53}
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "negative", "abs"}
_CHOICES = {"maximum", "minimum", "where"}
_CURE_FOR_INPUTS = (
    'Declare Input(..., dtype="int64") and keep it an integer, or give a subclass dtype="float64".'
)


class Flow(NamedTuple):
    """How the values of an input, or of a slice of it, have reached a node."""

    number: int
    cuts: tuple[Cut, ...] = ()
    rounded_to: str | None = None
    """The narrowest float type that has held them."""
    moved: bool = False
    changed: bool = False


def exact_uses(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> set[Flow]:
    """Return the flows that pass through a float, and end where every digit counts."""
    flows = {x: {_held_in(Flow(number), x.dtype)} for number, x in enumerate(inputs)}
    found: set[Flow] = set()
    for node in in_order(outputs):
        arriving = {flow for x in node.inputs for flow in flows.get(x, ())}
        if not arriving:
            continue
        if isinstance(node.op, Take):  # a rounded index that is used as it came is out of range
            found |= {flow for flow in flows.get(node.inputs[1], ()) if flow.changed}
        elif _is_discrete(node):
            found |= arriving
        else:
            flows[node] = {after for flow in arriving if (after := _through(node, flow))}
    return {flow for flow in found if flow.rounded_to}


def _is_discrete(node: Tensor) -> bool:
    label = node.op.label
    if label in ("equal", "not_equal"):
        first, second = node.inputs
        numbers = [abs(value) for value in map(scalar_value, node.inputs) if value is not None]
        return first is not second and all(2**24 <= number < math.inf for number in numbers)
    if isinstance(node.op, Cast):
        return node.dtype in dtypes.INTEGERS and node.inputs[0].dtype in dtypes.FLOATS
    return label in ("mod", "floor_divide", "floor")


def _held_in(flow: Flow, dtype: str) -> Flow:
    narrows = dtype in dtypes.FLOATS and flow.rounded_to != "float32" and not flow.changed
    return flow._replace(rounded_to=dtype) if narrows else flow


def _through(node: Tensor, flow: Flow) -> Flow | None:
    """Return a flow as it leaves a node, or None if the node blends its values beyond telling."""
    op = node.op
    if isinstance(op, Cast | Alias):
        return _held_in(flow, node.dtype)
    if isinstance(op, Slice) and not flow.moved:
        return flow._replace(cuts=op.cuts, moved=True)
    if isinstance(op, Slice | Reshape | Transpose | Broadcast | Concatenate):
        return flow._replace(moved=True)
    if op.label in _ARITHMETIC:
        return flow._replace(moved=True, changed=True)
    return flow._replace(moved=True) if op.label in _CHOICES else None


def could_round(field: Field) -> bool:
    """Say whether an array's type holds whole numbers that float32 doesn't."""
    return isinstance(field.array, np.ndarray) and not np.can_cast(field.array.dtype, "float32")


def check_exact(field: Field, flow: Flow, cure: str = _CURE_FOR_INPUTS) -> None:
    """Raise for the first large number that doesn't survive a flow."""
    dtype = str(flow.rounded_to)
    values = field.array[:, *(slice(*cut) for cut in flow.cuts[1:])]

    def survives(block: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = block.astype(dtype)
            large = np.isfinite(rounded) & (np.abs(rounded) >= _EXACT_UP_TO[dtype])
            return np.asarray(~large | (rounded.astype(block.dtype) == block))

    if (found := first_failure(values, survives)) is not None:
        raise ValueError(
            f"{field.what} holds {values[found]} at row {found[0]}, which the model would round to "
            f"{dtype} and then use as a whole number. {cure}"
        )
