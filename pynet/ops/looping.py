"""Makes a loop of the graph of one step, and moves out of it what is better done for all steps."""

from collections.abc import Mapping, Sequence
from typing import Any

from pynet.ir.leaves import Variable
from pynet.ir.loops import (
    Scan,
    close,
    item_of,
    length_of,
    results_of,
    time_axis,
    varying,
    with_time,
)
from pynet.ir.rewriting import substitute
from pynet.ir.tensor import Alias, Tensor, in_order, scoped
from pynet.ops import shaping
from pynet.ops.convolution import Conv
from pynet.ops.elementwise import Cast, Map
from pynet.ops.linear import is_dense
from pynet.ops.sampling import Random
from pynet.ops.shaping import Size, split_sizes

Inputs = Mapping[Tensor, Tensor]
"""For each placeholder of a step, the tensor that it gets its values from."""


class Steady(Alias):
    """Noise that a loop draws once for all its steps."""


def merge_time(sequence: Tensor) -> Tensor:
    """Return a sequence with each of its steps as further rows."""
    return shaping.reshape(sequence, (shaping.size(sequence, (0, 1)), *shaping.shape(sequence)[2:]))


def split_time(steps: Tensor, like: Tensor) -> Tensor:
    """Undo the `merge_time` of a sequence, for something that was computed from it."""
    return shaping.reshape(steps, (*shaping.shape(like)[:2], *shaping.shape(steps)[1:]))


def make_loop(
    carries: Inputs, items: Inputs, roots: Sequence[Tensor], reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the last carries and the outputs' sequences. The roots are updates, then outputs.

    The first of the items tells the length.
    """
    roots, count = _with_outer_sizes(carries, items, roots), len(carries)
    length, nodes = length_of(list(items.values())), varying([*carries, *items], roots)
    read = {*list(items)[:1], *roots, *(x for node in nodes for x in node.inputs)}
    items = {x: sequence for x, sequence in items.items() if x in read}
    kept = [*carries, *(x for x in nodes if not isinstance(x.op, Scan))]
    loop = close(carries, items, roots[:count], [*roots[count:], *kept], length, reverse)
    finals, sequences = results_of(loop)
    return finals, sequences[: len(roots) - count]


def _with_outer_sizes(carries: Inputs, items: Inputs, roots: Sequence[Tensor]) -> list[Tensor]:
    """Take the sizes within a step from tensors outside it, since no step changes them."""
    sizes = [x for x in varying([*carries, *items], roots) if isinstance(x.op, Size)]
    if not sizes:
        return list(roots)
    examples = dict(carries)
    for item, sequence in items.items():  # the first, or zeros: ONNX computes what it measures
        first = sequence[(*[slice(None)] * time_axis(sequence), slice(1))]
        examples[item] = first.sum(time_axis(sequence)).astype(item.dtype)
    return substitute(roots, dict(zip(sizes, substitute(sizes, examples), strict=True)))


def hoist(
    carries: Inputs, items: Inputs, roots: Sequence[Tensor], serial: int
) -> tuple[Inputs, list[Tensor]]:
    """Return the items and roots of a step that neither draws nor multiplies its items itself.

    The step's own tensors are those after that serial number.
    """
    roots, items = _with_outer_sizes(carries, items, roots), dict(items)
    first = next(iter(items.values()))
    length = shaping.shape(first)[time_axis(first)]
    own = in_order(roots, lambda x: () if x.serial < serial or type(x.op) is Steady else x.inputs)
    steady = {x: x.inputs[0] for x in own if type(x.op) is Steady and x.serial > serial}
    roots = substitute(roots, steady)  # an outer loop draws them for each of its steps
    draws = [x for x in own if isinstance(x.op, Random) and isinstance(x.inputs[0], Variable)]
    sequences = {x: _draws_of(x, length) for x in draws if x.serial > serial}
    sequences |= _products_of(carries, items | sequences, roots)
    new = {x: item_of(sequence) for x, sequence in sequences.items()}
    return items | {new[x]: sequences[x] for x in new}, substitute(roots, new)


def _draws_of(node: Tensor, length: Any) -> Tensor:
    op = node.op
    assert isinstance(op, Random)
    state, *unknown = node.inputs
    shape = [unknown.pop(0) if size is None else size for size in op.sizes]
    sizes, unknown = split_sizes("random", with_time(shape, length))
    return Random(sizes, op.normal, op.stream)(state, *unknown)


def _products_of(carries: Inputs, items: Inputs, roots: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Return the sequences of the products that no carry affects, and of what follows them."""
    nodes = varying([*carries, *items], roots)
    inside, known, products = {*carries, *items, *nodes}, dict(items), set[Tensor]()
    for node in nodes:
        if not all(x in known for x in node.inputs if x in inside):
            continue
        with scoped(node.scope):
            sequence = _for_all_steps(node, known)
        if sequence is not None:
            known[node] = sequence
            if not isinstance(node.op, Map | Cast | Alias) or not products.isdisjoint(node.inputs):
                products.add(node)
    return {x: known[x] for x in nodes if x in products}


def _for_all_steps(node: Tensor, known: Inputs) -> Tensor | None:
    first, *others = node.inputs
    if isinstance(node.op, Map | Cast | Alias):
        if not node.shape or any(x in known and x.shape != node.shape for x in node.inputs):
            return None  # a broadcast would take memory for each step
        return node.op(*(known[x] if x in known else _timeless(x, node) for x in node.inputs))
    if first not in known or any(x in known for x in others):
        return None
    if isinstance(node.op, Conv):
        return split_time(node.op(merge_time(known[first]), *others), known[first])
    return node.op(known[first], *others) if is_dense(node) else None


def _timeless(x: Tensor, node: Tensor) -> Tensor:
    return shaping.expand_dims(x, 1) if x.ndim == node.ndim else x
