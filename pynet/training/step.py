"""One step of training or evaluation: traced from the model's method, and run over batches."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pynet import _tree, ops, runtime
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation, Executable
from pynet.compiler.boundary import CheckFinite, Feed
from pynet.graph.autodiff import backpropagate
from pynet.ir import tracing
from pynet.ir.leaves import Total, Variable, variables_of
from pynet.ir.tensor import Tensor, in_order, scoped
from pynet.ir.tracing import Trace
from pynet.layers.base import Layer
from pynet.training.adapters import (
    BadDataError,
    Batches,
    LabelRule,
    Signature,
    explain_bad_data,
)
from pynet.training.checks import Flow, exact_uses
from pynet.training.finite import blame_data, tensors_to_check
from pynet.training.forward import Tracer, placeholder_for
from pynet.training.objective import Head, Judged, Objective, all_metrics

SLICE_SECONDS = 0.1
"""How long native code runs before Python gets a turn, for Ctrl-C and the progress bar."""


def typical_rows(size: int) -> int:
    """Return the rows to tune a program for, so that similar batch sizes share one."""
    return 1 << (size - 1).bit_length()


class NotFiniteError(Exception):
    """The loss of the batch at some position, or some variables, are NaN or infinite."""

    def __init__(self, position: int | None = None, spoilt: Sequence[Variable] = ()) -> None:
        self.position, self.spoilt = position, spoilt


class Step:
    """A model's `train_step` or `test_step` as one computation, which native code repeats."""

    def __init__(
        self, tracer: Tracer, signature: Signature, objective: Objective, trains: bool, trace: Trace
    ) -> None:
        model: Any = tracer.model
        self.trains = trace.training = trains
        self.inputs = list(map(placeholder_for, signature.x))
        targets = [placeholder_for(field) if field else None for field in signature.y]
        weights = [placeholder_for(field) if field else None for field in signature.weights]
        self.feeds = [x for x in [*self.inputs, *targets, *weights] if x is not None]
        x = _tree.unflatten(signature.outline, self.inputs)
        data = x, *(_tree.unflatten(signature.output_outline, part) for part in (targets, weights))

        trace.generator, method = tracer.generator, "train_step" if trains else "test_step"
        with scoped(("(loss and metrics)", "forward")):
            loss = self.loss = tracing.call(getattr(type(model), method), model, data)["loss"]
            objective.track_total(loss, self.inputs[0])
        trace.depend_on(model._parts())
        own = model.weights

        self.updates, self.increments = trace.updates, trace.increments
        self.layer_calls, self.gradient_of = trace.layer_calls, trace.gradient_of
        self.adds_losses = bool(trace.losses)
        self.changed_weights = self.updates.keys() & own
        self.is_frozen = not self.changed_weights and not all(x.never_trains for x in own)
        """Whether the model has weights that could train, but this step changes none at all."""
        self.reads_own_results = not trace.copied.isdisjoint(self.updates)
        """Whether Python reads a variable that the step changes, and so must see each batch."""
        self.metrics = all_metrics(model, objective)
        judged: list[Judged] = list(trace.notes.values())
        results = [x.y_pred if x.values is None else x.values for x in judged] + trace.losses
        self.finite = tensors_to_check(self.inputs, results) + [x for x in weights if x is not None]
        """The tensors in which NaN and infinity are errors."""
        self.rules: list[LabelRule] = []
        for head, y_true, weight in zip(objective.heads, targets, weights, strict=True):
            if y_true is not None:
                self._note_demands(head, y_true, weight, trace.notes[head.name])
        if trains:
            _check_owned(loss, model, [layer for x in judged for layer in x.layers])
            _check_not_copied([x for x in own if x in trace.copied and x not in self.updates])
            _assign_update_scopes(model, self.updates)

        self.computation = Computation(
            self.feeds, (), self.updates, list(self.increments.values()), self.finite, tracer.device
        )
        ends = itertools.accumulate(total.array.size for total in self.increments)
        self.totals = {
            total: slice(end - total.array.size, end)
            for total, end in zip(self.increments, ends, strict=True)
        }
        """The metrics' running totals, each with its place in the sums that `run` adds to."""
        self._loss_index = self.totals[objective.total.total].start
        self._counters: dict[Variable, Any] = dict.fromkeys(self.computation.generators, (0, 1))
        self._counters |= {model.optimizer._state.iterations: 1} if trains else {}
        self._latest: tuple[int, str, Executable] | None = None
        self._stand_ins: dict[Variable, Variable] = {}
        self._threads: int | None = None

    def _note_demands(
        self, head: Head, y_true: Tensor, weight: Tensor | None, judged: Judged
    ) -> None:
        """Note what an output's loss and metrics need of its targets."""
        meaning, y_pred = judged.meaning, judged.y_pred
        classes = y_pred.shape[meaning.axis] if y_pred.ndim > 1 else 1
        kinds = head.target_kinds(meaning, y_true.shape, y_pred.shape)
        numbers = {x: number for number, x in enumerate(self.feeds)}
        owner, of_weight = f'output "{head.name}"', None if weight is None else numbers[weight]
        self.rules.append(LabelRule(numbers[y_true], of_weight, kinds, meaning, classes, owner))
        if self.trains and judged.values is not None:
            self.finite.append(judged.values)
        if kinds and not self.rules[-1].allows_void:
            self.finite.append(y_true)

    @functools.cached_property
    def exact_uses(self) -> set[Flow]:
        """The ways in which feeds reach a place where every digit counts."""
        return exact_uses(self.feeds, list(self.increments.values()))

    def new_sums(self) -> Array:
        """Return zeros for `run` to add the totals to."""
        count = max(place.stop for place in self.totals.values())
        return np.zeros(count + 16)[8:-8]  # on cache lines that no other thread writes

    def for_worker(self, private: Iterable[Variable] = ()) -> Step:
        """Return a step for a thread of its own, with copies of the counters and of `private`."""
        worker, own = copy.copy(self), [*self._counters, *private]
        worker._stand_ins = {x: Variable(x.numpy(), trainable=False) for x in own}
        worker._latest, worker._threads = None, 1
        return worker

    def copy_private(self) -> None:
        """Give a worker's private variables the present values of the model's."""
        for original, own in self._stand_ins.items():
            own.storage.copy_from(original.storage, 1)

    def skip_to(self, steps: int) -> None:
        """Set this step's counters to what the model's would be after that many more steps."""
        for counter, increment in self._counters.items():
            own = self._stand_ins.get(counter, counter)
            own.assign(counter.array + np.multiply(increment, steps))

    def run(self, batches: Batches, start: int, stop: int, sums: Array) -> int:
        """Run batches from position `start` for a short while; return where to go on."""
        feeds, size = batches.data.feeds, batches.batch_size
        program = self.program(feeds, size, stop - start)
        try:
            feeds = feeds if batches.kept is None else program.keep(feeds, batches.kept)
            position = program.run(
                feeds, (sums,), start, stop, size, batches.order, SLICE_SECONDS, self._threads
            )
        except BadValueError as error:
            failure = self.explain(error, batches)
            if self.trains or not isinstance(failure, NotFiniteError):
                raise failure from None
            return self._run_unchecked(batches, failure.position or 0, stop, sums)
        if self.has_diverged(sums):
            raise NotFiniteError
        return position

    def _run_unchecked(self, batches: Batches, start: int, stop: int, sums: Array) -> int:
        """Evaluate a batch for which the model makes NaN or infinity by itself."""
        feeds, size = batches.data.feeds, min(batches.batch_size, stop - start)
        program = self.computation.without_checks.executable(feeds, size, typical_rows(size))
        return program.run(feeds, (sums,), start, start + size, size, batches.order)

    def has_diverged(self, sums: Array) -> bool:
        """Say whether this step trains, and has added NaN or infinity to the sum of the loss."""
        return self.trains and not math.isfinite(sums[self._loss_index])

    def program(self, feeds: tuple[Array, ...], size: int, rows_left: int) -> Executable:
        """Return the program for the next batch."""
        latest = self._latest
        if latest is not None and latest[0] == size and latest[1] == runtime.isa:
            return latest[2]
        program = self.computation.executable(feeds, min(size, rows_left), typical_rows(size))
        if self._stand_ins:
            program = program.with_variables(self._stand_ins)
        if not program.fixed_rows:
            self._latest = size, runtime.isa, program
        return program

    def explain(self, error: BadValueError, batches: Batches) -> Exception:
        """Return the NotFiniteError or BadDataError for a value that a kernel refused."""
        if not isinstance(error.node.op, Feed):
            start = error.position - (error.position - batches.start) % batches.batch_size
            failure = self.divergence(batches, start, min(start + batches.batch_size, batches.stop))
            if isinstance(error.node.op, CheckFinite) or isinstance(failure, BadDataError):
                return failure
        row = batches.rows_at(error.position, error.position + 1)[0]
        return explain_bad_data(error, batches.data.fields, row)

    def divergence(self, batches: Batches, start: int, stop: int) -> Exception:
        """Return the error for a batch in which a check has found NaN or infinity."""
        try:
            blame_data(self.computation, batches.data.fields, batches.rows_at(start, stop))
        except BadDataError as error:
            return error
        return NotFiniteError(start)


def _assign_update_scopes(model: Layer, updates: dict[Variable, Tensor]) -> None:
    """Credit the optimizer's work on each weight to the layer that owns it."""
    for layer in model.walk():
        values = [updates[weight] for weight in layer._own_weights() if weight in updates]
        for node in in_order(
            values, lambda x: x.inputs if x.shape and x.scope[1] == "update" else ()
        ):
            if node.shape and node.scope[1] == "update":
                node.scope = layer.name, "update"


def _check_owned(loss: Tensor, model: Layer, judges: list[Layer]) -> None:
    """Refuse trainable variables that the loss has a gradient for, but no update would reach.

    The layers that a loss calls, as a perceptual one does, are not meant to be trained.
    """
    layers = [*model.walk(), *judges]
    owned = {x for layer in layers for x in [*layer._own_weights(), *layer._state]}
    variables = variables_of(loss)
    strays = [x for x in variables if x.trainable and x not in owned and not isinstance(x, Total)]
    gradients = backpropagate(loss, ops.ones_like(loss), strays) if strays else []
    if names := [x.name or x for x, g in zip(strays, gradients, strict=True) if g is not None]:
        raise ValueError(
            f'the loss depends on {names}, which are trainable but not weights of "{model.name}", '
            "so they would never be trained. Make their layer a part of the model or an attribute "
            "of it, not of a Lambda's closure. To keep them fixed, set their "
            "`trainable` to False."
        )


def _check_not_copied(idle: list[Variable]) -> None:
    """Refuse weights that get no gradient because the model's code reads only their arrays."""
    if names := [x.name or x for x in idle if x.trainable]:
        raise ValueError(
            f"numpy() made constants of {names}, so they would never train. "
            "Use the weights themselves or, to keep them fixed, set their `trainable` to False."
        )
