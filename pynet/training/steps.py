"""One step of training or evaluation as a single computation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from pynet import metrics, ops, runtime
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation, Executable
from pynet.compiler.boundary import CheckFinite, Feed
from pynet.data.fields import Field
from pynet.data.sources import Stretch
from pynet.graph.leaves import as_tensor
from pynet.graph.tensor import Tensor
from pynet.losses.targets import Targets
from pynet.optimizers import Optimizer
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
    if isinstance(error.node.op, Feed):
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


class Step:
    """Forward pass, losses and metrics; with an optimizer, the backward pass and the update too."""

    def __init__(
        self, tracer: Tracer, form: Form, objective: Objective, optimizer: Optimizer | None
    ) -> None:
        self._trains = optimizer is not None
        self._forward = forward = tracer.forward(form.outline, form.x, self._trains)
        targets = [placeholder_for(field) if field else None for field in form.y]
        weights = [placeholder_for(field) if field else None for field in form.weights]
        feeds = [x for x in [*forward.inputs, *targets, *weights] if x is not None]
        self._finite = [x for x in [*forward.inputs, *weights] if x is not None]
        trainable = tracer.model.trainable_weights
        with forward.trace as trace:
            parts = zip(objective.heads, targets, forward.outputs.tensors, weights, strict=True)
            terms = [term for part in parts for term in self._compare(*part)] + trace.losses
            terms += [ops.sum(as_tensor(w.regularizer(w))) for w in trainable if w.regularizer]
            if not terms:
                raise ValueError(
                    "the model has no loss: pass one to compile, or call add_loss in a layer"
                )
            loss = sum(terms[1:], terms[0])
            self._track(objective.total, loss)
        updates = trace.updates | (optimizer.minimize(loss, trainable) if optimizer else {})
        increments = list(trace.increments.values())
        self.computation = Computation(feeds, (), updates, increments, self._finite)
        self.metrics = named_metrics(tracer, objective)
        self.finite_feeds = [number for number, x in enumerate(feeds) if x in set(self._finite)]
        """The feeds in which NaN and infinity are errors."""
        ends = itertools.accumulate(total.array.size for total in trace.increments)
        self.totals = {
            total: slice(end - total.array.size, end)
            for total, end in zip(trace.increments, ends, strict=True)
        }
        """The metrics' running totals, each with its place in the sums that `run` adds to."""
        self._loss_index = self.totals[objective.total.total].start
        self._latest: tuple[int, str, Executable] | None = None

    def _compare(
        self, head: Head, y_true: Tensor | None, y_pred: Tensor, weights: Tensor | None
    ) -> list[Tensor]:
        """Update an output's metrics, and return what it adds to the loss."""
        if y_true is None:
            return []
        terms = []
        if head.loss is not None:
            with naming(f"loss {head.loss.name!r} of output {head.name!r}"):
                values = head.loss.values(y_true, y_pred)
                mean = head.loss.reduce(values, weights)
            terms.append(mean * head.weight)
            if self._trains:
                self._finite.append(values)
            if head.loss.targets is not Targets.UNKNOWN:  # a user's own loss may mask NaN
                self._finite.append(y_true)
            if head.tracker is not None:
                self._track(head.tracker, mean)
        head.update_metrics(y_true, y_pred, weights)
        return terms

    def _track(self, tracker: metrics.Mean, mean: Tensor) -> None:
        rows = ops.shape(self._forward.inputs[0])[0]
        tracker.total.assign_add(mean * rows)
        tracker.count.assign_add(rows)

    def run(self, stretch: Stretch[Examples], start: int, stop: int, sums: Array) -> int:
        """Run batches from position `start` for a short while; return where to go on."""
        feeds, size = stretch.data.feeds, stretch.batch_size
        program = self._program(feeds, size, stop - start)
        try:
            position = program.run(feeds, (sums,), start, stop, size, stretch.order, SLICE_SECONDS)
        except BadValueError as error:
            raise self._explain(error, stretch) from None
        if self._trains and not math.isfinite(sums[self._loss_index]):
            raise NotFiniteError
        return position

    def _program(self, feeds: tuple[Array, ...], size: int, rows_left: int) -> Executable:
        latest = self._latest
        if latest is not None and latest[0] == size and latest[1] == runtime.isa:
            return latest[2]
        typical_rows = 1 << (size - 1).bit_length()  # so that similar sizes share a plan
        program = self.computation.executable(feeds, min(size, rows_left), typical_rows)
        if not program.fixed_rows:
            self._latest = size, runtime.isa, program
        return program

    def _explain(self, error: BadValueError, stretch: Stretch[Examples]) -> Exception:
        if not isinstance(error.node.op, CheckFinite):
            row = stretch.rows_at(error.position, error.position + 1)[0]
            return explain_bad_data(error, stretch.data.fields, row)
        start = error.position - (error.position - stretch.start) % stretch.batch_size
        rows = stretch.rows_at(start, min(start + stretch.batch_size, stretch.stop))
        inputs = stretch.data.feeds[: len(self._forward.inputs)]
        return NotFiniteError(self._forward, [feed[rows] for feed in inputs])
