"""The one primitive that repeats a graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from pynet._typing import Shape
from pynet.ir.rewriting import between, substitute
from pynet.ir.shapes import Rows, merge_shapes, rows_axes
from pynet.ir.structure import structure_of
from pynet.ir.tensor import Along, Placeholder, Primitive, Result, Tensor

_T = TypeVar("_T")


def time_axis(sequence: Tensor) -> int:
    """Return the axis along which a sequence holds its steps. The rows stay ahead of it."""
    return min(sequence.ndim - 1, 1)


def with_time(shape: Sequence[Any], length: Any) -> tuple[Any, ...]:
    """Return the shape of a sequence, given that of one step."""
    return *shape[:1], length, *shape[1:]


def stand_in(x: Tensor) -> Tensor:
    """Return a placeholder like x."""
    return Tensor(Placeholder(), (), x.shape, x.dtype)


def item_of(sequence: Tensor) -> Tensor:
    """Return a placeholder like one step of a sequence."""
    axis, shape = time_axis(sequence), sequence.shape
    return Tensor(Placeholder(), (), (*shape[:axis], *shape[axis + 1 :]), sequence.dtype)


class Scan(Primitive):
    """(initial carries, sequences, invariants) → the last carries, and each output's sequence.

    Those are its further results: the node itself has no elements. The graph that it repeats leads
    from its own placeholders to the `updates` of the carries and to the `outputs`. Until the
    compiler prunes them, every node is an output, so a gradient finds what it needs.
    """

    carries: tuple[Tensor, ...]
    items: tuple[Tensor, ...]
    invariants: tuple[Tensor, ...]
    updates: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    length: int | None
    reverse: bool
    """Whether it starts at the last step. Each output still lies at the place of its items."""

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        """The placeholder for each input."""
        return *self.carries, *self.items, *self.invariants

    @property
    def roots(self) -> tuple[Tensor, ...]:
        """The tensor behind each further result."""
        return *self.updates, *self.outputs

    @functools.cached_property
    def nodes(self) -> list[Tensor]:
        """What a step computes, in order."""
        return between(set(self.parameters), self.roots)

    def split(self, values: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
        """Part something for each input into that for carries, sequences and invariants."""
        middle, end = len(self.carries), len(self.carries) + len(self.items)
        return values[:middle], values[middle:end], values[end:]

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        if any(rows_axes(x.shape) for x in inputs):
            return (Rows(1), 0), "float32"
        return (None, 0) if any(x.has_rows for x in inputs) else (0,), "float32"

    def further_results(self, node: Tensor) -> Sequence[tuple[Shape, str]]:
        stacked = [(with_time(x.shape, self.length), x.dtype) for x in self.outputs]
        return [(x.shape, x.dtype) for x in self.carries] + stacked

    def map_graph(self, transform: Callable[[Sequence[Tensor]], list[Tensor]]) -> Scan:
        roots, count = tuple(transform(self.roots)), len(self.updates)
        return dataclasses.replace(self, updates=roots[:count], outputs=roots[count:])

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "maps"  # the compiler follows the rows through its graph

    def digits(self, node: Tensor) -> str | None:
        return "needs" if any(x.op.digits(x) == "needs" for x in self.nodes) else None

    @functools.cached_property
    def _key(self) -> Hashable:
        graph, counts = (
            structure_of(self.parameters, self.roots),
            map(len, self.split(self.parameters)),
        )
        return Scan, graph.key, *graph.constants(), *counts, self.length, self.reverse

    def key(self) -> Hashable:
        return self._key


def results_of(loop: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return a loop's last carries, and the sequences of its outputs."""
    assert isinstance(loop.op, Scan)
    kinds, count = loop.op.further_results(loop), len(loop.op.carries)
    results = [Tensor(Result(i + 1), (loop,), *kind) for i, kind in enumerate(kinds)]
    return results[:count], results[count:]


def varying(parameters: Sequence[Tensor], roots: Sequence[Tensor]) -> list[Tensor]:
    """Return the nodes behind the roots that depend on these parameters, in order."""
    reached, nodes = set(parameters), []
    for node in between(frozenset(parameters), roots):
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
            nodes.append(node)
    return nodes


def length_of(sequences: Sequence[Tensor]) -> int | None:
    """Return the steps that all these sequences have, if that is known."""
    lengths = [x.shape[time_axis(x)] for x in sequences]
    if len(known := set(lengths) - {None}) > 1:
        raise ValueError(f"scan: the sequences must be equally long, but have {lengths} steps")
    return next(iter(known), None)


def close(
    carries: Mapping[Tensor, Tensor],
    items: Mapping[Tensor, Tensor],
    updates: Sequence[Tensor],
    outputs: Sequence[Tensor],
    length: int | None,
    reverse: bool,
) -> Tensor:
    """Return the loop over a graph on placeholders, each of which is given with its input.

    Whatever depends on none of them stays outside, and is computed once.
    """
    for carry, update in zip(carries, updates, strict=True):
        if merge_shapes(carry.shape, update.shape) is None or carry.dtype != update.dtype:
            raise ValueError(
                f"a step must keep the shape and type of what it carries, but turns {carry.dtype} "
                f"of shape {carry.shape} into {update.dtype} of shape {update.shape}"
            )
    own, roots = [*carries, *items], [*updates, *outputs]
    nodes = varying(own, roots)
    inside = {*own, *nodes}
    read = [*(x for node in nodes for x in node.inputs), *roots]
    invariants = {x: stand_in(x) for x in dict.fromkeys(read) if x not in inside}
    roots = substitute(roots, invariants | {x: x for x in own})
    parameters, count = (tuple(carries), tuple(items), tuple(invariants.values())), len(updates)
    op = Scan(*parameters, tuple(roots[:count]), tuple(roots[count:]), length, reverse)
    return op(*carries.values(), *items.values(), *invariants)
