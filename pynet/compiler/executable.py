"""A compiled program, ready to run on arrays."""

import copy
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pynet import runtime
from pynet._core import Permutation, Program
from pynet._typing import Array
from pynet.compiler.plan import Place, Plan
from pynet.compiler.plans import Planned
from pynet.ir import dtypes
from pynet.ir.leaves import Variable
from pynet.ir.tensor import Tensor

Outcome = tuple[int, int, tuple[int, int, float] | None]
"""The first row not done, the threads used, and any fault as (tag, position, value)."""


class BadValueError(ValueError):
    """A kernel met a value that it cannot accept. The step in which it did changed no variable."""

    def __init__(self, node: Tensor, position: int, value: float) -> None:
        self.node = node
        self.position = position
        """Where the row stands in the order of the run."""
        self.value = value
        super().__init__(node.op.complaint(node, value))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ValueError, (str(self),)  # the node cannot travel to another process


class Executable:
    """A program for feeds of certain shapes. Threads may run it at the same time."""

    def __init__(self, planned: Planned, fixed_rows: int | None, isa: str) -> None:
        plan, results, self._checks, self.mixes_rows, self._own_rows, *_ = self.planned = planned
        self.plan, self.isa = plan, isa
        self.fixed_rows = fixed_rows
        """The only batch size that the program takes, if it cannot take any."""
        self.row_bytes = sum(buffer.bytes for buffer in plan.buffers if buffer.place == Place.ROWS)
        """The workspace that each row of a batch needs."""
        self.threads_used = 0
        """The size of the team in the latest run."""
        self.timings: Array | None = None
        """If set, runs add the seconds of each [thread, instruction] to it."""
        self._sparsely_updated = {
            plan.buffers[number].storage
            for call in plan.instructions()
            if call.kernel == "update_table_rows"
            for number, *_ in call.operands[2 : 2 + call.parameters["tables"]]
        }
        self.rows_per_row = [
            int(x.shape[0] or 0) if x.has_rows else int(port.per_row)
            for x, port in zip(results, plan.outputs, strict=False)
        ]
        """For each output, what a row of the batch adds to its first axis."""
        self._results = [
            (factor, x.shape[factor > 0 :], np.dtype(dtypes.STORED_AS[x.dtype]))
            for x, factor in zip(results, self.rows_per_row, strict=True)
        ]
        self._conversions = [
            (number, x.dtype)
            for number, x in enumerate(results)
            if dtypes.STORED_AS[x.dtype] != x.dtype
        ]
        self._program = self._load(plan)

    def _load(self, plan: Plan) -> Any:
        return Program(plan, self.isa)

    def keep(self, feeds: tuple[Array, ...], kept: dict[Any, Any]) -> tuple[Any, ...]:
        """Return what to run on in place of feeds that stay the same while `kept` lives."""
        return feeds

    def with_variables(self, stand_ins: Mapping[Variable, Variable]) -> "Executable":
        """Return the same program over other variables of the same shapes and types."""
        storages = {old.storage: new.storage for old, new in stand_ins.items()}
        buffers = [
            b._replace(storage=b.storage and storages.get(b.storage, b.storage))
            for b in self.plan.buffers
        ]
        other = copy.copy(self)
        other.plan = self.plan._replace(buffers=buffers)
        other._program = self._load(other.plan)
        return other

    def updates_sparsely(self, variable: Variable) -> bool:
        """Say whether a step changes only some rows of a variable, and always keeps it finite."""
        return variable.storage in self._sparsely_updated

    def new_outputs(self, rows: int) -> tuple[Array, ...]:
        """Return arrays to hold the results for that many rows."""
        kinds = self._results
        return tuple([np.empty((n * rows, *row) if n else row, dtype) for n, row, dtype in kinds])

    def finish(self, outputs: tuple[Array, ...]) -> Sequence[Array]:
        """Convert filled outputs from the types that the runtime stores to the declared ones."""
        if not self._conversions:
            return outputs
        results = list(outputs)
        for number, dtype in self._conversions:
            results[number] = results[number].astype(dtype)
        return results

    def run(
        self,
        feeds: tuple[Array, ...],
        outputs: tuple[Array, ...],
        start: int,
        stop: int,
        batch_size: int = sys.maxsize,
        order: Permutation | None = None,
        seconds: float = math.inf,
        threads: int | None = None,
    ) -> int:
        """Step through the rows until they or the seconds run out, and return the next row."""
        if self._own_rows:
            start, stop, batch_size, end = 0, self._own_rows, self._own_rows, stop
        elif self.fixed_rows:  # a shorter last batch is left for another program
            batch_size, stop = self.fixed_rows, stop - (stop - start) % self.fixed_rows
        outcome: Outcome = self._program.run(
            feeds,
            outputs,
            order,
            start,
            stop,
            batch_size,
            threads or runtime.thread_limit,
            runtime.obey_openmp,
            seconds,
            self.timings,
        )
        position, self.threads_used, fault = outcome
        if fault is not None:
            tag, position, value = fault
            raise BadValueError(self._checks[tag], position, value)
        return end if self._own_rows else position
