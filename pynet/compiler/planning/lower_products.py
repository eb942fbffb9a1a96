"""Lowering rules for matrix products."""

from typing import Any

from pynet._typing import Shape
from pynet.compiler.plan import Unit
from pynet.compiler.planning.canonical import batch_broadcast
from pynet.compiler.planning.epilogues import Fused
from pynet.compiler.planning.rules import Context, by_rows, in_parts, lowers, rows_or_whole
from pynet.compiler.planning.tasks import (
    VECTOR_COST,
    Access,
    Task,
    count,
    dimensions,
    extent_of,
    item_bytes,
    owner,
)
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Primitive, Tensor
from pynet.ops.linear import MatMul, is_weight_gradient

# Weights larger than this would be read from a far cache for every chunk of rows. Their product
# takes the whole batch at once instead, and threads divide its columns; unless they are packed.
_HEAVY_BYTES = 512 << 10
# Smaller weights than this may be read again for every row; larger ones serve a tile of rows.
_WORTH_A_TILE, _TILE_ROWS = 4096, 8
_ROWS_PER_FAR_READ = 144


class Packed(Primitive):
    """A matrix, one panel of its columns after another."""


def _matmul(
    rows: Any, depth: Any, columns: int, a_strides: Any, b_strides: Any, **more: Any
) -> dict[str, Any]:
    """Return the parameters of one plain product: see csrc/kernels/matmul.cpp."""
    return {
        "matrices": 1,
        "rows": rows,
        "depth": depth,
        "columns": columns,
        "a_batch": (1, 0),
        "b_batch": (1, 0),
        "a_strides": (0, *a_strides),
        "b_strides": (0, *b_strides),
        "c_strides": (0, columns),
        **dict.fromkeys(["packed", "upcoming", "bias", "relu", "relu_gradient"], False),
        **more,
    }


def _cost(node: Tensor, matrix_rows: int, context: Context) -> float:
    """Return the time to add up that many multiples of a row of the node."""
    return matrix_rows * context.target.vectors(dimensions(node)[-1], node.dtype) * VECTOR_COST


def _packing(b: Tensor, shape: Shape, parameters: dict[str, Any], context: Context) -> Task:
    """Return the task that packs b, whose shape as a product reads it is given, into panels."""
    lanes = context.target.vector_bytes // item_bytes(b.dtype)
    padded = *shape[:-1], context.target.vectors(shape[-1] or 0, b.dtype) * lanes
    parameters["packed"] = True
    packed = Tensor(Packed(), (b,), padded, b.dtype)
    return Task("pack_panels", b.dtype, 1, [b], [packed], parameters)


@lowers(Fused)
def _fused(op: Fused, node: Tensor, context: Context) -> list[Task]:
    tasks = context.lower(op.product, node)
    tasks[-1].parameters |= op.flags()
    return tasks


@lowers(MatMul)
def _product(op: MatMul, node: Tensor, context: Context) -> list[Task]:
    if is_weight_gradient(node):
        return _weight_gradient(node, context)
    return (_dense if isinstance(node.op, Fused) else _batched)(op, node, context)


def _dense(op: MatMul, node: Tensor, context: Context) -> list[Task]:
    x, weights, *others = node.inputs
    depth, columns = dimensions(x)[-1], dimensions(node)[-1]
    size, matrix_rows = known_size(weights.shape), known_size(x.shape[:-1])
    is_worth_packing = size >= _WORTH_A_TILE or (op.transpose_b and context.target.repeats)
    packs = context.target.packs and is_worth_packing and context.is_settled(weights)
    large = size * item_bytes(node.dtype) > _HEAVY_BYTES
    at_once = large and not (packs or context.target.repeats)
    rows = count(x.shape[:-1], Unit.ROWS if at_once else Unit.SLICE)
    b_strides = (1, depth) if op.transpose_b else (columns, 1)
    parameters = _matmul(rows, depth, columns, (depth, 1), b_strides)
    tasks = [_packing(weights, (depth, columns), parameters, context)] if packs else []
    weights = tasks[0].writes[0].tensor if packs else weights
    extent, cost = 1 if at_once else rows_or_whole(node), _cost(node, matrix_rows * depth, context)
    task = Task("matmul", node.dtype, extent, [x, weights, *others], [node], parameters, cost)
    if size >= _WORTH_A_TILE:
        task.least_chunk = -(-(_ROWS_PER_FAR_READ if large else _TILE_ROWS) // max(matrix_rows, 1))
    return [*tasks, task]


def _weight_gradient(node: Tensor, context: Context) -> list[Task]:
    a, b = node.inputs
    rows, columns = dimensions(node)
    cost = _cost(node, known_size(a.shape), context)
    strides = (1, rows), (columns, 1)
    if context.partition.suits(node):
        parameters = _matmul(rows, count(a.shape[:-1]), columns, *strides)
        tasks, steps = in_parts("matmul", node, parameters, context, cost), dimensions(a)[0]
        if (
            steps > 1 and rows * columns >= _WORTH_A_TILE
        ):  # each slice reads and writes all the sums
            tasks[0].least_chunk = -(-_ROWS_PER_FAR_READ // steps)
        return tasks
    # A slice is some rows of the result, which an optimizer can then use while they are in cache.
    extent = extent_of(node) if rows > 1 else 1
    own_rows = rows if extent == 1 else (1, Unit.SLICE)
    parameters = _matmul(own_rows, count(a.shape[:-1], Unit.ROWS), columns, *strides)
    # Every slice reads all of b. If that is far away, it should at least be in order.
    heavy = min(context.target.size(b), rows * columns) * item_bytes(b.dtype) > _HEAVY_BYTES
    packs = heavy and context.target.slices
    tasks = [_packing(b, b.shape, parameters, context)] if packs else []
    reads = Access(owner(a), int(extent != 1)), tasks[0].writes[0] if packs else Access(owner(b))
    task = Task("matmul", node.dtype, extent, reads, [node], parameters, cost)
    task.can_prefetch = extent != 1
    return [*tasks, task]


def _batched(op: MatMul, node: Tensor, context: Context) -> list[Task]:
    rows, columns = dimensions(node)[-2:]
    depth = dimensions(node.inputs[0])[-2 if op.transpose_a else -1]
    parameters = _matmul(rows, depth, columns, (), (), matrices=count(node.shape[:-2]))
    parameters["a_strides"] = rows * depth, *((1, rows) if op.transpose_a else (depth, 1))
    parameters["b_strides"] = depth * columns, *((1, depth) if op.transpose_b else (columns, 1))
    parameters["c_strides"] = rows * columns, columns
    for name, x in zip("ab", node.inputs, strict=True):
        parameters[f"{name}_batch"] = batch_broadcast(x, node)
    cost = _cost(node, known_size(node.shape[:-1]) * depth, context)
    return [by_rows("matmul", node, parameters, cost)]
