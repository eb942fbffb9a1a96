"""Masks, which say which steps of a padded sequence are real.

A mask has the leading axes of its tensor, with a size of 1 on any that it doesn't vary along. It
follows those axes through each operation that takes the steps one by one, or only moves them.
"""

import functools
import math
import operator
from collections.abc import Container, Mapping, Sequence

from pynet._typing import TensorLike
from pynet.ir import dtypes
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import as_tensor
from pynet.ir.loops import Scan
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Alias, Rearrangement, Tensor, in_order
from pynet.ops import creation, elementwise, reduction, shaping
from pynet.ops.elementwise import Map, opcode_of
from pynet.ops.linear import MatMul
from pynet.ops.lookup import Take
from pynet.ops.reduction import Reduce
from pynet.ops.shaping import Broadcast, Reshape, Size, Transpose
from pynet.ops.slicing import WHOLE, Concatenate, Slice, positions


class ZeroAtPadding(Alias):
    """Weights that leave the padding out of any sum that they enter."""


def mask_of(x: TensorLike) -> Tensor | None:
    """Return a tensor's mask, which is true at its real steps, or None if all are."""
    if not isinstance(x, Tensor):
        return None
    if not hasattr(x, "mask"):
        for node in in_order([x], lambda node: () if hasattr(node, "mask") else node.inputs):
            if not hasattr(node, "mask"):
                node.mask = _inherited(node)
    return x.mask


def _inherited(node: Tensor) -> Tensor | None:
    if all(x.mask is None for x in node.inputs) or isinstance(node.op, Size):
        return None
    with unrecorded():
        if isinstance(node.op, Concatenate) and any(node.op.axis < _rank(x) for x in node.inputs):
            return _joined(node, node.op.axis)
        found = (
            _followed(node, i, x.mask) for i, x in enumerate(node.inputs) if x.mask is not None
        )
        masks = dict.fromkeys(x for x in found if x is not None)
        return functools.reduce(lambda a, b: spread(a, b) & spread(b, a), masks) if masks else None


def _rank(x: Tensor) -> int:
    return 0 if x.mask is None else x.mask.ndim


def _whole(x: Tensor, rank: int) -> Tensor:
    """Return a mask for all of that many leading axes."""
    sizes = shaping.shape(x)[:rank]
    mask = as_tensor(creation.ones((), "bool")) if x.mask is None else x.mask
    mask = shaping.expand_dims(mask, range(mask.ndim, rank))
    return mask if mask.shape == x.shape[:rank] else shaping.broadcast_to(mask, sizes)


def _joined(node: Tensor, axis: int) -> Tensor:
    rank, (first, *others) = max(map(_rank, node.inputs)), (x.mask for x in node.inputs)
    is_stack = first is not None and first.shape[axis : axis + 1] == (1,) != first.shape[1:]
    if first is not None and is_stack and all(_is_same(first, mask) for mask in others):
        return first
    return Concatenate(axis)(*(_whole(x, rank) for x in node.inputs))


def _is_same(a: Tensor, b: Tensor | None) -> bool:
    return a is b or (
        b is not None and a.op.key() == b.op.key() and all(map(_is_same, a.inputs, b.inputs))
    )


def _cut(mask: Tensor, op: Slice) -> Tensor | None:
    cuts = [WHOLE if n == 1 else cut for n, cut in zip(mask.shape, op.cuts, strict=False)]
    if any(len(positions(cut, 1 << 30)) == 1 for cut in cuts[1:]):
        return None  # it picks one step, and must not leave that step's mask to whole rows
    return mask if set(cuts) <= {WHOLE} else Slice(tuple(cuts))(mask)


def _followed(node: Tensor, index: int, mask: Tensor) -> Tensor | None:
    """Return what one input's mask says of a node."""
    x, op = node.inputs[index], node.op
    if isinstance(op, Slice):
        return _cut(mask, op)
    if isinstance(op, Reshape) and _place_of(node, 0, 0) is None:
        rank = _merged_rank(node, mask)
        return (
            None
            if rank is None
            else shaping.reshape(_whole(x, mask.ndim), shaping.shape(node)[:rank])
        )
    places = {a: _place_of(node, index, a) for a, size in enumerate(mask.shape) if size != 1}
    kept = {axis: place for axis, place in places.items() if place is not None}
    if mask.shape[1:] == (1,):  # a sequence of one step
        return mask if node.shape[1:2] == (1,) and kept.get(0, 0) == 0 else None
    if len(kept) < len(places) and not any(kept):
        return None
    if len(kept) == len(places) and all(axis == place for axis, place in kept.items()):
        return mask
    mask = reduction.any_(mask, [axis for axis in range(mask.ndim) if axis not in kept])
    order = sorted(kept.values())
    mask = shaping.transpose(mask, [list(kept.values()).index(place) for place in order])
    return shaping.expand_dims(mask, [place for place in range(order[-1]) if place not in order])


def _place_of(node: Tensor, index: int, axis: int) -> int | None:
    """Return the axis of a node that an input's axis becomes, if its steps stay apart and whole."""
    x, op, place = node.inputs[index], node.op, axis
    if isinstance(op, Reshape):
        before, after = ([a for a, size in enumerate(y.shape) if size != 1] for y in (x, node))
        if [x.shape[a] for a in before] != [node.shape[a] for a in after]:
            return None
        return dict(zip(before, after, strict=True)).get(axis, axis)
    if isinstance(op, Scan) or op.along(node, index, axis) != "maps":
        return None
    match op:
        case Transpose(axes):
            place = axes.index(axis)
        case Reduce():
            place -= sum(other < axis for other in op.axes)
        case MatMul() if axis >= x.ndim - 2:
            place = node.ndim - 2 + index
        case Map() | Broadcast() | MatMul():
            place += node.ndim - x.ndim
        case Take() if index == 0:
            place = -1 if axis == 0 else place + node.ndim - x.ndim
    fits = 0 <= place < node.ndim and merge_shapes((node.shape[place],), (x.shape[axis],))
    return place if fits else None


def _merged_rank(node: Tensor, mask: Tensor) -> int | None:
    """Return how many leading axes of a reshape hold the steps, if the others hold one step."""
    step, rank = node.inputs[0].shape[mask.ndim :], mask.ndim
    if None in step:
        return rank if node.shape[:rank] == node.inputs[0].shape[:rank] else None
    size = math.prod(n or 0 for n in step)
    ranks = [
        r for r in range(1, node.ndim + 1) if math.prod(n or 0 for n in node.shape[r:]) == size
    ]
    if mask.shape[1:] == (1,):
        return rank if rank in ranks else None
    return ranks[0] if ranks else None


def takes_padding_for_data(
    roots: Sequence[Tensor], sources: Mapping[Tensor, Sequence[Tensor]]
) -> Tensor | None:
    """Return a node that combines masked steps, with no test of its own for padding behind it.

    The nodes in `sources` are not judged, and lead only to the tensors that it gives for them.
    """
    tested: set[Tensor] = set()
    for node in in_order(roots, lambda x: sources.get(x, x.inputs)):
        if _is_test(node, sources) or not tested.isdisjoint(sources.get(node, node.inputs)):
            tested.add(node)
        elif node not in sources and _combines_steps(node) and not _is_weighted(node):
            return node
    return None


def _is_test(node: Tensor, given: Container[Tensor]) -> bool:
    if node.dtype != "bool":
        return False
    is_equality = opcode_of(node) in ("equal", "not_equal")
    return is_equality or node in given or any(x.dtype in dtypes.INTEGERS for x in node.inputs)


def _combines_steps(node: Tensor) -> bool:
    if isinstance(node.op, Size | Slice | Concatenate | Take):  # these pick steps by their places
        return False
    for index, x in enumerate(node.inputs):
        if (mask := mask_of(x)) is None:
            continue
        steps = [axis for axis, size in enumerate(mask.shape) if size != 1]
        is_merge = isinstance(node.op, Reshape) and _merged_rank(node, mask) is not None
        if (
            not is_merge
            and mask.shape[1:] != (1,)
            and None in [_place_of(node, index, a) for a in steps]
        ):
            return True
    return False


def _is_weighted(node: Tensor) -> bool:
    def factors(x: Tensor) -> Sequence[Tensor]:
        keeps_zeros = isinstance(x.op, Rearrangement) or opcode_of(x) in ("multiply", "where")
        return x.inputs if keeps_zeros else ()

    return any(isinstance(x.op, ZeroAtPadding) for x in in_order(node.inputs, factors))


def with_mask(x: Tensor, mask: TensorLike) -> Tensor:
    """Return the same values with another mask, or with none."""
    result = Alias()(x)
    result.mask = None if mask is None else elementwise.cast(as_tensor(mask), "bool")
    return result


def unmasked(x: Tensor) -> Tensor:
    """Return the same values with no mask."""
    return x if mask_of(x) is None else with_mask(x, None)


def spread(mask: Tensor, x: Tensor) -> Tensor:
    """Return a mask with further axes of size 1, so that it meets x step by step."""
    return shaping.expand_dims(mask, range(mask.ndim, x.ndim)) if mask.ndim < x.ndim else mask


def filled(x: Tensor, mask: Tensor | None, value: TensorLike = 0) -> Tensor:
    """Return x with a value in place of its padding."""
    return x if mask is None else elementwise.where(spread(mask, x), x, value)


def step_mask(mask: Tensor | None, x: Tensor) -> Tensor | None:
    """Return a mask for a sequence's rows and steps. One for whole rows says nothing of steps."""
    if mask is None or mask.ndim < 2:
        return None
    sizes = zip(mask.shape[1:2], x.shape[1:2], strict=True)
    if any(a != b and None not in (a, b) for a, b in sizes):
        raise ValueError(f"a mask of shape {mask.shape} doesn't suit its steps")
    return mask if mask.ndim == 2 else mask.astype("float32").max(range(2, mask.ndim)) > 0


def all_of(*masks: Tensor | None) -> Tensor | None:
    """Return where all of the masks that aren't None are true. They broadcast."""
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(operator.and_, given) if given else None
