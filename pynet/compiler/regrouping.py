"""Finds the rows in a graph whose sizes are all fixed.

A step that mixes its rows somewhere, or a function compiled for exact shapes, still takes most of
them through its networks one by one. Those parts get symbolic rows again, so that slices of them
stay in cache from layer to layer. Where they meet the rest, a tensor is copied.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

from pynet.compiler.boundary import Assign, CheckFinite, Effect, Feed, Regroup
from pynet.compiler.sparse import SparseFeed
from pynet.compiler.specialize import along_rows
from pynet.ir.loops import Scan, close, item_of, stand_in, varying
from pynet.ir.rewriting import like, substitute
from pynet.ir.shapes import Rows, known_size, rows_axes
from pynet.ir.tensor import Result, Tensor, in_order, scoped
from pynet.ops.convolution import Conv, ConvInputGradient
from pynet.ops.elementwise import Map
from pynet.ops.linear import is_dense
from pynet.ops.lookup import ScatterAdd, Take
from pynet.ops.sampling import Random
from pynet.ops.shaping import Broadcast, Sized

_LEAST_ROWS = 16  # fewer are too coarse to divide among threads
_LEAST_ELEMENTS = 1 << 12  # with fewer, the copies cost as much as the rows save


def _layers_in(nodes: Sequence[Tensor]) -> list[Tensor]:
    """Return the nodes that apply weights, their second input, to each row of their first.

    Those that no step changes are left out, since they belong in the prologue.
    """
    changing: set[Tensor] = {x.op.variable for x in nodes if isinstance(x.op, Assign)}
    for node in nodes:
        if isinstance(node.op, Feed) or not changing.isdisjoint(node.inputs):
            changing.add(node)
    products = (x for x in nodes if isinstance(x.op, Conv | ConvInputGradient) or is_dense(x))
    return [x for x in products if x in changing and x.ndim > 1]


def rows_in(roots: Sequence[Tensor], batch: int | None, typical_rows: int) -> int | None:
    """Return the number of rows to regroup a graph by, if that pays. A `batch` leaves no choice."""
    elements, growing, nodes = Counter[int](), 0, in_order(roots)
    if any(isinstance(node.op, SparseFeed) for node in nodes):
        return None
    for node in _layers_in(nodes):
        if node.has_rows:
            growing += known_size(node.shape) * typical_rows
        else:
            elements[node.shape[0] or 0] += known_size(node.shape)
    most = max(elements, key=elements.__getitem__, default=0)
    choices = [n for n in ([batch] if batch else elements) if n >= _LEAST_ROWS and most % n == 0]
    return min(choices) if choices and elements[most] >= max(_LEAST_ELEMENTS, growing) else None


def regroup(roots: Sequence[Tensor], rows: int) -> list[Tensor]:
    """Return the roots with symbolic rows in each layer, and in all that can follow it."""
    graph, nodes = _Regrouped(rows), in_order(roots)
    layers = set(_layers_in(nodes))
    for node in nodes:
        with scoped(node.scope):
            graph.add(node, node in layers)
    return list(map(graph.fixed, roots))


def _is_batched(node: Tensor, place: int, is_layer: bool) -> bool:
    """Say whether an input must have rows if the node's others have."""
    x = node.inputs[place]
    if isinstance(node.op, Map):  # it may be broadcast along them
        return bool(x.shape) and x.ndim == node.ndim and x.shape[0] == node.shape[0]
    return place == 0 if is_layer else x.shape[:1] not in ((), (1,))


class _Regrouped:
    """For each node, the one that computes it, and a copy in the other form if that is needed."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._made: dict[Tensor, Tensor] = {}
        self._copies: dict[Tensor, Tensor] = {}

    def add(self, node: Tensor, is_layer: bool) -> None:
        """Rebuild a node whose inputs have been added."""
        if isinstance(node.op, Result):
            self._made[node] = node.op(self._made[node.inputs[0]])
        elif (found := self._by_rows(node, is_layer)) is not None:
            self._made[node] = found
        else:
            self._made[node] = (
                like(node, node.op, *map(self.fixed, node.inputs)) if node.inputs else node
            )

    def fixed(self, node: Tensor) -> Tensor:
        """Return a node in its own shape."""
        if not self._made[node].has_rows:
            return self._made[node]
        return self._copies.setdefault(node, like(node, Regroup(), self._made[node]))

    def _with_rows(self, node: Tensor) -> Tensor:
        if (made := self._made[node]).has_rows:
            return made
        shape = self._shape_of(node)
        if isinstance(made.op, Broadcast):
            (source,) = node.inputs
            if source.ndim < node.ndim or source.shape[0] == 1:
                return Broadcast(shape)(made.inputs[0])
            return Broadcast(shape)(self._with_rows(source))
        return self._copies.setdefault(node, Tensor(Regroup(), (made,), shape, node.dtype))

    def _shape_of(self, node: Tensor) -> tuple[int | None, ...]:
        return Rows((node.shape[0] or 0) // self._rows), *node.shape[1:]

    def _divides(self, node: Tensor) -> bool:
        return (
            bool(node.shape and known_size(node.shape)) and (node.shape[0] or 0) % self._rows == 0
        )

    def _loop_by_rows(self, node: Tensor, op: Scan) -> Tensor | None:
        """Return a loop that follows a layer on rows, if its step takes them one by one."""
        first = next((x for x in node.inputs if self._made[x].has_rows), None)
        if first is None:
            return None
        count, step = len(op.carries) + len(op.items), _Regrouped(self._rows)
        inputs = [
            self._with_rows(x)
            if x.shape[:1] == first.shape[:1] and (place < count or self._made[x].has_rows)
            else self.fixed(x)
            for place, x in enumerate(node.inputs)
        ]
        starts, sequences, invariants = op.split(inputs)
        carries, items = {stand_in(x): x for x in starts}, {item_of(x): x for x in sequences}
        outer = {stand_in(x): x for x in invariants}
        step._made = dict(zip(op.parameters, [*carries, *items, *outer], strict=True))
        for x in op.nodes:
            with scoped(x.scope):
                step.add(x, False)
        pairs = zip(op.updates, carries, strict=True)
        roots = [step._with_rows(x) if carry.has_rows else step.fixed(x) for x, carry in pairs]
        roots = substitute([*roots, *(step._made[x] for x in op.outputs)], outer)
        for x in varying([*carries, *items], roots):
            if isinstance(x.op, Regroup) or x.has_rows < any(y.has_rows for y in x.inputs):
                return None
        updates, outputs = roots[: len(carries)], roots[len(carries) :]
        return close(carries, items, updates, outputs, op.length, op.reverse)

    def _by_rows(self, node: Tensor, is_layer: bool) -> Tensor | None:
        """Return the node on rows, if it is a layer or follows one, and takes them one by one."""
        if isinstance(op := node.op, Scan):
            return self._loop_by_rows(node, op)
        are_batched = [_is_batched(node, place, is_layer) for place in range(len(node.inputs))]
        batched = list(compress(node.inputs, are_batched))
        follows = any(self._made[x].has_rows for x in batched)
        is_final = isinstance(op, Effect) and not isinstance(op, CheckFinite)
        if not (is_layer or follows) or is_final or isinstance(op, Take | ScatterAdd | Random):
            return None
        if len({x.shape[0] for x in batched}) > 1 or not self._divides(batched[0]):
            return None
        pairs = zip(node.inputs, are_batched, strict=True)
        inputs = [self._with_rows(x) if is_batched else self.fixed(x) for x, is_batched in pairs]
        try:
            if not isinstance(op, Sized):
                result = op(*inputs)
            elif self._divides(node):
                result = op.resolve(self._shape_of(node), inputs)
            else:
                return None
        except ValueError:
            return None
        is_sliced = along_rows(op, result, inputs) in ("maps", "sum")
        return result if is_sliced and not rows_axes(result.shape[1:]) else None
