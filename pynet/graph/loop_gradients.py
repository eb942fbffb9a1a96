"""The gradient of a loop, which is a loop in the other direction.

It carries the gradients of the carries, and reads what the forward steps computed as sequences. A
weight's gradient is a sum over rows and steps alike, so it is one product after the loop.
"""

from collections.abc import Callable, Iterator, Sequence

from pynet import ops
from pynet.ir import dtypes
from pynet.ir.loops import Scan, item_of, results_of, stand_in
from pynet.ir.rewriting import between, substitute
from pynet.ir.tensor import Alias, Gradients, Tensor, in_order, scoped, unaliased
from pynet.ops.elementwise import OPCODES, opcode_of
from pynet.ops.looping import make_loop, merge_time
from pynet.ops.shaping import Reshape
from pynet.ops.slicing import add_up

_Propagate = Callable[[list[tuple[Tensor, Tensor]], list[Tensor]], list[Tensor | None]]


def loop_gradients(
    loop: Tensor, upstreams: Gradients, wanted: Sequence[bool], propagate: _Propagate
) -> Gradients:
    """Return the gradient for each input of a loop, given one for each further result."""
    op = loop.op
    assert isinstance(op, Scan)
    starts, sequences, invariants = op.split(loop.inputs)
    of_finals, of_outputs = upstreams[: len(starts)], upstreams[len(starts) :]
    seeded = [(y, g) for y, g in zip(op.outputs, of_outputs, strict=True) if g is not None]
    flowing = _carries_with_gradients(op, of_finals, [y for y, _ in seeded])
    incoming = {i: stand_in(op.carries[i]) for i in flowing}
    carries = {x: _or_zeros(of_finals[i], starts[i]) for i, x in incoming.items()}
    items = {item_of(sequences[0]): sequences[0]} | {item_of(g): g for _, g in seeded}
    seeds = [(op.updates[i], x) for i, x in incoming.items()]
    seeds += zip([y for y, _ in seeded], list(items)[1:], strict=True)

    places = [*flowing, *(i for i in range(len(starts), len(wanted)) if wanted[i])]
    found = dict(zip(places, propagate(seeds, [op.parameters[i] for i in places]), strict=True))
    updates = [_or_zeros(found.pop(i), x) for i, x in incoming.items()]
    of_items, late, carried = {}, [], list(flowing)
    for i, gradient in found.items():
        if gradient is not None and i < len(starts) + len(sequences):
            of_items[i] = gradient
        elif gradient is not None:
            terms = list(_addends(gradient))
            late += [(i, term) for term in terms if _sums_rows(term)]
            if others := [term for term in terms if not _sums_rows(term)]:
                carries[total := stand_in(loop.inputs[i])] = ops.zeros_like(loop.inputs[i])
                updates.append(add_up([total, *others]))
                carried.append(i)

    known = dict(zip(op.outputs, results_of(loop)[1], strict=True))
    known |= zip(op.items, sequences, strict=True)
    needed = [*of_items.values(), *(x for _, term in late for x in _summation(term).inputs)]
    outputs = [x for x in dict.fromkeys(map(unaliased, needed)) if x not in known]
    residuals = {x: item_of(known[x]) for x in _residuals(op, [*updates, *outputs])}
    items |= {item: known[x] for x, item in residuals.items()}
    outer = dict(zip(op.invariants, invariants, strict=True))
    roots = substitute([*updates, *outputs], residuals | outer)
    finals, stacks = make_loop(carries, items, roots, not op.reverse)
    known |= zip(outputs, stacks, strict=True)

    totals: list[list[Tensor]] = [[] for _ in wanted]
    for i, gradient in [
        *zip(carried, finals, strict=True),
        *((i, known[unaliased(x)]) for i, x in of_items.items()),
        *((i, _over_all_steps(term, known)) for i, term in late),
    ]:
        totals[i].append(gradient)
    return [add_up(terms) if terms else None for terms in totals]


def _or_zeros(gradient: Tensor | None, x: Tensor) -> Tensor:
    return ops.zeros_like(x) if gradient is None else gradient


def _carries_with_gradients(op: Scan, of_finals: Gradients, seeded: list[Tensor]) -> list[int]:
    """Return the numbers of the carries that a result with a gradient depends on."""
    ends = [x for x, g in zip(op.carries, of_finals, strict=True) if g is not None]
    updates = dict(zip(op.carries, op.updates, strict=True))
    reached = set(in_order([*ends, *seeded], lambda x: [updates[x]] if x in updates else x.inputs))
    return [i for i, x in enumerate(op.carries) if x in reached and x.dtype in dtypes.FLOATS]


def _addends(x: Tensor) -> Iterator[Tensor]:
    if opcode_of(x) == "add" and all(y.shape == x.shape for y in x.inputs):
        for y in x.inputs:
            yield from _addends(y)
    else:
        yield x


def _summation(term: Tensor) -> Tensor:
    return term.inputs[0] if isinstance(term.op, Reshape) and len(term.inputs) == 1 else term


def _sums_rows(term: Tensor) -> bool:
    """Say whether a term sums over the first axis of all its inputs, which could hold the steps."""
    node = _summation(term)
    places = list(enumerate(node.inputs))
    return bool(places) and all(x.shape and node.op.along(node, i, 0) == "sum" for i, x in places)


def _over_all_steps(term: Tensor, sequences: dict[Tensor, Tensor]) -> Tensor:
    node = _summation(term)
    with scoped(node.scope):
        total = node.op(*(merge_time(sequences[unaliased(x)]) for x in node.inputs))
        return total if node is term else term.op(total)


def _residuals(op: Scan, roots: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors of a forward step that the roots read. They compute any others again."""
    stored = {*op.carries, *op.items}
    for x in op.nodes:
        if not (isinstance(x.op, Alias | Reshape) or x.op.further_results(x)):
            stored.add(x)
    read = {*roots, *(x for node in between(stored, roots) for x in node.inputs)}
    at_hand = read | set(op.invariants)

    def is_cheap(x: Tensor) -> bool:
        opcode = opcode_of(x)
        return bool(opcode and OPCODES[opcode].cost < 1 and at_hand.issuperset(x.inputs))

    candidates = [*op.carries, *op.items, *op.nodes]
    return [x for x in candidates if x in read and x in stored and not is_cheap(x)]
