"""Checks the arrays of a call against a compiled model, its losses and its metrics."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from pynet.data.fields import Field
from pynet.data.sources import NoRowsError
from pynet.graph import tracing
from pynet.training.columns import Keeper
from pynet.training.examples import Examples, Form, read_examples
from pynet.training.inputs import Inputs
from pynet.training.objective import Objective
from pynet.training.precision import check_exact, could_round
from pynet.training.steps import Step
from pynet.training.tracer import Tracer

_CURE_FOR_TARGETS = "Number the ids from 0, as np.unique(y, return_inverse=True) does."


class Data(NamedTuple):
    """The arrays of a call or of a batch, as the user gave them."""

    x: Any
    y: Any = None
    sample_weight: Any = None


class Intake:
    """Turns users' arrays into examples. Arrays like the latest ones skip most of the checks."""

    def __init__(
        self, tracer: Tracer, objective: Objective, step_for: Callable[[Form, bool], Step]
    ) -> None:
        self._tracer, self._objective, self._step_for = tracer, objective, step_for
        self._reading = threading.RLock()  # the first data of any thread binds the objective
        self._newly_named: list[Keeper] = []
        self._latest_form: tuple[Hashable, Form] | None = None

    def read(self, caller: str, data: Data, training: bool) -> Examples:
        """Return the examples that these arrays hold, or raise if the model cannot take them."""
        arrays = tuple([part for part in data if part is not None])
        signature = tracing.revision, caller, data.y is None, *map(_describe, arrays)
        latest = self._latest_form
        if latest is not None and latest[0] == signature and _have_equal_rows(arrays):
            examples = Examples(latest[1], arrays, len(data.x))  # only the values are new
            examples.check_values()
        else:
            with self._reading:
                examples = self._read_anew(caller, data, training)
            fields = examples.fields
            if len(fields) == len(arrays) and all(map(Field.is_read_as_given, fields, arrays)):
                self._latest_form = signature, examples.form
        return examples

    def _read_anew(self, caller: str, data: Data, training: bool) -> Examples:
        tracer, objective = self._tracer, self._objective
        inputs = tracer.inputs(data.x, f"{caller}: x")
        if inputs.rows == 0:
            raise NoRowsError(f"{caller}: x has no rows")
        outputs = tracer.inference(inputs).outputs
        heads = objective.heads
        try:
            examples = read_examples(
                inputs, outputs, data.y, data.sample_weight, objective, tracer.columns, caller
            )
            # A clash of shapes explains more than a bad label, so trace first.
            step = self._step_for(examples.form, training)
            examples.check_values()
            _check_targets(examples, step)
        except Exception:
            objective.heads = heads  # refused labels must not decide what "accuracy" means
            raise
        if training:
            self._remember_columns(inputs, examples.form.y)
        return examples

    def adopt(self, examples: Examples) -> None:
        """Get ready for examples that another process has read, as reading them here would."""
        inputs, targets, _ = examples.unpack()
        outputs = self._tracer.inference(inputs).outputs
        self._objective.bind(outputs, [field and field.array for field in targets])
        self._remember_columns(inputs, targets)

    def _remember_columns(self, inputs: Inputs, targets: list[Field | None]) -> None:
        """Give the columns of the tables of training to each keeper that knows none yet."""
        fields = [*inputs.fields, *targets]
        if not any(field and field.columns for field in fields):
            return
        tracer = self._tracer
        of_targets = [[Keeper(tracer.model, ("y", index))] for index in range(len(targets))]
        for field, keepers in zip(fields, tracer.keepers(inputs) + of_targets, strict=True):
            for keeper in keepers:
                if field and field.columns and keeper.columns is None:
                    keeper.keep(field.columns)
                    self._newly_named.append(keeper)

    def forget_new_columns(self) -> None:
        """Take back the names of columns that keepers have got since `keep_new_columns`."""
        for keeper in self._newly_named:
            keeper.keep(None)

    def keep_new_columns(self) -> None:
        """Let the names of columns that keepers have got so far stand."""
        self._newly_named = []


def _check_targets(examples: Examples, step: Step) -> None:
    """Raise for large targets that a loss or metric would round and then use exactly."""
    fields = examples.form.fields
    # Class labels are small, or they are refused for their range.
    feeds = {r.feed for r in examples.form.rules if not r.kinds and could_round(fields[r.feed])}
    for flow in step.graph.exact_uses if feeds else ():
        if flow.number in feeds:
            check_exact(examples.fields[flow.number], flow, _CURE_FOR_TARGETS)
            fields[flow.number] = fields[flow.number]._replace(must_be_exact=True)


def _describe(value: Any) -> Hashable:
    """Return all that the checks depend on in a plain array, but for its rows and values."""
    return (value.ndim, value.shape[1:], value.dtype) if type(value) is np.ndarray else None


def _have_equal_rows(arrays: tuple[Any, ...]) -> bool:
    lengths = set(map(len, arrays))
    return len(lengths) == 1 and 0 not in lengths
