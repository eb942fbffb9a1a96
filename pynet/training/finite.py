"""NaN and infinity among the inputs: legal until they reach a product, a loss or a prediction."""

import bisect
from collections.abc import Sequence

import numpy as np

from pynet._typing import Array
from pynet.compiler import BadValueError, Computation
from pynet.data.fields import Field
from pynet.ir import dtypes
from pynet.ir.rewriting import between
from pynet.ir.tensor import Rearrangement, Tensor, in_order
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.elementwise import Cast, opcode_of
from pynet.ops.linear import MatMul
from pynet.ops.normalization import Standardize
from pynet.ops.slicing import Slice
from pynet.training.adapters import BadDataError


def tensors_to_check(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors that must be finite for no input to spoil a result unnoticed.

    Usually these are just the inputs, which kernels check as they read them, for free.
    """
    reached, ends = {x for x in inputs if x.dtype in dtypes.FLOATS}, []
    nodes = between(set(inputs), results)
    for node in nodes:
        sources = [x for x in node.inputs if x in reached]
        truncates = isinstance(node.op, Cast) and node.dtype not in dtypes.FLOATS
        if truncates or isinstance(node.op, MatMul | Conv | ConvInputGradient):
            ends += sources
        elif sources and node.dtype in dtypes.FLOATS:
            reached.add(node)
    ends += [x for x in results if x in reached]
    exposed = set(in_order(ends, _undiminished))
    unsafe = {x for x in inputs if x in reached and x not in exposed}
    for node in nodes if unsafe else ():
        if node in reached and not unsafe.isdisjoint(node.inputs):
            unsafe.add(node)
    return [x for x in inputs if x in exposed] + [x for x in dict.fromkeys(ends) if x in unsafe]


def _undiminished(node: Tensor) -> Sequence[Tensor]:
    """Return the inputs of a node whose every NaN or infinity shows in its result."""
    opcode, op = opcode_of(node), node.op
    if opcode in ("add", "subtract", "multiply", "negative"):
        return node.inputs
    if opcode == "divide" or isinstance(op, Standardize):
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
