"""What a step computes and changes, compiled on demand for the shapes that it is fed."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, cast

from pynet import _garbage, runtime
from pynet._core import INSTRUCTION_SETS
from pynet._recent import Recent
from pynet._typing import Array, Shape
from pynet.compiler import boundary
from pynet.compiler.backend import Backend
from pynet.compiler.cpu import Cpu
from pynet.compiler.cuda import Cuda
from pynet.compiler.cuda.executable import check_gpu
from pynet.compiler.executable import Executable
from pynet.compiler.plan import Port
from pynet.compiler.planning.tasks import Target, item_bytes
from pynet.compiler.plans import NODE_BYTES, Planned, bind, planned_once
from pynet.compiler.regrouping import regroup, rows_in
from pynet.compiler.simplify import simplify
from pynet.compiler.sparse import Densify, SparseFeed, SparseRows
from pynet.compiler.specialize import RowsMixedError, specialize
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import Variable, constant, value_of
from pynet.ir.rewriting import between, expand, like, substitute
from pynet.ir.shapes import Rows, known_size
from pynet.ir.structure import Structure, structure_of
from pynet.ir.tensor import Constant, Scope, Tensor, in_order
from pynet.ops.elementwise import Map
from pynet.ops.sampling import Random

_SHAPE = operator.attrgetter("shape")
_LEAST_PROGRAMS = 4
_WARP_BYTES = 128
# A plan suits a range of batch sizes, so direct calls are compiled for one of two.
_FEW_ROWS, _MANY_ROWS = 128, 4096

BACKENDS: dict[str, Backend] = {
    **{name: Cpu(name, size) for name, size in INSTRUCTION_SETS.items()},
    "cuda": Cuda("cuda", _WARP_BYTES),
}
"""By name. `runtime.isa` says which one the device "cpu" is."""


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
    If it `follows_updates`, others change its weights between steps, so packing them cannot pay.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor] = (),
        updates: Mapping[Variable, Tensor] | None = None,
        totals: Sequence[Tensor] = (),
        finite: Collection[Tensor] = (),
        device: str = "cpu",
        follows_updates: bool = False,
    ) -> None:
        self._gpu, self._follows_updates = None if device == "cpu" else device, follows_updates
        self._inputs, self._outputs, self._totals = inputs, outputs, totals
        self._batched = [x.has_rows for x in inputs]
        fed = set(inputs)
        self._finite_feeds = tuple(map(set(finite).__contains__, inputs))
        self._checked = [x for x in finite if x not in fed]
        self.has_checks = bool(self._checked)
        """Whether some of the `finite` tensors are no inputs."""
        updates = dict(updates or {})
        nodes = between(fed, [*outputs, *updates.values(), *totals])
        states = dict.fromkeys(x.inputs[0] for x in nodes if isinstance(x.op, Random))
        self.generators = [x for x in states if isinstance(x, Variable) and x not in updates]
        """The states of the random generators, each of which a step adds (0, 1) to."""
        self._updates = updates | {
            x: Map("add")(x, constant([0, 1], "int64")) for x in self.generators
        }
        self.variables = list(self._updates)
        """Those that a step changes."""
        self._programs: Recent[Executable | None] = Recent(_LEAST_PROGRAMS, _bytes_of)
        self._calls: Recent[tuple[Executable, int]] = Recent(4 * _LEAST_PROGRAMS)
        self._constants: dict[Hashable, Any] = {}

    @functools.cached_property
    def structure(self) -> Structure:
        """The graph without its values."""
        groups = self._outputs, self._checked, self._totals, self._updates.values(), self._updates
        found = structure_of(self._inputs, [x for group in groups for x in group])
        options = self._finite_feeds, self._follows_updates
        return found._replace(key=(found.key, *map(len, groups), *options))

    @functools.cached_property
    def only_checks(self) -> Computation:
        """A computation that looks at the `finite` tensors that are no inputs, and does no more."""
        return Computation(self._inputs, finite=self._checked)

    @functools.cached_property
    def without_checks(self) -> Computation:
        """The same computation, with NaN and infinity allowed in those tensors."""
        finite = list(itertools.compress(self._inputs, self._finite_feeds))
        work = self._outputs, self._updates, self._totals
        return Computation(self._inputs, *work, finite, self._gpu or "cpu")

    @functools.cached_property
    def weights(self) -> frozenset[Tensor]:
        """The variables in it that can be trained."""
        arguments = self.structure.arguments
        return frozenset(x for x in arguments if isinstance(x, Variable) and not x.never_trains)

    @property
    def bytes(self) -> int:
        """Roughly what the graph and its programs take."""
        programs = sum(map(_bytes_of, list(self._programs.values())))
        return programs + self._graph_bytes

    @functools.cached_property
    def _graph_bytes(self) -> int:
        _, arguments, nodes = self.structure
        arrays = [x.op.value for x in arguments if isinstance(x.op, Constant)]
        return NODE_BYTES * len(nodes) + 3 * sum(array.nbytes for array in arrays)

    def computes_as(self, other: Computation) -> bool:
        """Say whether two graphs are alike, in the values of their variables and constants too."""
        ours, theirs = self.structure, other.structure
        pairs = zip(ours.arguments, theirs.arguments, strict=True)
        return ours.key == theirs.key and all(
            a is b or value_of(a).tobytes() == value_of(b).tobytes() for a, b in pairs
        )

    def take_programs_of(self, other: Computation) -> None:
        """Use another's programs, if it does the same to the same variables."""
        ours, theirs = self.structure.arguments, other.structure.arguments
        pairs = zip(ours, theirs, strict=False)
        if all(a is b for a, b in pairs if isinstance(a, Variable)) and self.computes_as(other):
            self._programs, self._constants = other._programs, other._constants

    def executable(self, feeds: Sequence[Array], rows: int, typical_rows: int) -> Executable:
        """Return the program for batches of `rows` rows of these feeds.

        Usually one program serves any number of rows. It is tuned for `typical_rows`.
        """
        pairs = zip(feeds, self._batched, strict=True)
        shapes = tuple([(None, *x.shape[1:]) if batched else x.shape for x, batched in pairs])
        sparse = tuple([isinstance(feed, SparseRows) for feed in feeds])
        program = self._program(shapes, sparse, None, typical_rows)
        program = program or self._program(shapes, sparse, rows, max(rows, 1))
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
        program = self._program(tuple(map(_SHAPE, feeds)), (False,) * len(feeds), None, 1)
        assert program is not None
        return program, 1

    def _program(
        self, shapes: tuple[Shape, ...], sparse: tuple[bool, ...], rows: int | None, typical: int
    ) -> Executable | None:
        """Return the program for that many rows or, given None, for any number if it can be."""
        backend = BACKENDS[self._gpu or runtime.isa]
        settings = shapes, sparse, rows, typical, backend
        if (found := self._programs.get(settings, self)) is not self:
            return cast(Executable | None, found)
        with unrecorded(), _garbage.paused():
            planned = planned_once(
                self.structure, settings, functools.partial(self._plan, *settings)
            )
        if planned is None:
            return self._programs.keep(settings, None)
        bound = planned._replace(plan=bind(planned.plan, self.structure.arguments, self._constants))
        return self._programs.keep(settings, backend.executable(bound, rows, backend.name))

    def scopes(self, program: Executable) -> list[Scope]:
        """Return the scope of each of a program's instructions."""
        nodes, planned = self.structure.nodes, program.planned
        own = dict(zip(planned.scopes, (x.scope for x in nodes), strict=True))
        return [own.get(call.scope, call.scope) for call in program.plan.instructions()]

    def _plan(
        self,
        shapes: tuple[Shape, ...],
        sparse: tuple[bool, ...],
        rows: int | None,
        typical_rows: int,
        backend: Backend,
        firsts: list[int],
    ) -> Planned | None:
        leaves = self._feeds(shapes, sparse, Rows(1) if rows is None else rows)
        for x, first in zip(self.structure.arguments, firsts, strict=True):
            if isinstance(x.op, Constant):
                leaves[x] = like(x, boundary.Argument(x.op.value, number=first))
        count, total_count = len(self._outputs), 0
        roots = [*self._outputs, *(like(x, boundary.CheckFinite(), x) for x in self._checked)]
        for x in self._totals:
            roots.append(like(x, boundary.Accumulate(count, total_count), x))
            total_count += known_size(x.shape)
        roots += [like(x, boundary.Assign(variable), x) for variable, x in self._updates.items()]
        if not all(backend.supports(x.op) for x in self.structure.nodes):
            roots = substitute(roots, leaves | {x: x for x in self._inputs})  # hides the constants
            roots = expand(roots, backend.supports, self._inputs)
        try:
            roots = specialize(roots, leaves)
        except RowsMixedError:
            return None

        results = roots[:count]
        feed_ports = [
            Port(known_size(shape), None in shape, flag)
            for shape, flag in zip(shapes, sparse, strict=True)
        ]
        is_fixed = rows is not None and any(port.per_row for port in feed_ports)
        output_ports = []
        for number, (declared, x) in enumerate(zip(self._outputs, results, strict=True)):
            has_fixed_rows = is_fixed and declared.has_rows and x.shape[:1] == (rows,)
            size = known_size(x.shape[has_fixed_rows:]) * item_bytes(x.dtype)
            output_ports.append(Port(size, x.has_rows or has_fixed_rows))
            roots[number] = boundary.Output(number, output_ports[-1].per_row)(x)
        if total_count:
            output_ports.append(Port(8 * total_count, False))

        roots = simplify(roots)
        mixes_rows = rows is not None or any(map(_mixes_rows, in_order(roots[:count])))
        is_batched = any(port.per_row for port in feed_ports)
        batch = (rows or typical_rows) if is_batched else None
        found = rows_in(roots, batch, typical_rows) if backend.slices else None
        if found and is_batched and rows is None:
            return None  # most of the work has fixed sizes, so the batch should too
        roots = simplify(regroup(roots, found)) if found else roots
        packs = backend.slices and not self._follows_updates
        target = Target(found or typical_rows, backend.vector_bytes, backend.slices, packs)
        plan, checks = backend.plan(roots, feed_ports, output_ports, target)
        return Planned(plan, results, checks, mixes_rows, None if is_batched else found)

    def _feeds(
        self, shapes: tuple[Shape, ...], sparse: tuple[bool, ...], rows: int
    ) -> dict[Tensor, Tensor]:
        feeds = {}
        for number, (x, shape) in enumerate(zip(self._inputs, shapes, strict=True)):
            op = boundary.Feed(number, per_row=None in shape, finite=self._finite_feeds[number])
            feeds[x] = Tensor(op, (), (rows, *shape[1:]) if op.per_row else shape, x.dtype)
            if sparse[number]:
                handle = Tensor(SparseFeed(number), (), (rows, 0), x.dtype)
                feeds[x] = like(feeds[x], Densify(), handle)
        return feeds


def _bytes_of(program: Executable | None) -> int:
    return program.planned.bytes if program else 0


def _mixes_rows(node: Tensor) -> bool:
    reduces = not node.has_rows and any(x.has_rows for x in node.inputs)
    return reduces or isinstance(node.op, boundary.RowCount)
