"""What a step computes and changes, compiled on demand for the shapes that it is fed."""

import functools
import itertools
import operator
from collections.abc import Collection, Mapping, Sequence

from pynet import runtime
from pynet._recent import Recent
from pynet._typing import Array, Shape
from pynet.compiler import cpu, cuda
from pynet.compiler.boundary import Accumulate, Assign, CheckFinite, Feed, Output, RowCount
from pynet.compiler.cuda.executable import CudaExecutable, check_gpu
from pynet.compiler.executable import Executable
from pynet.compiler.plan import Port
from pynet.compiler.planning.tasks import item_bytes
from pynet.compiler.reuse import Planned, planned_once
from pynet.compiler.rewriting import like
from pynet.compiler.simplify import simplify
from pynet.compiler.sparse import Densify, SparseFeed, SparseRows
from pynet.compiler.specialize import RowsMixedError, specialize
from pynet.graph.leaves import Variable, constant
from pynet.graph.tensor import Tensor, in_order, known_size
from pynet.ops.elementwise import Map
from pynet.ops.sampling import Random

_SHAPE = operator.attrgetter("shape")
_CACHED_PROGRAMS = 16
# A plan suits a range of batch sizes, so direct calls are compiled for one of two.
_FEW_ROWS, _MANY_ROWS = 128, 4096


def check_device(caller: str, device: str) -> str:
    """Return a device's name, or raise an error that says why it cannot be used."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f'{caller}: device must be "cpu" or "cuda", not {device!r}')
    if device == "cuda":
        check_gpu()
    return device


class Computation:
    """Outputs and updates as functions of inputs.

    Each step also adds `totals` to a float64 array that follows the outputs. It ends with a
    BadValueError, before any update, if one of the `finite` tensors holds NaN or infinity.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor] = (),
        updates: Mapping[Variable, Tensor] | None = None,
        totals: Sequence[Tensor] = (),
        finite: Collection[Tensor] = (),
        device: str = "cpu",
    ) -> None:
        self._gpu = None if device == "cpu" else device
        recipe = _Recipe(inputs, outputs, updates or {}, totals, finite)
        self.variables = recipe.variables
        """Those that a step changes."""
        self.generators = recipe.generators
        """The states of the random generators among them, each of which a step adds (0, 1) to."""
        self._compile = functools.lru_cache(_CACHED_PROGRAMS)(recipe.compile)
        self._batched = [x.has_rows for x in inputs]
        self._calls: Recent[tuple[Executable, int]] = Recent(_CACHED_PROGRAMS)

    def executable(self, feeds: Sequence[Array], rows: int, typical_rows: int) -> Executable:
        """Return the program for batches of `rows` rows of these feeds.

        Usually one program serves any number of rows. It is tuned for `typical_rows`.
        """
        shapes = [
            (None, *feed.shape[1:]) if batched else feed.shape
            for feed, batched in zip(feeds, self._batched, strict=True)
        ]
        sparse = tuple([isinstance(feed, SparseRows) for feed in feeds])
        program = self._compile(tuple(shapes), sparse, None, typical_rows, self._gpu or runtime.isa)
        if program is None:
            program = self._compile(
                tuple(shapes), sparse, rows, max(rows, 1), self._gpu or runtime.isa
            )
        assert program is not None
        return program

    def __call__(self, feeds: tuple[Array, ...]) -> Sequence[Array]:
        """Run one step on all the rows of the feeds, and return the outputs."""
        key = runtime.isa, *map(_SHAPE, feeds)
        program, rows = self._calls.get(key) or self._calls.keep(key, self._for_all_rows(feeds))
        outputs = program.new_outputs(rows)
        program.run(feeds, outputs, 0, rows)
        return program.finish(outputs)

    def _for_all_rows(self, feeds: tuple[Array, ...]) -> tuple[Executable, int]:
        """Return the program that takes these feeds in one step, and the rows of that step."""
        lengths = {len(feed) for feed in itertools.compress(feeds, self._batched)}
        if len(lengths) == 1:
            (rows,) = lengths
            typical_rows = _FEW_ROWS if rows <= 4 * _FEW_ROWS else _MANY_ROWS
            return self.executable(feeds, rows, typical_rows), rows
        # Unknown dimensions of unequal length are not rows.
        shapes, dense = tuple(map(_SHAPE, feeds)), (False,) * len(feeds)
        program = self._compile(shapes, dense, None, 1, self._gpu or runtime.isa)
        assert program is not None
        return program, 1


class _Recipe:
    """The graph of a computation. Kept apart from the cache of programs, which refers to it."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        updates: Mapping[Variable, Tensor],
        totals: Sequence[Tensor],
        finite: Collection[Tensor],
    ) -> None:
        self.inputs, self.outputs, self.finite = inputs, outputs, set(finite)
        *offsets, self.total_count = itertools.accumulate(
            (known_size(x.shape) for x in totals), initial=0
        )
        fed = set(inputs)
        updates = dict(updates)
        self.generators: list[Variable] = []
        for node in in_order(
            [*outputs, *updates.values(), *totals], lambda x: () if x in fed else x.inputs
        ):
            if (
                isinstance(node.op, Random)
                and isinstance(state := node.inputs[0], Variable)
                and state not in updates
            ):
                updates[state] = Map("add")(state, constant([0, 1], "int64"))
                self.generators.append(state)
        self.variables = list(updates)
        effects = [
            *((CheckFinite(), x) for x in finite if x not in fed),
            *((Accumulate(len(outputs), at), x) for at, x in zip(offsets, totals, strict=True)),
            *((Assign(variable), x) for variable, x in updates.items()),
        ]
        self.effects = [like(x, op, x) for op, x in effects]

    def compile(
        self,
        shapes: tuple[Shape, ...],
        sparse: tuple[bool, ...],
        rows: int | None,
        typical_rows: int,
        isa: str,
    ) -> Executable | None:
        """Compile for that many rows or, given None, for any number if the graph allows."""
        feeds = {}
        for number, (x, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            op = Feed(number, per_row=None in shape, finite=x in self.finite)
            feeds[x] = Tensor(op, (), (rows, *shape[1:]) if op.per_row else shape, x.dtype)
            if sparse[number]:
                handle = Tensor(SparseFeed(number), (), (rows, 0), x.dtype)
                feeds[x] = like(feeds[x], Densify(), handle)
        try:
            roots = specialize([*self.outputs, *self.effects], feeds)
        except RowsMixedError:
            return None
        results = roots[: len(self.outputs)]
        feed_ports = [
            Port(known_size(shape), None in shape, flag)
            for shape, flag in zip(shapes, sparse, strict=True)
        ]
        output_ports = []
        for number, (declared, x) in enumerate(zip(self.outputs, results, strict=True)):
            per_row = any(port.per_row for port in feed_ports) and x.shape[:1] == (rows,)
            per_row = per_row and (declared.has_rows or rows is None)
            output_ports.append(Port(known_size(x.shape[per_row:]) * item_bytes(x.dtype), per_row))
            roots[number] = Output(number, per_row)(x)
        if self.total_count:
            output_ports.append(Port(8 * self.total_count, False))
        settings = tuple(feed_ports), tuple(output_ports), typical_rows, isa
        make = functools.partial(_plan, roots, feed_ports, output_ports, typical_rows, isa)
        plan, checks, mixes_rows = planned_once(roots, settings, make)
        kind = CudaExecutable if isa == "cuda" else Executable
        return kind(plan, results, checks, rows, mixes_rows or rows is not None, isa)


def _plan(
    roots: list[Tensor], feeds: list[Port], outputs: list[Port], typical_rows: int, isa: str
) -> Planned:
    roots = simplify(roots)
    mixes_rows = any(map(_mixes_rows, in_order(x for x in roots if isinstance(x.op, Output))))
    if isa == "cuda":
        return Planned(*cuda.make_plan(roots, feeds, outputs, typical_rows), mixes_rows)
    return Planned(*cpu.make_plan(roots, feeds, outputs, typical_rows, isa), mixes_rows)


def _mixes_rows(node: Tensor) -> bool:
    reduces = not node.has_rows and any(x.has_rows for x in node.inputs)
    return reduces or isinstance(node.op, RowCount)
