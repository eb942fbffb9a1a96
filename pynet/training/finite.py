"""NaN and infinity among the inputs: legal until they reach a product, a loss or a prediction."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from pynet import ops
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation
from pynet.data.fields import Field
from pynet.ir import dtypes
from pynet.ir.leaves import scalar_value
from pynet.ir.loops import Scan
from pynet.ir.rewriting import between
from pynet.ir.tensor import Rearrangement, Result, Tensor, in_order
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.elementwise import opcode_of
from pynet.ops.linear import MatMul
from pynet.ops.normalization import Standardize
from pynet.ops.sampling import Random
from pynet.ops.shaping import Size
from pynet.ops.slicing import Slice
from pynet.training.adapters import BadDataError


def tensors_to_check(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors that must be finite for no input to spoil a result unnoticed.

    Usually these are just the inputs, which kernels check as they read them, for free.
    """
    reached, ends = {x for x in inputs if x.dtype in dtypes.FLOATS}, []
    nodes = between(set(inputs), results)
    compared, tests_for_nan = [], False
    for node in nodes:
        sources = [x for x in _operands(node) if x in reached]
        if node.dtype in dtypes.INTEGERS or isinstance(node.op, MatMul | Conv | ConvInputGradient):
            ends += sources
        elif sources and node.dtype == "bool":
            compared += sources
            tests_for_nan |= len(set(node.inputs)) == 1 or math.inf in map(
                scalar_value, node.inputs
            )
        elif sources:
            reached.add(node)
    if not tests_for_nan:  # a comparison would take NaN for a no, unless `where` then deals with it
        chosen = {y for x in nodes if opcode_of(x) == "where" for y in x.inputs}
        bounded = {ops.clip(x, -1, 1): x for x in dict.fromkeys(compared) if x not in chosen}
    else:
        bounded = {}
    ends += [x for x in results if x in reached]
    exposed = set(in_order(ends, _undiminished))
    unsafe = {x for x in inputs if x in reached and x not in exposed}
    for node in nodes if unsafe else ():
        if node in reached and not unsafe.isdisjoint(node.inputs):
            unsafe.add(node)
    further = [x for x in dict.fromkeys(ends) if x in unsafe]
    further += [clipped for clipped, x in bounded.items() if x in unsafe]
    return [x for x in inputs if x in exposed] + further


def _operands(node: Tensor) -> Sequence[Tensor]:
    """Return the tensors whose elements a node is computed from. A loop itself has none."""
    if isinstance(node.op, Result) and isinstance(node.inputs[0].op, Scan):
        return node.inputs[0].inputs
    return () if isinstance(node.op, Size) else node.inputs


def _undiminished(node: Tensor) -> Sequence[Tensor]:
    """Return the inputs of a node whose every NaN or infinity shows in its result."""
    opcode, op = opcode_of(node), node.op
    if opcode in ("add", "subtract", "multiply", "negative"):
        return node.inputs
    if opcode == "where" and any(isinstance(x.op, Random) for x in in_order(node.inputs[:1])):
        return node.inputs[1:]  # what dropout hides now, it shows another time
    if opcode == "divide" or isinstance(op, Standardize) or op.label == "sum":
        return node.inputs[:1]
    moves = isinstance(op, Rearrangement) and not isinstance(op, Slice)
    return [x for x in node.inputs if x.dtype in dtypes.FLOATS] if moves else ()


def blame_data(computation: Computation, fields: list[Field], rows: Array) -> None:
    """Raise for the value in these rows that fails a check, unless they would fail without it."""
    if not computation.has_checks:
        return
    with np.errstate(over="ignore"):
        batch = [field.array[rows].astype(field.dtype) for field in fields]
    suspects = [np.flatnonzero(~np.isfinite(array)) for array in batch]
    starts = np.cumsum([0, *map(len, suspects)])

    def with_suspects(first: int, stop: int) -> list[Array]:
        arrays = [array.copy() for array in batch]
        for array, places, start in zip(arrays, suspects, starts, strict=False):
            array.flat[places[: max(first - start, 0)]] = 1
            array.flat[places[max(stop - start, 0) :]] = 1
        return arrays

    def fails(count: int) -> bool:
        try:
            computation.only_checks(tuple(with_suspects(0, count)))
        except BadValueError:
            return True
        return False

    total = int(starts[-1])
    count = bisect.bisect_left(range(total + 1), True, key=fails) if total else 0
    if not 0 < count <= total:
        return
    for field, array in zip(fields, with_suspects(count - 1, count), strict=True):
        for index in np.argwhere(~np.isfinite(array))[:1]:
            row = field.part(rows[index[0]], rows[index[0]] + 1)
            others_filled = np.where(np.isfinite(array[index[:1]]), 1, row.array)
            try:
                row._replace(array=others_filled).check_finite()
            except ValueError as error:
                raise BadDataError(*error.args) from None
