"""Compiles a group of elementwise nodes for the interpreter in csrc/kernels/elementwise.cpp."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pynet._core import OPCODES as NATIVE_OPCODES
from pynet.compiler.boundary import Assign
from pynet.compiler.plan import TYPE_NUMBERS
from pynet.compiler.planning.peephole import Operation, merge_operations
from pynet.compiler.planning.tasks import (
    ELEMENT_COST,
    Access,
    Target,
    Task,
    elements_of,
    extent_of,
    item_bytes,
    owner,
    sliced,
)
from pynet.compiler.planning.views import View, as_view
from pynet.ir import dtypes
from pynet.ir.leaves import Variable, constant
from pynet.ir.rewriting import Uses, like
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Constant, Tensor
from pynet.ops.elementwise import OPCODES, Cast, Map, opcode_of

_NUMBERS = {name: number for number, name in enumerate(NATIVE_OPCODES)}
# A dozen blocks fit the level-1 cache, and each dwarfs an instruction's dispatch.
_BLOCK_BYTES = 2048
_MOST_LANES = 16
_CAN_OVERFLOW = {"add", "subtract", "multiply", "negative", "abs", "power", "floor_divide"}
_MERGED_COSTS = dict.fromkeys(["divide_by_root_plus", "divide_by_root_of_sum"], 1.2)
_MERGED_COSTS["subtract_scaled_quotient"] = 1.4


def _is_number(x: Tensor) -> bool:
    return isinstance(x.op, Constant) and not x.shape


def _cost(one: Operation) -> float:
    known = OPCODES.get(one.opcode)
    return known.cost if known else _MERGED_COSTS.get(one.opcode, 0.4)


def _stored(x: Tensor) -> str:
    return dtypes.STORED_AS[x.dtype]


def _temporary(node: Tensor, dtype: str) -> Tensor:
    return Tensor(Map("copy"), (), node.shape, dtype)


def _conversion(x: Tensor, result: Tensor) -> Operation:
    opcode = "copy" if _stored(x) == _stored(result) else f"to_{_stored(result)}"
    return Operation(opcode, _stored(x), result, (x,))


def wraps(node: Tensor) -> bool:
    """Say whether a narrow integer, computed in 64 bits, must be brought back into its range."""
    if node.dtype not in dtypes.INTEGERS or node.dtype == "int64":
        return False
    if isinstance(node.op, Cast):
        (x,) = node.inputs
        return x.dtype in dtypes.INTEGERS and not np.can_cast(x.dtype, node.dtype)
    return opcode_of(node) in _CAN_OVERFLOW


def _operations_of(node: Tensor) -> list[Operation]:
    """Return a node's instructions. Each works in one type, so booleans may need converting."""
    opcode, arguments = opcode_of(node) or "copy", node.inputs
    dtype = _stored(arguments[-1])
    if OPCODES[opcode].compares and dtype != "float32":
        truth = _temporary(node, dtype)
        return [Operation(opcode, dtype, truth, arguments), _conversion(truth, node)]
    operations = []
    if opcode == "where" and dtype != "float32":
        operations.append(_conversion(arguments[0], _temporary(node, dtype)))
        arguments = operations[0].result, *arguments[1:]
    if isinstance(node.op, Cast):
        operations.append(_conversion(arguments[0], node))
    else:
        operations.append(Operation(opcode, dtype, node, arguments))
    if wraps(node):
        limits = np.iinfo(node.dtype)
        least, span = constant(limits.min, "int64"), constant(1 << limits.bits, "int64")
        wide, shifted, rest = (_temporary(node, "int64") for _ in range(3))
        operations[-1] = operations[-1]._replace(result=wide)
        operations.append(Operation("subtract", "int64", shifted, (wide, least)))
        operations.append(Operation("mod", "int64", rest, (shifted, span)))
        operations.append(Operation("add", "int64", node, (rest, least)))
    return operations


def _place_results(
    nodes: Sequence[Tensor], uses: Uses
) -> tuple[list[Operation], dict[Tensor, Tensor]]:
    """Return the instructions, and the tensor in memory that each lasting result is written to."""
    computed = [node for node in nodes if not isinstance(node.op, Assign)]
    operations = merge_operations([one for node in computed for one in _operations_of(node)], uses)
    uses_here = Counter(source for node in nodes for source in node.inputs)
    homes = {node: node for node in computed if uses[node] > uses_here[node]}
    made_at = {one.result: at for at, one in enumerate(operations)}
    last_read = {x: at for at, one in enumerate(operations) for x in one.arguments}
    for node in nodes:
        if isinstance(node.op, Assign):
            (value,), variable = node.inputs, node.op.variable
            if value in homes or made_at.get(value, -2) < last_read.get(variable, -1):
                operations.append(
                    Operation("copy", _stored(value), like(value, Map("copy")), (value,))
                )
                value = operations[-1].result
            homes[value] = variable
    return operations, homes


def _period(view: View, shape: tuple[int | None, ...]) -> float:
    """Return after how many elements a view starts over."""
    sizes, strides = view.merged(shape)
    return math.prod(sizes[1:]) if strides[0] == 0 else math.inf


def elementwise_task(nodes: Sequence[Tensor], uses: Uses, target: Target) -> Task:
    """Return the one task that computes all these nodes, which have the same shape."""
    operations, homes = _place_results(nodes, uses)
    shape, results = nodes[0].shape, {one.result for one in operations}
    sources = dict.fromkeys(x for one in operations for x in one.arguments if x not in results)
    views = {}
    for x in sources:
        if not _is_number(x) and (isinstance(x.op, View) or x.shape != shape):
            views[x] = as_view(x)[1].stretched(x.shape, shape)
    extent = extent_of(nodes[0])
    if extent is not None and extent > 1:
        unit = known_size(shape) // extent
        if any(unit % _period(view, shape) for view in views.values()):
            extent = 1  # only a view that starts over in each unit looks the same from every slice

    # A block that is a whole number of periods lets a bias, say, be expanded only once.
    widest = max(item_bytes(x.dtype) for x in [*sources, *results])
    block = _BLOCK_BYTES // widest
    periods = {x: _period(view, shape) for x, view in views.items()}
    period = max((int(p) for p in periods.values() if 0 < p <= block), default=1)
    aligned = math.lcm(period, target.vector_bytes // widest)
    block -= block % (aligned if aligned <= block else period)

    reads, strides = [], []
    for x in sources:
        base = as_view(x)[0]
        if x in views:
            reads.append(sliced(base, None) if extent is None else Access(owner(base)))
        elif isinstance(x.op, Constant) and not x.shape:
            length = block if nodes[0].has_rows else min(block, known_size(shape))
            length += -length % _MOST_LANES  # whole vectors may be computed
            repeated = dataclasses.replace(x.op, value=np.full(length, x.op.value, _stored(x)))
            reads.append(Access(Tensor(repeated, (), (length,), _stored(x))))
        else:
            reads.append(sliced(x, extent))
        strides.append(0 if x in views or _is_number(x) else item_bytes(x.dtype))
    strides += [item_bytes(x.dtype) for x in homes]

    slots = {x: slot for slot, x in enumerate([*sources, *homes])}
    next_slot = len(slots)
    loads: dict[str, list[int]] = {"loads_once": [], "loads": []}
    for x, view in views.items():
        kind = "loads_once" if 0 < periods[x] <= block else "loads"
        loads[kind] += [slots[x], next_slot, item_bytes(x.dtype), *view.table(shape)]
        slots[x], next_slot = next_slot, next_slot + 1
    code, slot_count = _assign_slots(operations, slots, next_slot)

    parameters = {
        "elements": elements_of(nodes[0], extent),
        "block": block,
        "item_bytes": widest,
        "temporaries": slot_count - len(strides),
        "operand_strides": strides,
        "results": len(homes),
        "variables": [
            slots[x]
            for x, home in homes.items()
            if isinstance(home, Variable) and x.dtype in dtypes.FLOATS
        ],
        "code": code,
        **loads,
    }
    vectors = known_size(shape) * widest / target.vector_bytes
    cost = vectors * sum(map(_cost, operations))
    for base in (as_view(x)[0] for x in views):
        if base.has_rows == nodes[0].has_rows:  # a task pays for whole operands, but reads a slice
            cost -= max(known_size(base.shape) - known_size(shape), 0) * ELEMENT_COST
    return Task("elementwise", "float32", extent, reads, list(homes.values()), parameters, cost)


def _assign_slots(
    operations: list[Operation], slots: dict[Tensor, int], first: int
) -> tuple[list[int], int]:
    """Return the encoded instructions and the number of slots. Temporaries start at `first`."""
    last_read = {x: one for one in operations for x in one.arguments}
    code, end = [], first
    free: list[int] = []
    for one in operations:
        arguments = [slots[x] for x in one.arguments]
        dead = sorted(
            {slots[x] for x in one.arguments if last_read[x] is one and slots[x] >= first}
        )
        in_place = not one.opcode.startswith("to_")  # a wider result would overrun its source
        free += dead if in_place else []
        if one.result not in slots:
            if not free:
                free, end = [end], end + 1
            slots[one.result] = free.pop()
        free += [] if in_place else dead
        code += [_NUMBERS[one.opcode], TYPE_NUMBERS[one.dtype], slots[one.result]]
        code += (arguments * 5)[:5]
    return code, end
