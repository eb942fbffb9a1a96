"""Lowering rules for what touches only some rows of a table: lookups, sparse feeds, updates."""

from collections.abc import Sequence
from typing import Any

from pynet.compiler.boundary import Assign, CheckFinite
from pynet.compiler.plan import Unit
from pynet.compiler.planning.bytecode import elementwise_task
from pynet.compiler.planning.rules import Context, by_rows, lowers
from pynet.compiler.planning.tasks import CALL_COST, ELEMENT_COST, Access, Task, count, owner
from pynet.compiler.sparse import Densify, SparseFeed, SparseProduct
from pynet.ir.leaves import Variable, scalar_value
from pynet.ir.rewriting import Uses, like
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import opcode_of
from pynet.ops.lookup import ScatterAdd, Take

_LOOKUP_COST = 6.0  # nanoseconds to reach a row of a table
_TYPICAL_ENTRIES = 32  # in a sparse row
_WORTH_SPARING = 4  # times the rows that a batch can touch, which a table must have
_KEEP_ZEROS = "add", "subtract", "negative", "abs", "copy", "sqrt", "maximum", "minimum"


def _lookups_per_row(indices: Tensor) -> int:
    return _TYPICAL_ENTRIES if isinstance(indices.op, SparseFeed) else known_size(indices.shape)


def _lookup(
    node: Tensor, indices: Tensor, table: tuple[Any, ...], context: Context
) -> tuple[dict[str, Any], float]:
    """Return the parameters of a kernel in csrc/kernels/lookup.cpp, and its cost for each row."""
    feed = indices.op if isinstance(indices.op, SparseFeed) else None
    unit = Unit.SLICE if node.has_rows else Unit.ROWS
    parameters = {
        "count": count(indices.shape[:1] if feed else indices.shape, unit),
        "entries": table[0],
        "width": known_size(table[1:]),
        "feed": feed.number if feed else -1,
        "tag": context.tag(indices if feed else node),
    }
    lookup_cost = _LOOKUP_COST + 2 * ELEMENT_COST * known_size(table[1:])
    return parameters, _lookups_per_row(indices) * lookup_cost


def _reading(task: Task, indices: Tensor) -> Task:
    """Mark the task that meets the indices first. Later ones know them to be good."""
    task.can_fail, task.reads_batch = True, isinstance(indices.op, SparseFeed)
    return task


def _sparing(task: Task, row_cost: float) -> Task:
    """Correct the cost of a task that leaves most of its table untouched."""
    if any(x.has_rows for x, _ in task.reads):
        task.fixed_cost, task.row_cost = CALL_COST, row_cost
    return task


@lowers(SparseFeed)
def _sparse_feed(op: SparseFeed, node: Tensor, context: Context) -> list[Task]:
    return []


@lowers(Densify)
def _densify(op: Densify, node: Tensor, context: Context) -> list[Task]:
    (feed,) = node.inputs
    return [_reading(by_rows("densify", node, *_lookup(node, feed, node.shape[1:], context)), feed)]


@lowers(Take, SparseProduct)
def _look_up(op: Take | SparseProduct, node: Tensor, context: Context) -> list[Task]:
    table, indices = node.inputs if isinstance(op, Take) else node.inputs[1::-1]
    parameters, cost = _lookup(node, indices, table.shape, context)
    task = by_rows("take" if isinstance(op, Take) else "sparse_product", node, parameters, cost)
    return [_sparing(_reading(task, indices), cost)]


@lowers(ScatterAdd)
def _scatter_add(op: ScatterAdd, node: Tensor, context: Context) -> list[Task]:
    task = by_rows("scatter_add", node, *_lookup(node, node.inputs[1], node.shape, context))
    return [task if op.is_gradient else _reading(task, node.inputs[1])]


def _is_zero(opcode: str | None, zero: list[bool]) -> bool:
    if opcode in ("multiply", "divide"):
        return any(zero) if opcode == "multiply" else zero[0]
    return all(zero) and opcode in _KEEP_ZEROS


def _keeps_rows_without_gradient(nodes: Sequence[Tensor], gradient: Tensor) -> bool:
    """Prove that wherever the gradient is zero, each variable is assigned its own value."""
    zeros = {gradient}
    same: dict[Tensor, Tensor] = {}
    for node in nodes:
        first, last = (same.get(x, x) for x in (node.inputs[0], node.inputs[-1]))
        opcode, zero = opcode_of(node), [x in zeros or scalar_value(x) == 0 for x in node.inputs]
        if isinstance(node.op, Assign):
            if first is not node.op.variable:
                return False
        elif _is_zero(opcode, zero):
            zeros.add(node)
        elif opcode == "copy" or (opcode in ("add", "subtract") and zero[1]):
            same[node] = first
        elif opcode == "add" and zero[0]:
            same[node] = last
    return True


def sparse_gradient_of(nodes: Sequence[Tensor], uses: Uses, context: Context) -> Tensor | None:
    """Return the gradient of a table, if these elementwise nodes change only the rows it touches.

    That holds for plain SGD and Adagrad, and for any optimizer of a user's that works alike.
    """
    inside = set(nodes)
    sources = [x for node in nodes for x in node.inputs if x not in inside]
    gradients = [x for x in sources if isinstance(x.op, ScatterAdd) and x.op.is_gradient]
    if not gradients or len(gradients) != uses[gradient := gradients[0]] or len(set(gradients)) > 1:
        return None
    indices = gradient.inputs[1]
    assigned = {node.op.variable for node in nodes if isinstance(node.op, Assign)}
    touched = _lookups_per_row(indices) * (context.target.rows if indices.has_rows else 1)
    uses_inside = sum(x in inside for node in nodes for x in node.inputs)
    plain = (
        gradient.shape == nodes[0].shape
        and (gradient.shape[0] or 0) > _WORTH_SPARING * touched
        and uses_inside == sum(uses[node] for node in nodes)
        and all(x is gradient or x in assigned or not x.shape for x in sources)
        and all(x.dtype == gradient.dtype for x in assigned)
    )
    return gradient if plain and _keeps_rows_without_gradient(nodes, gradient) else None


def sparse_update_task(
    nodes: Sequence[Tensor], gradient: Tensor, uses: Uses, context: Context
) -> Task:
    """Return the task that makes a sparse gradient and applies the nodes to its rows alone."""
    program = elementwise_task(nodes, uses, context.target)
    tables = [x for x, _ in program.writes]
    others = [x for x, _ in program.reads if x is not gradient and x not in set(tables)]
    operands = [*map(owner, gradient.inputs), *tables, *others]
    roles = {x: role for role, x in enumerate(operands) if role >= 2} | {gradient: 0}
    parameters, cost = _lookup(gradient, gradient.inputs[1], gradient.shape, context)
    parameters |= program.parameters | {
        "elements": (parameters["width"], Unit.SLICE),
        "tables": len(tables),
        "roles": [roles[x] for x, _ in program.reads + program.writes],
        "diverged_tag": context.tag(like(gradient, CheckFinite(), gradient)),
    }
    assert all(isinstance(x, Variable) for x in tables)
    reads = list(map(Access, operands))
    task = Task("update_table_rows", gradient.dtype, 1, reads, tables, parameters)
    return _sparing(task, cost * (2 + len(tables)))
