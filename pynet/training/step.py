"""One step of training or evaluation: traced from the model's method, and run over batches."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet import ops, runtime
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation, Executable
from pynet.compiler.boundary import CheckFinite, Feed
from pynet.graph.tape import check_used
from pynet.graph.values import refuse_deferred
from pynet.ir import dtypes, recording, tracing
from pynet.ir.leaves import Variable
from pynet.ir.tensor import Tensor, in_order, scoped
from pynet.ir.tracing import Trace, call_method, overrides
from pynet.layers.base import Layer
from pynet.layers.eager import NO_MODE
from pynet.layers.feature_names import FeatureNames, before_casts, feature_names_in
from pynet.metrics.base import Mean, Metric
from pynet.training import logs
from pynet.training.adapters import (
    BadDataError,
    Batches,
    LabelRule,
    Signature,
    explain_bad_data,
)
from pynet.training.checks import Flow, exact_uses
from pynet.training.finite import blame_data, tensors_to_check
from pynet.training.forward import Tracer, placeholder_for, rows_of
from pynet.training.objective import Judged, Objective, own_metrics

_PARTS = "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"

SLICE_SECONDS = 0.1
"""How long native code runs before Python gets a turn, for Ctrl-C and the progress bar."""


def typical_rows(size: int) -> int:
    """Return the rows to tune a program for, so that similar batch sizes share one."""
    return 1 << (size - 1).bit_length()


def has_own_steps(model: Layer, methods: Sequence[str] = _PARTS) -> bool:
    """Say whether a model replaces a part of the step, so that only it knows what data means."""
    return any(overrides(model, name) for name in methods)


class NotFiniteError(Exception):
    """The loss of the batch at some position, or some variables, are NaN or infinite."""

    def __init__(self, position: int | None = None, spoilt: Sequence[Variable] = ()) -> None:
        self.position, self.spoilt = position, spoilt


class Request(NamedTuple):
    """What a step is traced for."""

    signature: Signature
    trains: bool
    objective: Objective
    means: logs.Means
    logs_gradients: bool = False
    data: Sequence[Array] = ()
    """The arrays of the feeds, if they are at hand."""
    rows: Array | None = None
    """For an eager step, those of its batch."""


class Step:
    """A model's `train_step` or `test_step` as one computation, which native code repeats."""

    def __init__(self, tracer: Tracer, request: Request, trace: Trace) -> None:
        model, self.trains = tracer.model, request.trains
        self.feeds = list(map(placeholder_for, request.signature.fields))
        self.inputs = self.feeds[: len(request.signature.x)]
        method = "train_step" if self.trains else "test_step"
        with scoped(("(loss and metrics)", "forward")):
            sources = self._trace(tracer, method, request, trace)
        self.updates, self.increments = trace.updates, trace.increments
        self.layer_calls, self.gradient_of = trace.layer_calls, trace.gradient_of
        self.optimizers = [optimizer for optimizer, _ in trace.descents]
        """One entry for each update that it makes."""
        self.logs = {name: logs.reader_of(source) for name, source in sources.items()}
        """What gives each figure that it reports."""
        self.metrics = _metrics_to_reset(model, request)
        losses = [
            x for name, x in sources.items() if isinstance(x, Mean) and str(name).endswith("loss")
        ]
        self.losses = {
            x.total: self.increments[x.total] for x in losses if x.total in self.increments
        }
        """What it adds to the totals that show whether training has diverged."""
        self.adds_losses = bool(trace.losses)
        own = model.weights
        self.changed_weights = self.updates.keys() & own
        self.is_frozen = not self.changed_weights and not all(x.never_trains for x in own)
        """Whether the model has weights that could train, but this step changes none at all."""
        self.reads_own_results = not trace.copied.isdisjoint(self.updates)
        """Whether Python reads a variable that the step changes, and so must see each batch."""
        self.rules: list[LabelRule] = []
        self.finite: list[Tensor] = []
        """The tensors in which NaN and infinity are errors."""
        self._note_demands(trace, has_own_steps(model))
        roots = [*self.updates.values(), *self.increments.values()]
        refuse_deferred(roots)
        check_used(trace, roots)
        if self.trains and not overrides(model, method):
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
        self._loss_places = [self.totals[total].start for total in self.losses if self.trains]
        self._counters: dict[Variable, Any] = dict.fromkeys(self.computation.generators, (0, 1))
        self._counters |= Counter(optimizer._state.iterations for optimizer in self.optimizers)
        self._latest: tuple[int, str, Executable] | None = None
        self._stand_ins: dict[Variable, Variable] = {}
        self._threads: int | None = None

    def _trace(self, tracer: Tracer, method: str, request: Request, trace: Trace) -> dict[str, Any]:
        """Call the model's method, and return the source of each of its logs."""
        model, batch, total = tracer.model, self.feeds[0], request.objective.total
        trace.training, trace.generator = NO_MODE, tracer.generator
        trace.data = dict(zip(self.feeds, request.data, strict=False))
        if request.rows is not None:
            trace.values = rows_of(self.feeds, request.data, request.rows)
        returned = call_method(model, method, request.signature.arranged(self.feeds))
        trace.depend_on(model._parts())
        entries = dict(logs.flattened(returned, method))
        entries |= logs.gradient_norms(model, trace) if request.logs_gradients else {}
        sources = {
            name: logs.source_of(name, x, batch, request.means) for name, x in entries.items()
        }
        if total.total not in trace.increments:
            total.count.assign_add(ops.shape(batch)[0] * 0)  # a program needs some sum to add to
            return {name: source for name, source in sources.items() if source is not total}
        return sources

    def _note_demands(self, trace: Trace, is_users: bool) -> None:
        """Note what the losses and the metrics need of their targets, and what must be finite."""
        judged: list[Judged] = trace.notes
        numbers: dict[Tensor | None, int] = {x: number for number, x in enumerate(self.feeds)}
        others = dict.fromkeys(self.feeds)
        for head, y_true, weight, values, meaning, y_pred, *_ in judged:
            y_true, weight = (
                before_casts(y_true),
                weight if weight is None else before_casts(weight),
            )
            self.finite += [values] if self.trains and values is not None else []
            if y_true not in numbers or (weight is not None and weight not in numbers):
                continue  # the step has computed them
            classes = y_pred.shape[meaning.axis] if y_pred.ndim > 1 else 1
            kinds = head.target_kinds(meaning, y_true.shape, y_pred.shape)
            owner = f'output "{head.name}"'
            rule = LabelRule(numbers[y_true], numbers.get(weight), kinds, meaning, classes, owner)
            self.rules += [] if rule in self.rules else [rule]
            self.finite += [y_true] if kinds and not rule.allows_void else []
            self.finite += [] if weight is None else [weight]
            if y_true not in set(self.inputs):
                others.pop(y_true, None)
        self.rules.sort(key=lambda rule: rule.feed)
        results = [x.y_pred if x.values is None else x.values for x in judged] + trace.losses
        if is_users:
            results += [*self.losses.values(), *(y for x in trace.derivatives for y in x.targets)]
        self.finite = tensors_to_check(list(others), results) + self.finite
        self.finite = [x for x in dict.fromkeys(self.finite) if x.dtype in dtypes.FLOATS]

    @functools.cached_property
    def feature_names(self) -> list[list[FeatureNames]]:
        """For each input, the layers that keep the names of its columns."""
        return feature_names_in(self.layer_calls, self.inputs)

    @functools.cached_property
    def exact_uses(self) -> set[Flow]:
        """The ways in which feeds reach a place where every digit counts."""
        return exact_uses(self.feeds, [*self.increments.values(), *self.updates.values()])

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
        if recording.unfinished:
            recording.before_change(self.computation.variables)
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
        """Say whether this step trains, and has added NaN or infinity to the sum of a loss."""
        return not math.isfinite(sum([sums[place] for place in self._loss_places]))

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


def _metrics_to_reset(model: Layer, request: Request) -> list[Metric]:
    """Return the metrics that start anew with each epoch or evaluation: all the model's."""
    with tracing.Untraced():
        listed = getattr(model, "metrics", ())  # a subclass may list others
    owned = [*request.objective.named_metrics().values(), *own_metrics(model), *listed]
    return [*dict.fromkeys(owned), *request.means.values()]


def _assign_update_scopes(model: Layer, updates: dict[Variable, Tensor]) -> None:
    """Credit the optimizer's work on each weight to the layer that owns it."""
    for layer in model.walk():
        values = [updates[weight] for weight in layer._own_weights() if weight in updates]
        for node in in_order(
            values, lambda x: x.inputs if x.shape and x.scope[1] == "update" else ()
        ):
            if node.shape and node.scope[1] == "update":
                node.scope = layer.name, "update"


def _check_not_copied(idle: list[Variable]) -> None:
    """Refuse weights that get no gradient because the model's code reads only their arrays."""
    if names := [x.name or x for x in idle if x.trainable]:
        raise ValueError(
            f"numpy() made constants of {names}, so they would never train. "
            "Use the weights themselves or, to keep them fixed, set their `trainable` to False."
        )
