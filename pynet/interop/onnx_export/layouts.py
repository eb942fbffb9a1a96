"""The ONNX form of the primitives that only move elements."""

from collections.abc import Hashable
from typing import Any

from pynet import ops
from pynet.interop.onnx_export.builder import Builder, Order, Value, held, natural
from pynet.ir import dtypes
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.ops.creation import Range
from pynet.ops.elementwise import Cast
from pynet.ops.lookup import ScatterAdd, Take, look_up
from pynet.ops.shaping import Broadcast, Reshape, Size, Sized, Transpose, split_sizes
from pynet.ops.slicing import WHOLE, Concatenate, Cut, Part, Slice, Unslice, positions

_FAR = 2**63 - 1


def sizes_of(node: Tensor) -> list[Any]:
    """Return the shape of a `Sized` primitive's node, with a scalar tensor for each None."""
    assert isinstance(node.op, Sized)
    sizes = node.op.sizes
    given = iter(node.inputs[len(node.inputs) - sizes.count(None) :])
    return [
        next(given) if size is None else size if known is None else known
        for size, known in zip(sizes, node.shape, strict=True)
    ]


def size(builder: Builder, node: Tensor, op: Size) -> Value:
    """Read the length of an axis."""
    value = builder.value(node.inputs[0])
    axis = builder.array(value.order.index(op.axis))
    return held(builder.emit("Gather", builder.emit("Shape", value.name), axis), node)


def count(builder: Builder, node: Tensor, op: Range) -> Value:
    """Count from 0 up to a size."""
    (stop,) = sizes_of(node)
    limit = builder.get(stop) if isinstance(stop, Tensor) else builder.array(stop)
    return held(builder.emit("Range", builder.array(0), limit, builder.array(1)), node)


def transpose(builder: Builder, node: Tensor, op: Transpose) -> Value:
    """Only note where the axes are now."""
    value = builder.value(node.inputs[0])
    return value._replace(order=tuple(map(op.axes.index, value.order)))


def _extent(x: Tensor, axis: int) -> Hashable:
    """Return something that two axes share only if they have the same length."""
    while x.shape[axis] is None:
        length = sizes_of(x)[axis] if isinstance(x.op, Reshape | Broadcast) else None
        if not isinstance(length, Tensor) or not isinstance(length.op, Size):
            return id(x), axis
        x, axis = length.inputs[0], length.op.axis
    return x.shape[axis]


def _changed_axes(x: Tensor, node: Tensor) -> tuple[range, range]:
    """Return the axes that a reshape replaces, and their replacements. The others stay as is."""
    old, new = ([_extent(y, axis) for axis in range(y.ndim)] for y in (x, node))
    start = tail = 0
    shorter = min(x.ndim, node.ndim)
    while start < shorter and old[start] == new[start]:
        start += 1
    while start + tail < shorter and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    return range(start, x.ndim - tail), range(start, node.ndim - tail)


def _order_after(order: Order, old: range, new: range) -> Order | None:
    """Return the order that a reshape leaves, or None if it cannot work on this order."""
    if old:
        place = order.index(old.start)
    elif old.start > 1:  # new axes of size 1 join a neighbour, but not the rows
        place = order.index(old.start - 1) + 1
    else:
        place = order.index(old.start) if old.start < len(order) else len(order)
    if order[place : place + len(old)] != tuple(old):
        return None
    moved = [axis if axis < old.start else axis + len(new) - len(old) for axis in order]
    return (*moved[:place], *new, *moved[place + len(old) :])


def reshape(builder: Builder, node: Tensor, op: Reshape) -> Value:
    """Keep the input's order if the axes that change lie side by side in it."""
    x = node.inputs[0]
    before = builder.order_of(x)
    after = _order_after(before, *_changed_axes(x, node))
    if after is None:
        before, after = natural(x.ndim), natural(node.ndim)
    sizes = sizes_of(node)
    if node.shape.count(None) == 1 and 0 not in node.shape:  # runtimes like a constant shape
        sizes = [-1 if length is None else length for length in node.shape]
    shape = builder.vector([sizes[axis] for axis in after])
    infers = any(isinstance(length, int) and length == -1 for length in sizes)
    result = builder.emit("Reshape", builder.get(x, before), shape, allowzero=int(not infers))
    return held(result, node, after)


def broadcast(builder: Builder, node: Tensor, op: Broadcast) -> Value:
    """Repeat along new axes and those of size 1."""
    x, sizes = node.inputs[0], sizes_of(node)
    order = builder.order_of(x) if x.ndim == node.ndim else natural(node.ndim)
    shape = builder.vector([sizes[axis] for axis in order])
    return held(builder.emit("Expand", builder.get(x, order), shape), node, order)


def concatenate(builder: Builder, node: Tensor, op: Concatenate) -> Value:
    """Join along an axis."""
    order = builder.order_of(*node.inputs)
    parts = [builder.get(x, order) for x in node.inputs]
    return held(builder.emit("Concat", *parts, axis=order.index(op.axis)), node, order)


def _bounds(one: Cut) -> list[int]:
    start, stop, step = one[0], one[1], one[2] or 1
    first, last = (0, _FAR) if step > 0 else (_FAR, -_FAR)
    bounds = first if start is None else start, last if stop is None else stop, step
    return [max(-_FAR, min(bound, _FAR)) for bound in bounds]


def cut(builder: Builder, node: Tensor, op: Slice) -> Value:
    """Take a slice along each axis."""
    (x,) = node.inputs
    for axis, (start, stop, step) in enumerate(op.cuts):
        if (step or 1) < 0 and (start, stop) != (None, None):
            # Going backward, ONNX would move a start that lies before the axis onto it.
            ends = [None if end is None else -1 - end for end in (start, stop)]
            cuts = *op.cuts[:axis], (ends[0], ends[1], -(step or 1)), *op.cuts[axis + 1 :]
            return builder.value(Slice(cuts)(ops.flip(x, axis)))
    order = builder.order_of(x)
    axes = [axis for axis, one in enumerate(op.cuts) if one != WHOLE]
    starts, stops, steps = zip(*(_bounds(op.cuts[i]) for i in axes), strict=True)
    arguments = map(builder.array, (starts, stops, [order.index(i) for i in axes], steps))
    return held(builder.emit("Slice", builder.get(x, order), *arguments), node, order)


def _margins(cut: Cut, length: int | None) -> list[int] | None:
    """Return the number of cells before and after a cut, or None if that is not all it leaves."""
    start, stop, step = cut
    if step not in (None, 1):
        return None
    if length is not None:
        taken = positions(cut, length)
        return [taken.start, length - taken.start - len(taken)]
    from_the_ends = (start or 0) >= 0 and (stop is None or stop < 0)
    return [start or 0, -(stop or 0)] if from_the_ends else None


def pad(builder: Builder, node: Tensor, op: Unslice) -> Value | None:
    """Surround with zeros, if that is all there is to do."""
    x = node.inputs[0]
    order = builder.order_of(x)
    widths = [_margins(op.cuts[axis], node.shape[axis]) for axis in order]
    if None in widths:
        return None
    before, after = zip(*widths, strict=True)
    result = builder.emit("Pad", builder.get(x, order), builder.array(before + after))
    return held(result, node, order)


def unslice(node: Tensor, op: Unslice) -> Tensor:
    """Put each element at the place from which the slice would take it."""
    x = node.inputs[0]
    for axis, (one, length) in enumerate(zip(op.cuts, sizes_of(node), strict=True)):
        if one != WHOLE:
            x = scatter(x, as_tensor(ops.arange(length)[slice(*one)]), axis, length)
    return x


def part(node: Tensor, op: Part) -> Tensor:
    """Look up the places of one piece."""
    given = iter(node.inputs[1:])
    *before, length = [next(given) if n is None else n for n in op.sizes[: op.index + 1]]
    return gather(node.inputs[0], as_tensor(sum(before) + ops.arange(length)), op.axis)


def gather(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """Return x with an axis replaced by those of some places on it, which aren't negative."""
    picked = look_up(ops.moveaxis(x, axis, 0), places, "export")
    return ops.moveaxis(picked, range(places.ndim), range(axis, axis + places.ndim))


def scatter(x: Tensor, places: Tensor, axis: int, length: int | Tensor) -> Tensor:
    """Undo `gather`, for an axis of some length. What lands on one place is added up."""
    values = ops.moveaxis(x, range(axis, axis + places.ndim), range(places.ndim))
    sizes, unknown = split_sizes("export", (length, *ops.shape(values)[places.ndim :]))
    table = ScatterAdd(sizes, "export")(values, ops.cast(places, "float64"), *unknown)
    return ops.moveaxis(table, 0, axis)


def _checked(indices: Tensor) -> Tensor:
    """Return integers, with one that no table has for each index that pynet would refuse."""
    if isinstance(indices.op, Cast):  # to the float64 in which pynet checks them
        (indices,) = indices.inputs
    whole = ops.cast(indices, "int64")
    is_valid = whole >= 0
    if indices.dtype in dtypes.FLOATS:
        is_valid &= ops.floor(indices) == indices
    return ops.where(is_valid, whole, _FAR)


def take(builder: Builder, node: Tensor, op: Take) -> Value:
    """Look up rows of a table."""
    table, indices = node.inputs
    return held(builder.emit("Gather", builder.get(table), builder.get(_checked(indices))), node)


def scatter_add(builder: Builder, node: Tensor, op: ScatterAdd) -> Value:
    """Add to rows of zeros by element, as onnxruntime's threads would race for whole rows."""
    values, indices = node.inputs[:2]
    sizes = sizes_of(node)
    shape = ops.size(indices), *sizes[1:]
    rows = ops.reshape(_checked(indices), (shape[0], *[1] * (node.ndim - 1)))
    zeros = builder.emit("Expand", builder.array(0, node.dtype), builder.vector(sizes))
    terms = map(builder.get, (ops.broadcast_to(rows, shape), ops.reshape(values, shape)))
    return held(builder.emit("ScatterElements", zeros, *terms, reduction="add"), node)
