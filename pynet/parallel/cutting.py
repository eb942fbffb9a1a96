"""Cuts the graph of a step wherever it sums over the batch, for ranks that each have some rows.

Above a cut, each rank works on its own rows. Below the last, all do the same work on the totals:
the loss, the regularizers, clipping, the update and the metrics. So nothing here knows what a loss
or a gradient is. Most steps have one cut. One whose gradients depend on a sum, as those of a ratio
of sums do, has another before it.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pynet import ops
from pynet.compiler import Computation
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import Variable, constant, placeholder
from pynet.ir.loops import Scan
from pynet.ir.rewriting import like
from pynet.ir.shapes import Rows, known_size
from pynet.ir.structure import structure_of
from pynet.ir.tensor import Tensor, in_order, scoped
from pynet.layers.normalization import Pooled
from pynet.ops.normalization import Standardize
from pynet.ops.sampling import Random
from pynet.ops.shaping import Size, Sized
from pynet.parallel.rows import RowAnalysis, indivisible
from pynet.training.step import Step


class Partial(NamedTuple):
    """A value from one rank's rows, and whether the batch's is the "sum" or the "max" of those."""

    value: Tensor
    kind: str
    shape: tuple[int, ...]


class Stage(NamedTuple):
    """A computation from a rank's rows and the totals of all earlier stages to some partials."""

    computation: Computation
    partials: list[Partial]


class Cut(NamedTuple):
    """A step in pieces."""

    stages: list[Stage]
    update: Computation
    """From the totals of all stages, it changes the variables and adds to the metrics' sums."""
    place: Variable
    """Set it to the rows of the whole batch, and the number of those before this rank's."""
    signature: int
    """Equal for steps that do the same arithmetic."""


@unrecorded()
def cut(step: Step) -> Cut:
    """Return the pieces of a step."""
    feeds, finite, increments = step.feeds, step.finite, list(step.increments.values())
    narrow = any(x.dtype == "float32" for x in [*step.changed_weights, *finite])
    dtype = "float32" if narrow else "float64"
    draws = {x: x + constant([0, 1], "int64") for x in step.computation.generators}
    updates = step.updates | draws
    roots = [*feeds, *updates.values(), *increments, *finite]
    nodes, signature = in_order(roots), _checksum(feeds, roots)
    view = _RankView(nodes, feeds, dtype)
    if any(map(view.rows.are_in, [*updates.values(), *increments])):
        raise indivisible("a variable is given a value for each row")
    updates = {x: view.whole[value] for x, value in updates.items()}
    increments = [view.whole[x] for x in increments]
    finite_rows = [view.whole[x] for x in finite if view.rows.are_in(x)]
    finite_totals = [view.whole[x] for x in finite if not view.rows.are_in(x)]
    finite_feeds = [x for x in finite_rows if x in set(feeds)]

    rounds = _rounds(view.partials, [*updates.values(), *increments, *finite_totals], finite_rows)
    stages: list[Stage] = []
    known: list[Tensor] = []
    for totals in rounds:
        partials = [view.partials[total] for total in totals]
        checked = finite_rows if totals is rounds[-1] else finite_feeds
        outputs = [partial.value for partial in partials]
        stages.append(Stage(Computation([*feeds, *known], outputs, finite=checked), partials))
        known += totals
    update = Computation(known, (), updates, increments, finite_totals)
    return Cut(stages, update, view.place, signature)


def _checksum(feeds: Sequence[Tensor], roots: Sequence[Tensor]) -> int:
    """Return a number that is equal, in any process, for the same arithmetic."""
    structure = structure_of(feeds, roots)
    unnamed = re.sub('layer ".*?"', "", repr(structure.key))  # ranks may name layers otherwise
    return zlib.crc32(unnamed.encode() + b"".join(structure.constants()))


def _rounds(
    partials: dict[Tensor, Partial], results: list[Tensor], checked: list[Tensor]
) -> list[list[Tensor]]:
    """Group the totals that are needed. Each comes as late as it can, so early stages are small."""

    def sources(node: Tensor) -> Sequence[Tensor]:
        return [partials[node].value] if node in partials else node.inputs

    nodes = in_order([*results, *checked], sources)
    cuts_below = defaultdict(int, dict.fromkeys(checked, 1))
    for node in reversed(nodes):
        for source in sources(node):
            cuts_below[source] = max(cuts_below[source], cuts_below[node] + (node in partials))
    totals = [node for node in nodes if node in partials]
    most = max((cuts_below[total] for total in totals), default=0)
    return [[x for x in totals if cuts_below[x] == count] for count in range(most, -1, -1)]


def _sizes_of(loop: Scan) -> list[int]:
    """Return the places of the inputs that a loop's step uses as sizes of shapes."""
    sizes: set[Tensor] = set()
    for node in loop.nodes:
        if isinstance(node.op, Sized) and (count := node.op.sizes.count(None)):
            sizes.update(node.inputs[-count:])
        elif isinstance(node.op, Scan):
            sizes.update(node.inputs[place] for place in _sizes_of(node.op))
    return [place for place, x in enumerate(loop.parameters) if x in sizes]


class _RankView:
    """The graph as one rank computes it, with a placeholder for each total over the ranks."""

    def __init__(self, nodes: Sequence[Tensor], feeds: Sequence[Tensor], dtype: str) -> None:
        """Totals travel as float64, unless they are of the model's own `dtype`."""
        self.rows, self._dtype = RowAnalysis(nodes, feeds), dtype
        self.place = Variable([0, 0], "int64", trainable=False, name="place")
        self.partials: dict[Tensor, Partial] = {}
        self.whole: dict[Tensor, Tensor] = {}
        """What stands for each node: this rank's rows of it, or else its value for the batch."""
        self._batch_rows, self._first_row = self.place[0], self.place[1]
        self._own_rows = ops.shape(feeds[0])[0]
        # Batch normalization, forward and backward, meets the rows with this rank's statistics.
        self._own: dict[Tensor, Tensor] = {}
        normalizing = {
            x.scope[0] for x in nodes if isinstance(x.op, Standardize) and 0 in x.op.axes
        }
        for node in nodes:
            with scoped(node.scope):
                self.whole[node] = self._for_batch(node)
                if node.scope[0] in normalizing and not self.rows.are_in(node):
                    self._own[node] = self._for_own_rows(node)

    def _for_batch(self, node: Tensor) -> Tensor:
        if isinstance(node.op, Size):
            return self._length(node, self._batch_rows)
        if isinstance(node.op, Pooled):
            return self.whole[node.inputs[1]]
        if (kind := self.rows.reductions.get(node)) is not None:
            return self._total(node, kind)
        if self.rows.are_in(node):
            return self._for_own_rows(node)
        return self._rebuilt(node, [self.whole[x] for x in node.inputs])

    def _total(self, node: Tensor, kind: str) -> Tensor:
        dtype = node.dtype if node.dtype == self._dtype else "float64"
        total = placeholder(shape := self.rows.shape(node), dtype)
        self.partials[total] = Partial(ops.cast(self._for_own_rows(node), dtype), kind, shape)
        return ops.cast(total, node.dtype)

    def _for_own_rows(self, node: Tensor) -> Tensor:
        if isinstance(node.op, Size):
            return self._own_size(node)
        inputs = [self._own.get(x, self.whole[x]) for x in node.inputs]
        if isinstance(node.op, Sized) and (count := node.op.sizes.count(None)):
            inputs[-count:] = map(self._own_size, node.inputs[-count:])
        for place in _sizes_of(node.op) if isinstance(node.op, Scan) else ():
            inputs[place] = self._own_size(node.inputs[place])
        return self._rebuilt(node, inputs)

    def _own_size(self, size: Tensor) -> Tensor:
        """Return a size for a shape. In all other arithmetic, sizes are those of the batch."""
        if isinstance(size.op, Size):
            return self._length(size, self._own_rows)
        return self._rebuilt(size, list(map(self._own_size, size.inputs)))

    def _length(self, size: Tensor, rows: Tensor) -> Tensor:
        assert isinstance(size.op, Size)
        length = self.rows.shape(size.inputs[0])[size.op.axis]
        return rows * int(length) if type(length) is Rows else constant(length, "int64")

    def _rebuilt(self, node: Tensor, inputs: list[Tensor]) -> Tensor:
        if isinstance(node.op, Random):  # draws the numbers that one process would for these rows
            per_row = known_size(self.rows.shape(node)) * self.rows.are_in(node)
            inputs[0] = ops.concatenate([inputs[0], ops.reshape(self._first_row * per_row, [1])])
        return like(node, node.op, *inputs) if inputs else node
