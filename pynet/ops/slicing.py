"""Operations that cut tensors apart and put them together."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from pynet import _restoring
from pynet._typing import Shape, TensorLike
from pynet.ir import recording
from pynet.ir.dispatch import eager, recorded
from pynet.ir.leaves import as_tensor, constant, is_symbolic
from pynet.ir.shapes import merge_shapes, rows_axes
from pynet.ir.tensor import Along, Gradients, Rearrangement, Tensor, library
from pynet.ops import creation, elementwise, lookup, shaping
from pynet.ops.elementwise import unify
from pynet.ops.shaping import Axes, Sized, as_axes, as_axis, known_length, split_sizes

__all__ = ["concatenate", "flip", "pad", "split", "stack", "unstack"]

Cut: TypeAlias = tuple[int | None, int | None, int | None]
"""The start, stop and step of a slice, which itself is not hashable."""
WHOLE: Cut = (None, None, None)


def positions(bounds: Cut, length: int) -> range:
    """Return the indices that a cut takes from an axis."""
    return range(length)[slice(*bounds)]


class Slice(Rearrangement):
    """A slice along each axis."""

    cuts: tuple[Cut, ...]

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        pairs = zip(self.cuts, inputs[0].shape, strict=True)
        sizes = tuple(
            n if n is None or one == WHOLE else len(positions(one, n)) for one, n in pairs
        )
        return sizes, inputs[0].dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        if {WHOLE, (None, None, -1)}.issuperset(self.cuts):
            return [self(upstream)]  # a flip undoes itself
        sizes, unknown = split_sizes("slice", shaping.shape(node.inputs[0]))
        return [Unslice(sizes, self.cuts)(upstream, *unknown)]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps" if self.cuts[axis] == WHOLE else "mixes"


class Unslice(Sized):
    """Zeros of the given sizes, with the input written into a slice of them."""

    cuts: tuple[Cut, ...]

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [Slice(self.cuts)(upstream)]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps" if self.cuts[axis] == WHOLE else "mixes"


def cut(x: Tensor, axis: int, start: int | Tensor | None, stop: int | Tensor | None) -> Tensor:
    """Return x[start:stop] along a non-negative axis."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


@recorded(keras="numpy")
def get_item(x: Tensor, *key: Any) -> Tensor:
    """Return x[key] for integers, slices, None, an ellipsis, and arrays of indices."""
    x = as_tensor(x)
    items = _spell_out(key, x)
    if sum(map(is_array_index, items)) > 1:
        x, items = _with_one_array(x, items)
    indexed = [item for item in items if item is not None]
    cuts = tuple(_as_cut(item, axis, x.shape[axis]) for axis, item in enumerate(indexed))
    result = x if all(one == WHOLE for one in cuts) else Slice(cuts)(x)
    old_sizes = iter(shaping.shape(result))
    sizes: list[Any] = []
    picks = None
    for item in items:
        size = 1 if item is None else next(old_sizes)
        if is_array_index(item):
            picks = item, len(sizes)
        if not isinstance(item, int | np.integer):
            sizes.append(size)
    if len(sizes) != x.ndim or len(items) != x.ndim:
        result = shaping.reshape(result, sizes)
    return result if picks is None else lookup.take(result, *picks)


def _with_one_array(x: Tensor, items: list[Any]) -> tuple[Tensor, list[Any]]:
    """Merge the neighbouring axes that arrays index, and those arrays."""
    first, *_, last = (place for place, item in enumerate(items) if is_array_index(item))
    start, sizes = sum(item is not None for item in items[:first]), shaping.shape(x)
    axes, flat = range(start, start + last - first + 1), as_tensor(0)
    for axis, item in zip(axes, items[first : last + 1], strict=True):
        flat = flat * sizes[axis] + lookup.take(creation.arange(sizes[axis]), as_tensor(item), 0)
    merged = shaping.reshape(x, (*sizes[:start], shaping.size(x, axes), *sizes[axes.stop :]))
    return merged, [*items[:first], flat, *items[last + 1 :]]


def subscript(x: Tensor, *key: Any) -> Tensor:
    """Return x[key]. A slice whose bounds are tensors is a call of its own, which shows them."""
    if recording.current() and not is_symbolic(both := library.settled([x, key])):
        return cast(Tensor, both[0][both[1]])
    if not any(type(item) is slice and is_symbolic([item.start, item.stop]) for item in key):
        return get_item(x, *key)
    items = _spell_out(key, x)
    for axis, place in enumerate(i for i, item in enumerate(items) if item is not None):
        if type(item := items[place]) is slice and is_symbolic([item.start, item.stop]):
            if isinstance(item.step, Tensor) or (item.step or 1) < 1:
                raise TypeError("a slice whose bounds are tensors needs a positive integer as step")
            x, items[place] = (
                slice_between(x, axis, item.start, item.stop),
                slice(None, None, item.step),
            )
    return get_item(x, *items)


@recorded()
def slice_between(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    """Return x[start:stop] along an axis, for bounds that are sizes, as from `ops.shape`."""
    length = shaping.shape(x)[axis]

    def position(bound: Any) -> Tensor:
        size = elementwise.cast(as_tensor(bound), "int64")
        is_negative = elementwise.minimum(elementwise.maximum(0 - size, 0), 1)
        return elementwise.minimum(elementwise.maximum(size + is_negative * length, 0), length)

    first = position(0 if start is None else start)
    end = elementwise.maximum(position(length if stop is None else stop), first)
    return _pieces(x, [first, end - first, length - end], axis)[1]


def is_array_index(item: Any) -> bool:
    """Say whether an item of a key picks elements by an array, a list or a tensor."""
    return not (item is None or item is ... or isinstance(item, slice | int | np.integer))


def _spell_out(key: tuple[Any, ...], x: Tensor) -> list[Any]:
    """Check a key, and return it with an item for every axis in place of the ellipsis."""
    spare = x.ndim - sum(item is not None and item is not ... for item in key)
    gaps = [i for i, item in enumerate(key) if item is ...] or [len(key)]
    if spare < 0 or len(gaps) > 1:
        raise IndexError(f"too many indices for a tensor of shape {x.shape}")
    # NumPy moves an array's axes to the front if anything parts it from an integer.
    picks = [
        i
        for i, item in enumerate(key)
        if is_array_index(item) or isinstance(item, int | np.integer)
    ]
    arrays = sum(map(is_array_index, key))
    if arrays and picks[-1] - picks[0] >= len(picks):
        raise IndexError(
            "a tensor's arrays of indices must stand next to each other and to any integers; "
            "see ops.take_along_axis"
        )
    return [*key[: gaps[0]], *[slice(None)] * spare, *key[gaps[0] + 1 :]]


def _as_cut(item: Any, axis: int, length: int | None) -> Cut:
    if isinstance(item, bool):
        raise IndexError("a tensor cannot be indexed by a boolean; use ops.where")
    if isinstance(item, int | np.integer):
        if length is not None and not -length <= item < length:
            raise IndexError(f"index {item} is out of range for axis {axis} of size {length}")
        return int(item), int(item) + 1 or None, None
    if not isinstance(item, slice):
        return WHOLE
    bounds = item.start, item.stop, item.step
    if isinstance(item.step, Tensor):
        raise TypeError("the step of a slice must be a Python integer, not a tensor")
    start, stop, step = (None if bound is None else operator.index(bound) for bound in bounds)
    if step == 0:
        raise ValueError("the step of a slice cannot be zero")
    return WHOLE if (start or 0, stop, step or 1) == (0, None, 1) else (start, stop, step)


@eager()
def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    """Reverse the order of elements along these axes."""
    tensor = as_tensor(x)
    axes = as_axes("flip", axis, tensor.ndim)
    return tensor[tuple(slice(None, None, -1 if i in axes else 1) for i in range(tensor.ndim))]


@eager()
def pad(
    x: TensorLike,
    pad_width: int | Sequence[Any],
    mode: str = "constant",
    constant_values: float = 0,
) -> Tensor:
    """Add cells before and after each axis, by NumPy's rules for `pad_width`.

    The modes are "constant", "edge", "reflect", "symmetric" and "wrap".
    """
    tensor = as_tensor(x)
    widths = np.broadcast_to(np.asarray(pad_width), (tensor.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad: widths must be non-negative integers, but got {pad_width}")
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"pad: unknown mode {mode!r}")
    if not widths.any():
        return tensor
    pairs: list[list[int]] = widths.tolist()
    if mode != "constant":
        for axis, (before, after) in enumerate(pairs):
            tensor = _extend(tensor, axis, before, after, mode) if before or after else tensor
        return tensor
    grown = [
        size + sum(pair) if any(pair) else size
        for size, pair in zip(shaping.shape(tensor), pairs, strict=True)
    ]
    sizes, unknown = split_sizes("pad", grown)
    embed = Unslice(sizes, tuple((before or None, -after or None, None) for before, after in pairs))
    padded = embed(tensor, *unknown)
    if constant_values == 0:
        return padded
    return elementwise.where(embed(creation.ones_like(tensor), *unknown), padded, constant_values)


def _extend(x: Tensor, axis: int, before: int, after: int, mode: Any) -> Tensor:
    length = known_length(f"pad with mode {mode!r}", x, axis)
    if not length:
        raise ValueError(f"pad: axis {axis} is empty, so mode {mode!r} has nothing to repeat")
    _restoring.claim(before + length + after, "padding")
    sources = np.pad(np.arange(length), (before, after), mode).tolist()
    cells = [cut(x, axis, i, i + 1) for i in sources[:before] + sources[before + length :]]
    return concatenate([*cells[:before], x, *cells[before:]], axis)


class Concatenate(Rearrangement):
    """Its inputs, one after another along an axis."""

    axis: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        axis = self.axis
        rest: Shape | None = (None,) * (inputs[0].ndim - 1)
        for x in inputs:
            if rest is not None:
                rest = merge_shapes(rest, x.shape[:axis] + x.shape[axis + 1 :])
        if rest is None or any(x.ndim != inputs[0].ndim for x in inputs):
            listed = ", ".join(str(x.shape) for x in inputs)
            raise ValueError(f"concatenate: shapes {listed} must be equal except on axis {axis}")
        lengths = [x.shape[axis] for x in inputs]
        total = None if None in lengths else sum(length or 0 for length in lengths)
        return (*rest[:axis], total, *rest[axis:]), inputs[0].dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        lengths = [shaping.shape(x)[self.axis] for x in node.inputs]
        if is_symbolic(lengths):
            return _pieces(upstream, lengths, self.axis)
        edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        return [cut(upstream, self.axis, start, stop) for start, stop in edges]

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == self.axis else "maps"


class Part(Sized):
    """One of the pieces, of the given sizes, that an axis is made of."""

    axis: int
    index: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        x = inputs[0]
        return (*x.shape[: self.axis], self.sizes[self.index], *x.shape[self.axis + 1 :]), x.dtype

    def vjp(self, node: Tensor, upstream: Tensor, wanted: Sequence[bool]) -> Gradients:
        unknown, around = iter(node.inputs[1:]), shaping.shape(upstream)
        lengths = [next(unknown) if size is None else size for size in self.sizes]
        pieces = [
            creation.zeros((*around[: self.axis], length, *around[self.axis + 1 :]), upstream.dtype)
            for length in lengths
        ]
        pieces[self.index] = upstream
        return [concatenate(pieces, self.axis)]

    def resolve(self, sizes: Shape, inputs: Sequence[Tensor]) -> Tensor:
        if rows_axes(sizes):
            return super().resolve(sizes, inputs)
        edges = list(itertools.accumulate((size or 0 for size in sizes), initial=0))
        return cut(inputs[0], self.axis, edges[self.index], edges[self.index + 1])

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis == self.axis else "maps"


def _pieces(x: Tensor, lengths: Sequence[int | Tensor], axis: int) -> list[Tensor]:
    """Cut an axis into pieces of these lengths, some of which are known only at run time."""
    each = [split_sizes("split", [length]) for length in lengths]  # together they are no shape
    sizes, unknown = tuple(size for (size,), _ in each), [x for _, xs in each for x in xs]
    return [Part(sizes, axis, index)(x, *unknown) for index in range(len(sizes))]


def add_up(terms: Sequence[Tensor]) -> Tensor:
    """Return the sum of gradients. Those of disjoint slices are joined, not padded and added."""
    others: list[Tensor] = []
    pieces: dict[int, list[tuple[range, Tensor]]] = defaultdict(list)
    for term in terms:
        if len(terms) > 1 and (place := _interval(term)) is not None:
            pieces[place[0]].append((place[1], term))
        else:
            others.append(term)
    for axis, listed in pieces.items():
        runs: list[list[tuple[range, Tensor]]] = []
        for piece in sorted(listed, key=lambda piece: piece[0].start):
            free = next((run for run in runs if run[-1][0].stop <= piece[0].start), None)
            runs.append([piece]) if free is None else free.append(piece)
        others += [_joined(run, axis) for run in runs]
    return sum(others[1:], others[0])


def _interval(term: Tensor) -> tuple[int, range] | None:
    """Return the axis and the cells, if a term is zero outside an interval of one known axis."""
    if not isinstance(term.op, Unslice):
        return None
    axes = [axis for axis, one in enumerate(term.op.cuts) if one != WHOLE]
    if len(axes) != 1 or (length := term.shape[axes[0]]) is None:
        return None
    cells = positions(term.op.cuts[axes[0]], length)
    return (axes[0], cells) if cells and cells.step == 1 else None


def _joined(run: list[tuple[range, Tensor]], axis: int) -> Tensor:
    if len(run) == 1:
        return run[0][1]
    parts, end = [], 0
    sizes = list(shaping.shape(run[0][1].inputs[0]))
    length = run[0][1].shape[axis] or 0
    for cells, term in [*run, (range(length, length), None)]:
        if cells.start > end:
            sizes[axis] = cells.start - end
            parts.append(shaping.broadcast_to(constant(0, run[0][1].dtype), sizes))
        parts += [] if term is None else [term.inputs[0]]
        end = cells.stop
    return Concatenate(axis)(*parts)


@eager(sequence=True)
def concatenate(xs: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis."""
    if len(xs) == 0:
        raise ValueError("concatenate: needs at least one tensor")
    tensors = unify(*xs)
    index = as_axis("concatenate", axis, tensors[0].ndim)
    return tensors[0] if len(tensors) == 1 else Concatenate(index)(*tensors)


@eager(sequence=True)
def stack(x: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concatenate(
        [shaping.expand_dims(item, axis) for item in unify(*x)] if len(x) else [], axis
    )


@eager()
def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut into that many equal pieces, or at those indices."""
    tensor = as_tensor(x)
    index = as_axis("split", axis, tensor.ndim)
    if isinstance(indices_or_sections, int | np.integer):
        count, length = int(indices_or_sections), tensor.shape[index]
        if count < 1 or (length or 0) % count:
            raise ValueError(f"split: an axis of size {length} has no {count} equal pieces")
        _restoring.claim(count, "the pieces")
        if length is None:
            sizes = shaping.shape(tensor)
            shape = *sizes[:index], count, sizes[index] // count, *sizes[index + 1 :]
            return unstack(shaping.reshape(tensor, shape), index)
        indices_or_sections = [length // count * i for i in range(1, count)]
    edges = itertools.pairwise([None, *indices_or_sections, None])
    return [cut(tensor, index, start, stop) for start, stop in edges]


@eager(keras="core")
def unstack(x: TensorLike, axis: int = 0) -> list[Tensor]:
    """Return the slices along an axis of known size, without that axis."""
    known_length("unstack", as_tensor(x), axis)
    return list(shaping.moveaxis(x, axis, 0))
