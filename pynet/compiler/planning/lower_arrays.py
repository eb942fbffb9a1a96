"""Lowering rules for the program's boundary, reductions, softmax and the movement of elements."""

import itertools

from pynet.compiler.boundary import Accumulate, CheckFinite, Feed, Output, Regroup, RowCount
from pynet.compiler.plan import Unit
from pynet.compiler.planning.rules import (
    Context,
    by_rows,
    checking,
    in_parts,
    lowers,
    rows_or_whole,
)
from pynet.compiler.planning.tasks import (
    Access,
    Task,
    count,
    dimensions,
    elements_of,
    extent_of,
    owner,
)
from pynet.compiler.planning.views import SwapBlocks, View, contiguous
from pynet.ir.shapes import Rows, known_size
from pynet.ir.tensor import Tensor
from pynet.ops.probability import Softmax, SoftmaxCrossEntropy
from pynet.ops.reduction import Reduce
from pynet.ops.sampling import Random
from pynet.ops.slicing import Concatenate, Unslice

_ROW_COST = 4.0  # nanoseconds to start on a row of a matrix, however short


def _slicing(x: Tensor, per_row: bool) -> tuple[int | None, tuple[int, Unit]]:
    """Return how to cut a caller's array: the extent, and the elements in a slice."""
    if per_row and not x.has_rows:  # a program for one number of rows takes them all at once
        return 1, (known_size(x.shape[1:]), Unit.ROWS)
    return extent_of(x), elements_of(x, extent_of(x))


@lowers(Feed)
def _feed(op: Feed, node: Tensor, context: Context) -> list[Task]:
    extent, elements = _slicing(node, op.per_row)
    parameters = {
        "feed": op.number,
        "elements": elements,
        "per_row": op.per_row,
        "finite": op.finite,
        "tag": context.tag(node),
    }
    cost = _ROW_COST + 0.1 * known_size(node.shape)
    task = Task("gather", node.dtype, extent, [], [node], parameters, cost)
    task.reads_batch, task.can_fail, task.port = True, op.finite, (False, op.number)
    return [task]


@lowers(Output)
def _output(op: Output, node: Tensor, context: Context) -> list[Task]:
    extent, elements = _slicing(node, op.per_row)
    parameters = {"output": op.number, "elements": elements, "per_row": op.per_row}
    task = Task("output", node.dtype, extent, node.inputs, [], parameters)
    task.port = True, op.number
    return [task]


@lowers(Accumulate)
def _accumulate(op: Accumulate, node: Tensor, context: Context) -> list[Task]:
    parameters = {"output": op.number, "offset": op.offset, "elements": known_size(node.shape)}
    return [Task("accumulate", node.dtype, 1, node.inputs, [], parameters)]


@lowers(CheckFinite)
def _check_finite(op: CheckFinite, node: Tensor, context: Context) -> list[Task]:
    parameters = {"elements": count(node.shape)}
    task = Task("check_finite", node.dtype, rows_or_whole(node), node.inputs, [], parameters)
    return [checking(task, node, context)]


@lowers(RowCount)
def _row_count(op: RowCount, node: Tensor, context: Context) -> list[Task]:
    return [by_rows("count_rows", node, {})]


@lowers(Random)
def _random(op: Random, node: Tensor, context: Context) -> list[Task]:
    parameters = {"elements": count(node.shape), "stream": op.stream, "normal": op.normal}
    parameters["shifted"] = node.inputs[0].shape == (3,)
    return [
        by_rows("random", node, parameters, known_size(node.shape) * (0.8 if op.normal else 0.2))
    ]


@lowers(Reduce)
def _reduce(op: Reduce, node: Tensor, context: Context) -> list[Task]:
    (x,) = node.inputs
    first, end = op.axes[0], op.axes[-1] + 1
    inner, partial = known_size(x.shape[end:]), context.partition.suits(node)
    parameters = {
        "outer": count(x.shape[:first]),
        "length": count(x.shape[first:end], Unit.SLICE if partial else Unit.ROWS),
        "inner": inner,
        "stride": inner,
    }
    if partial:
        return in_parts(op.kind, node, parameters, context)
    cost = known_size(x.shape) if op.kind == "argmax" else 0
    return [Task(op.kind, x.dtype, rows_or_whole(node), [x], [node], parameters, cost)]


def _softmax_layout(logits: Tensor) -> tuple[dict[str, object], float]:
    cost = 0.4 * known_size(logits.shape) + _ROW_COST * known_size(logits.shape[:-1])
    return {"matrix_rows": count(logits.shape[:-1]), "classes": logits.shape[-1]}, cost


@lowers(Softmax)
def _softmax(op: Softmax, node: Tensor, context: Context) -> list[Task]:
    layout, cost = _softmax_layout(node)
    return [by_rows("softmax", node, {**layout, "log": op.log}, cost)]


@lowers(SoftmaxCrossEntropy)
def _cross_entropy(op: SoftmaxCrossEntropy, node: Tensor, context: Context) -> list[Task]:
    layout, cost = _softmax_layout(node.inputs[0])
    results = context.results(node)
    layout |= {"gradient": len(results) > 1}
    kernel = "softmax_cross_entropy"
    task = Task(kernel, node.dtype, rows_or_whole(node), node.inputs, results, layout, cost)
    return [checking(task, node, context)]


def _place(node: Tensor, views: list[View], gaps: bool) -> list[Task]:
    """Write each input into its view of the node. Threads divide the axes that all share."""
    whole = contiguous(node)
    shared = 0
    while shared < node.ndim and all(
        x.shape[shared] == node.shape[shared] and view.strides[shared] == whole.strides[shared]
        for x, view in zip(node.inputs, views, strict=True)
    ):
        shared += 1
    parameters = {
        "matrix_rows": count(node.shape[:shared]),
        "matrix_row_size": known_size(node.shape[shared:]),
        "gaps": gaps,
        "input_sizes": [known_size(x.shape[shared:]) for x in node.inputs],
        "views": [
            n for x, view in zip(node.inputs, views, strict=True) for n in view.table(x.shape)
        ],
    }
    return [by_rows("place", node, parameters)]


@lowers(Regroup)
def _regroup(op: Regroup, node: Tensor, context: Context) -> list[Task]:
    (x,) = node.inputs
    size = known_size(x.shape if x.has_rows else node.shape)
    parameters = {
        "matrix_rows": (1, Unit.SLICE),
        "matrix_row_size": size,
        "gaps": False,
        "input_sizes": [size],
        "views": View(0, (1,)).table((Rows(size),)),
    }
    return [
        Task("place", x.dtype, None, [Access(owner(x), size)], [Access(node, size)], parameters)
    ]


@lowers(Unslice)
def _unslice(op: Unslice, node: Tensor, context: Context) -> list[Task]:
    return _place(node, [contiguous(node).sliced(op.cuts, dimensions(node))], gaps=True)


@lowers(Concatenate)
def _concatenate(op: Concatenate, node: Tensor, context: Context) -> list[Task]:
    strides = contiguous(node).strides
    starts = itertools.accumulate((dimensions(x)[op.axis] for x in node.inputs[:-1]), initial=0)
    return _place(node, [View(start * strides[op.axis], strides) for start in starts], gaps=False)


@lowers(SwapBlocks)
def _swap_blocks(op: SwapBlocks, node: Tensor, context: Context) -> list[Task]:
    size, unit = count(node.shape)
    matrices = size // max(op.rows * op.columns, 1), unit
    return [
        by_rows("transpose", node, {"matrices": matrices, "rows": op.rows, "columns": op.columns})
    ]
