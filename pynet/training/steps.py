"""One step of training or evaluation as a single computation."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pynet import metrics, ops, runtime
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation, Executable
from pynet.compiler.boundary import CheckFinite, Feed
from pynet.compiler.sparse import SparseFeed
from pynet.data.fields import Field
from pynet.data.sources import Stretch
from pynet.graph.autodiff import backpropagate
from pynet.graph.leaves import Total, Variable, as_tensor
from pynet.graph.tensor import NO_SCOPE, Tensor, in_order, scoped
from pynet.layers.base import Layer
from pynet.losses.targets import Targets
from pynet.optimizers import Optimizer
from pynet.training import precision
from pynet.training.examples import Examples, Form
from pynet.training.objective import Head, Objective, naming
from pynet.training.tracer import Forward, Tracer, placeholder_for

SLICE_SECONDS = 0.1
"""How long native code runs before Python gets a turn, for Ctrl-C and the progress bar."""


class NotFiniteError(Exception):
    """The loss or a weight is NaN or infinite. Given a batch, the weights still give that loss."""

    def __init__(self, forward: Forward | None = None, batch: Sequence[Array] = ()) -> None:
        self.forward, self.batch = forward, batch


class BadDataError(ValueError):
    """A kernel met a value in the caller's data that it cannot accept."""


def explain_bad_data(error: BadValueError, fields: list[Field], row: int) -> BadDataError:
    """Return the error for a bad value that a kernel met in a row of the caller's data."""
    if isinstance(error.node.op, Feed | SparseFeed):
        try:
            fields[error.node.op.number].check_finite()
        except ValueError as explained:
            return BadDataError(*explained.args)
    return BadDataError(f"{error} (row {fields[0].first_row + row})")


def named_metrics(tracer: Tracer, objective: Objective) -> dict[str, metrics.Metric]:
    """Return the compiled loss and metrics, and those that layers keep, by their names in logs."""
    layers = tracer.model.walk()
    own = {metric.name: metric for layer in layers for metric in layer._members(metrics.Metric)}
    return objective.named_metrics() | own


def _assign_scopes(forward: Forward) -> None:
    """Credit each node to the first layer whose output needs it."""
    for name, output in forward.trace.layer_outputs:
        for node in in_order([output], lambda x: x.inputs if x.scope is NO_SCOPE else ()):
            if node.scope is NO_SCOPE and node.inputs:
                node.scope = name, "forward"


def _assign_update_scopes(tracer: Tracer, updates: dict[Variable, Tensor]) -> None:
    """Credit the optimizer's work on each weight to the layer that owns it."""
    for layer in tracer.model.walk():
        values = [updates[weight] for weight in layer._own_weights() if weight in updates]
        for node in in_order(
            values, lambda x: x.inputs if x.shape and x.scope[1] == "update" else ()
        ):
            if node.shape and node.scope[1] == "update":
                node.scope = layer.name, "update"


def _check_owned(loss: Tensor, model: Layer) -> None:
    """Refuse trainable variables that the loss has a gradient for, but no update would reach."""
    owned = {x for layer in model.walk() for x in [*layer._own_weights(), *layer._state]}
    variables = (x for x in in_order([loss]) if isinstance(x, Variable))
    strays = [x for x in variables if x.trainable and x not in owned and not isinstance(x, Total)]
    gradients = backpropagate(loss, ops.ones_like(loss), strays) if strays else []
    if names := [x.name or x for x, g in zip(strays, gradients, strict=True) if g is not None]:
        raise ValueError(
            f'the loss depends on {names}, which are trainable but not weights of "{model.name}", '
            "so they would never be trained. Make their layer a part of the model or an attribute "
            "of it, not of a Lambda's closure or of a loss. To keep them fixed, set their "
            "`trainable` to False."
        )


def _is_frozen(model: Layer, updates: dict[Variable, Tensor]) -> bool:
    """Say whether a model has weights that could train, but these updates change none at all."""
    weights = model.weights
    return updates.keys().isdisjoint(weights) and not all(x.never_trains for x in weights)


def typical_rows(size: int) -> int:
    """Return the rows to tune a program for, so that similar batch sizes share one."""
    return 1 << (size - 1).bit_length()


class Graph(NamedTuple):
    """What a step is fed, changes, adds to the metrics' totals, and needs to be finite."""

    feeds: list[Tensor]
    updates: dict[Variable, Tensor]
    increments: list[Tensor]
    finite: list[Tensor]


class Step:
    """Forward pass, losses and metrics; with an optimizer, the backward pass and the update too."""

    def __init__(
        self, tracer: Tracer, form: Form, objective: Objective, optimizer: Optimizer | None
    ) -> None:
        self._trains = optimizer is not None
        self.forward = forward = tracer.forward(form.outline, form.x, self._trains)
        targets = [placeholder_for(field) if field else None for field in form.y]
        weights = [placeholder_for(field) if field else None for field in form.weights]
        feeds = [x for x in [*forward.inputs, *targets, *weights] if x is not None]
        self._finite = [x for x in [*forward.inputs, *weights] if x is not None]
        self._unmasked: dict[Tensor, list[str]] = {}
        trainable = tracer.model.trainable_weights
        _assign_scopes(forward)
        with forward.trace as trace, scoped(("(loss and metrics)", "forward")):
            parts = zip(objective.heads, targets, forward.outputs.tensors, weights, strict=True)
            terms = [term for part in parts for term in self._compare(*part)] + trace.losses
            terms += [ops.sum(as_tensor(w.regularizer(w))) for w in trainable if w.regularizer]
            if not terms:
                raise ValueError(
                    "the model has no loss: pass one to compile, or call add_loss in a layer"
                )
            loss = sum(terms[1:], terms[0])
            self._track(objective.total, loss)
        if self._trains:
            _check_owned(loss, tracer.model)
        with scoped(("(optimizer)", "update")):
            updates = trace.updates | (optimizer.minimize(loss, trainable) if optimizer else {})
        _assign_update_scopes(tracer, updates)
        self.is_frozen = _is_frozen(tracer.model, updates)
        increments = list(trace.increments.values())
        self.graph = Graph(feeds, updates, increments, self._finite)
        self.computation = Computation(feeds, (), updates, increments, self._finite, tracer.device)
        self.changed_weights = updates.keys() & tracer.model.weights
        self.metrics = named_metrics(tracer, objective)
        self.finite_feeds = [number for number, x in enumerate(feeds) if x in set(self._finite)]
        """The feeds in which NaN and infinity are errors."""
        self._cures = {
            number: f" Only your own loss or metric can mask them, and {names} cannot."
            for number, x in enumerate(feeds)
            if (names := self._unmasked.get(x))
        }
        ends = itertools.accumulate(total.array.size for total in trace.increments)
        self.totals = {
            total: slice(end - total.array.size, end)
            for total, end in zip(trace.increments, ends, strict=True)
        }
        """The metrics' running totals, each with its place in the sums that `run` adds to."""
        self._loss_index = self.totals[objective.total.total].start
        self._latest: tuple[int, str, Executable] | None = None
        counters = dict.fromkeys(self.computation.generators, (0, 1))
        self._counters = ({optimizer.iterations: 1} if optimizer else {}) | counters
        """The variables that only count steps, and what each step adds to them."""
        self._stand_ins: dict[Variable, Variable] | None = None

    def results(self) -> list[tuple[str, Tensor]]:
        """Return all that the step computes, each with words for the code that made it."""
        updates = [("the optimizer or a constraint", x) for x in self.graph.updates.values()]
        return self.forward.trace.results() + updates

    def new_sums(self) -> Array:
        """Return zeros for `run` to add the totals to."""
        count = max(place.stop for place in self.totals.values())
        return np.zeros(count + 16)[8:-8]  # on cache lines that no other thread writes

    def for_worker(self) -> Step:
        """Return a step for a thread of its own, which shares the weights but not the counters."""
        worker = copy.copy(self)
        worker._stand_ins = {x: Variable(x.numpy(), trainable=False) for x in self._counters}
        worker._latest = None
        return worker

    def skip_to(self, steps: int) -> None:
        """Set this step's counters to what the model's would be after that many more steps."""
        for counter, increment in self._counters.items():
            own = self._stand_ins[counter] if self._stand_ins else counter
            own.assign(counter.array + np.multiply(increment, steps))

    @functools.cached_property
    def exact_uses(self) -> set[precision.Flow]:
        """The ways in which feeds reach a place where every digit counts."""
        return precision.exact_uses(self.graph.feeds, self.graph.increments)

    def _compare(
        self, head: Head, y_true: Tensor | None, y_pred: Tensor, weights: Tensor | None
    ) -> list[Tensor]:
        """Update an output's metrics, and return what it adds to the loss."""
        if y_true is None:
            return []
        terms, meaning = [], head.meaning(y_true.shape, y_pred)
        if head.loss is not None:
            with naming(f"loss {head.loss.name!r} of output {head.name!r}"):
                values = head.loss.values(y_true, y_pred)
                mean = head.loss.reduce(values, weights)
            # A loss's weight is a setting, even as a variable: training would only drive it down.
            factor = head.weight
            terms.append(
                mean * (ops.stop_gradient(factor) if isinstance(factor, Tensor) else factor)
            )
            if self._trains:
                self._finite.append(values)
            if head.tracker is not None:
                self._track(head.tracker, mean)
        head.update_metrics(meaning, y_true, y_pred, weights)
        strict = [name for name, metric, _ in head.reports if metric.targets is not Targets.UNKNOWN]
        if meaning.demands is not Targets.UNKNOWN:  # a user's own loss may mask NaN
            self._finite.append(y_true)
        elif strict:
            self._finite.append(y_true)
            self._unmasked[y_true] = strict
        return terms

    def _track(self, tracker: metrics.Mean, mean: Tensor) -> None:
        rows = ops.shape(self.forward.inputs[0])[0]
        tracker.total.assign_add(mean * rows)
        tracker.count.assign_add(rows)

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
        return self._trains and not math.isfinite(sums[self._loss_index])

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
        if not isinstance(error.node.op, CheckFinite):
            row = stretch.rows_at(error.position, error.position + 1)[0]
            explained, op = explain_bad_data(error, stretch.data.fields, row), error.node.op
            cure = self._cures.get(op.number, "") if isinstance(op, Feed) else ""
            return BadDataError(f"{explained}{cure}")
        start = error.position - (error.position - stretch.start) % stretch.batch_size
        return self.divergence(stretch, start, min(start + stretch.batch_size, stretch.stop))

    def divergence(self, stretch: Stretch[Examples], start: int, stop: int) -> NotFiniteError:
        """Return the error for a batch whose loss is not finite."""
        rows = stretch.rows_at(start, stop)
        inputs = stretch.data.feeds[: len(self.forward.inputs)]
        return NotFiniteError(self.forward, [feed[rows] for feed in inputs])
