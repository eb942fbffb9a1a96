"""One step of training or evaluation as a single computation, and the totals that it gathers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pynet import graph, metrics, ops
from pynet._typing import Array
from pynet.compiler import BadValueError, Computation
from pynet.compiler.boundary import CheckFinite, Feed
from pynet.data.sources import Stretch
from pynet.graph.leaves import Variable, as_tensor
from pynet.graph.tensor import Tensor
from pynet.losses.targets import Targets
from pynet.optimizers import Optimizer
from pynet.training.examples import Examples
from pynet.training.forward import Forward
from pynet.training.objective import Objective, naming
from pynet.training.ports import Field

if TYPE_CHECKING:
    from pynet.models.model import Model

SLICE_SECONDS = 0.1
"""How long native code runs before Python gets a turn, for Ctrl-C and the progress bar."""


class NotFiniteError(Exception):
    """The loss of a batch is NaN or infinite. The weights are still those that gave it."""

    def __init__(self, forward: Forward | None = None, batch: tuple[Array, ...] = ()) -> None:
        self.forward, self.batch = forward, batch


class BadDataError(ValueError):
    """A kernel met a value in the caller's data that it cannot accept."""


def _placeholder(field: Field | None) -> Tensor | None:
    return field and graph.placeholder((None, *field.array.shape[1:]), field.dtype, field.what)


class Step:
    """Forward pass, losses and metrics; with an optimizer, the backward pass and the update too."""

    def __init__(
        self, model: Model, examples: Examples, objective: Objective, optimizer: Optimizer | None
    ) -> None:
        self.forward = forward = Forward(
            model, examples.structure, examples.x, training=optimizer is not None
        )
        targets, weights = (
            list(map(_placeholder, fields)) for fields in (examples.y, examples.weights)
        )
        finite = [*forward.inputs, *(w for w in weights if w is not None)]
        rows = ops.shape(forward.inputs[0])[0]
        terms = []
        with forward.trace as trace:
            for head, y_true, y_pred, weight in zip(
                objective.heads, targets, forward.outputs.tensors, weights, strict=True
            ):
                if y_true is None:
                    continue
                if head.loss is not None:
                    with naming(f"loss {head.loss.name!r} of output {head.name!r}"):
                        values = head.loss.values(y_true, y_pred)
                        mean = head.loss.reduce(values, weight)
                    terms.append(mean * head.weight)
                    finite += [values] if optimizer else []
                    finite += [] if head.loss.targets is Targets.UNKNOWN else [y_true]
                    if head.tracker:
                        _track(head.tracker, mean, rows)
                head.update_metrics(y_true, y_pred, weight)
            trainable = model.trainable_weights
            terms += trace.losses + [
                ops.sum(as_tensor(w.regularizer(w))) for w in trainable if w.regularizer
            ]
            if not terms:
                raise ValueError(
                    "the model has no loss: pass one to compile, or call add_loss in a layer"
                )
            loss = sum(terms[1:], terms[0])
            _track(objective.total, loss, rows)

        updates = trace.updates | ({} if optimizer is None else optimizer.minimize(loss, trainable))
        inputs = [x for x in [*forward.inputs, *targets, *weights] if x is not None]
        self.computation = Computation(inputs, (), updates, list(trace.increments.values()), finite)
        self.totals = list(trace.increments)
        self.metrics = model.named_metrics
        self._loss_offset = sum(
            t.array.size
            for t in self.totals[: [*map(id, self.totals)].index(id(objective.total.total))]
        )
        self._trains = optimizer is not None

    def run(self, stretch: Stretch[Examples], start: int, stop: int, sums: Array) -> int:
        """Run batches from position `start` for a short while; return where to go on."""
        feeds, size = stretch.data.feeds, stretch.batch_size
        # Batches of nearly equal size share a plan, so that a stream of them compiles once.
        program = self.computation.executable(
            feeds, min(size, stop - start), 1 << (size - 1).bit_length()
        )
        try:
            position = program.run(feeds, (sums,), start, stop, size, stretch.order, SLICE_SECONDS)
        except BadValueError as error:
            raise self._explain(error, stretch) from None
        if self._trains and not math.isfinite(sums[self._loss_offset]):
            raise NotFiniteError
        return position

    def _explain(self, error: BadValueError, stretch: Stretch[Examples]) -> Exception:
        if not isinstance(error.node.op, CheckFinite):
            row = stretch.rows_at(error.position, error.position + 1)[0]
            return explain_bad_data(error, stretch.data.fields, row)
        start = error.position - (error.position - stretch.start) % stretch.batch_size
        rows = stretch.rows_at(start, min(start + stretch.batch_size, stretch.stop))
        return NotFiniteError(self.forward, tuple(field.array[rows] for field in stretch.data.x))


def _track(tracker: metrics.Mean, mean: Tensor, rows: Tensor) -> None:
    tracker.total.assign_add(mean * rows)
    tracker.count.assign_add(rows)


def explain_bad_data(error: BadValueError, fields: list[Field], row: int) -> BadDataError:
    """Return the error for a bad value that a kernel met in a row of the caller's data."""
    if isinstance(error.node.op, Feed):
        try:
            fields[error.node.op.number].check_finite()
        except ValueError as explained:
            return BadDataError(*explained.args)
    return BadDataError(f"{error} (row {fields[0].first_row + row})")


class Tally:
    """The metrics of one epoch or evaluation. Steps add to sums of its own, not to the metrics."""

    def __init__(self) -> None:
        self._sums: dict[Step, Array] = {}
        self._initial: dict[Variable, Array] = {}
        self._metrics: dict[str, metrics.Metric] = {}

    def sums_for(self, step: Step) -> Array:
        """Return the array that a step's totals are added to."""
        if step not in self._sums:
            for name, metric in step.metrics.items():
                if name not in self._metrics:
                    self._metrics[name] = metric
                    metric.reset_state()
            for total in step.totals:
                self._initial.setdefault(total, total.array.copy())
            self._sums[step] = np.zeros(sum([total.array.size for total in step.totals]))
        return self._sums[step]

    def logs(self) -> dict[str, Any]:
        """Bring the metrics up to date, and return their values."""
        values = dict(self._initial)
        for step, sums in self._sums.items():
            start = 0
            for total in step.totals:
                shape, end = total.array.shape, start + total.array.size
                values[total] = values[total] + (
                    sums[start:end].reshape(shape) if shape else sums[start]
                )
                start = end
        for total, value in values.items():
            total.array[...] = value
            total.storage.touch()
        logs: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            value = metric.value()
            logs.update(value if isinstance(value, Mapping) else {name: value})
        return logs
