"""Runs a step of training or evaluation over stretches of batches."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable

import numpy as np

from pynet import runtime
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation, Executable
from pynet.compiler.boundary import CheckFinite, Feed
from pynet.data.sources import Stretch
from pynet.graph.leaves import Variable
from pynet.training.examples import Examples
from pynet.training.failures import BadDataError, NotFiniteError, explain_bad_data
from pynet.training.step_graph import StepGraph

SLICE_SECONDS = 0.1
"""How long native code runs before Python gets a turn, for Ctrl-C and the progress bar."""


def typical_rows(size: int) -> int:
    """Return the rows to tune a program for, so that similar batch sizes share one."""
    return 1 << (size - 1).bit_length()


class Step:
    """A step's graph as one computation, which native code repeats over many batches."""

    def __init__(self, graph: StepGraph, device: str) -> None:
        self.graph, increments = graph, graph.increments
        self.computation = Computation(
            graph.feeds, (), graph.updates, list(increments.values()), graph.finite, device
        )
        ends = itertools.accumulate(total.array.size for total in increments)
        self.totals = {
            total: slice(end - total.array.size, end)
            for total, end in zip(increments, ends, strict=True)
        }
        """The metrics' running totals, each with its place in the sums that `run` adds to."""
        self._loss_index = self.totals[graph.loss_total].start
        self._latest: tuple[int, str, Executable] | None = None
        self._counters = graph.counters | dict.fromkeys(self.computation.generators, (0, 1))
        self._stand_ins: dict[Variable, Variable] | None = None

    def new_sums(self) -> Array:
        """Return zeros for `run` to add the totals to."""
        count = max(place.stop for place in self.totals.values())
        return np.zeros(count + 16)[8:-8]  # on cache lines that no other thread writes

    def for_worker(self, private: Iterable[Variable] = ()) -> Step:
        """Return a step for a thread of its own, with copies of the counters and of `private`."""
        worker, own = copy.copy(self), [*self._counters, *private]
        worker._stand_ins = {x: Variable(x.numpy(), trainable=False) for x in own}
        worker._latest = None
        return worker

    def copy_private(self) -> None:
        """Give a worker's private variables the present values of the model's."""
        for original, own in (self._stand_ins or {}).items():
            own.storage.copy_from(original.storage, 1)

    def skip_to(self, steps: int) -> None:
        """Set this step's counters to what the model's would be after that many more steps."""
        for counter, increment in self._counters.items():
            own = self._stand_ins[counter] if self._stand_ins else counter
            own.assign(counter.array + np.multiply(increment, steps))

    def run(self, stretch: Stretch[Examples], start: int, stop: int, sums: Array) -> int:
        """Run batches from position `start` for a short while; return where to go on."""
        feeds, size = stretch.data.feeds, stretch.batch_size
        program = self.program(feeds, size, stop - start)
        try:
            position = program.run(
                feeds if stretch.kept is None else program.keep(feeds, stretch.kept),
                (sums,),
                start,
                stop,
                size,
                stretch.order,
                SLICE_SECONDS,
                None if self._stand_ins is None else 1,
            )
        except BadValueError as error:
            raise self.explain(error, stretch) from None
        if self.has_diverged(sums):
            raise NotFiniteError
        return position

    def has_diverged(self, sums: Array) -> bool:
        """Say whether this step trains, and has added NaN or infinity to the sum of the loss."""
        return self.graph.trains and not math.isfinite(sums[self._loss_index])

    def program(self, feeds: tuple[Array, ...], size: int, rows_left: int) -> Executable:
        """Return the program for the next batch."""
        latest = self._latest
        if latest is not None and latest[0] == size and latest[1] == runtime.isa:
            return latest[2]
        program = self.computation.executable(feeds, min(size, rows_left), typical_rows(size))
        if self._stand_ins is not None:
            program = program.with_variables(self._stand_ins)
        if not program.fixed_rows:
            self._latest = size, runtime.isa, program
        return program

    def explain(self, error: BadValueError, stretch: Stretch[Examples]) -> Exception:
        """Return the NotFiniteError or BadDataError for a value that a kernel refused."""
        graph = self.graph
        if not isinstance(error.node.op, CheckFinite):
            row = stretch.rows_at(error.position, error.position + 1)[0]
            explained, op = explain_bad_data(error, stretch.data.fields, row), error.node.op
            if isinstance(op, Feed) and (names := graph.unmasked.get(graph.feeds[op.number])):
                cure = f"Only your own loss or metric can mask them, and {names} cannot."
                return BadDataError(f"{explained} {cure}")
            return explained
        start = error.position - (error.position - stretch.start) % stretch.batch_size
        return self.divergence(stretch, start, min(start + stretch.batch_size, stretch.stop))

    def divergence(self, stretch: Stretch[Examples], start: int, stop: int) -> NotFiniteError:
        """Return the error for a batch whose loss is not finite."""
        rows, forward = stretch.rows_at(start, stop), self.graph.forward
        inputs = stretch.data.feeds[: len(forward.inputs)]
        return NotFiniteError(forward, [feed[rows] for feed in inputs])
