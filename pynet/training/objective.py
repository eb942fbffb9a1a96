"""What `compile` was told to minimize and to report, matched to the model's outputs."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from pynet import _tree, config, losses, metrics, ops
from pynet._numbers import plain
from pynet._typing import Array, Nested, Shape
from pynet.data.ports import Ports
from pynet.ir import dtypes, tracing
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import Trace
from pynet.layers.base import Layer
from pynet.layers.feature_names import before_casts
from pynet.losses.base import fit_weights, weights_with_mask
from pynet.losses.labels import are_valid
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets, align, call_aligned
from pynet.metrics.choice import choose_accuracy, for_output, meaning_of_output
from pynet.ops.masks import mask_of


@contextlib.contextmanager
def naming(prefix: str) -> Iterator[None]:
    """Within this `with` block, a ValueError's message gets a prefix that says where it arose."""
    try:
        yield
    except ValueError as error:
        if len(error.args) == 1:
            error.args = (f"{prefix}: {error}",)
        raise


class Report(NamedTuple):
    """A metric of one output, under its name in the logs."""

    name: str
    metric: metrics.Metric
    weighted: bool


class Head(NamedTuple):
    """The loss and the metrics of one output."""

    name: str
    loss: losses.Loss | None
    weight: Any
    reports: list[Report]
    tracker: metrics.Mean | None
    """The mean of this loss alone, if the model has several outputs."""

    @property
    def needs_targets(self) -> bool:
        """Whether anything compares this output with targets."""
        return self.loss is not None or bool(self.reports)

    @property
    def uses_weights(self) -> bool:
        """Whether sample weights would change anything."""
        return self.loss is not None or any(report.weighted for report in self.reports)

    def target_kinds(self, meaning: Meaning, y_true: Shape, y_pred: Shape) -> list[Targets]:
        """Return the kinds that the loss and the metrics demand of targets of that shape."""
        of_metrics = [x.metric._targets_for(y_true, y_pred, meaning.axis) for x in self.reports]
        return [x for x in dict.fromkeys(meaning.kinds + of_metrics) if x is not Targets.UNKNOWN]

    def update_metrics(
        self, meaning: Meaning, y_true: Tensor, y_pred: Tensor, weights: Tensor | None
    ) -> None:
        """Within a trace, add the batch to each metric."""
        may_be_void = weights is not None or bool(meaning.masks) or meaning.ignored is not None
        for name, metric, weighted in self.reports:
            with naming(f"metric {name!r}"):
                pair = _converted(y_true, y_pred, meaning, metric.meaning)
                own = abs(weights) if weighted and weights is not None else None
                if (kept := _not_void(*pair, meaning, metric, may_be_void)) is not None:
                    own = kept if own is None else kept * fit_weights(own, kept)
                is_built_in = config.is_built_in(metric.update_state)  # those see the mask
                own = own if is_built_in else weights_with_mask(own, mask_of(y_pred))
                arguments = {} if own is None else {"sample_weight": own}
                update = functools.partial(tracing.call, metric.update_state, **arguments)
                if is_built_in:
                    update(*pair)
                else:
                    call_aligned(update, *pair)


def _not_void(
    y_true: Tensor, y_pred: Tensor, loss: Meaning, metric: metrics.Metric, may_be_void: bool
) -> Tensor | None:
    """Return 1 for the targets that a metric should count, or None if that is all of them."""
    axis, kind = metric.meaning.axis, metric._targets_for(y_true.shape, y_pred.shape)
    is_distribution = kind.are_labels and Targets.DISTRIBUTIONS in (kind, loss.targets)
    if kind is Targets.UNKNOWN or not (may_be_void or is_distribution):
        return None
    y = align(y_true, y_pred, kind)[0]
    kept = ops.any(y, axis) if is_distribution and kind is not Targets.CLASS_NUMBERS else True
    if may_be_void:
        classes = ops.shape(y_pred)[-1]
        valid = are_valid(ops, y, kind, classes) & are_valid(ops, y, loss.targets, classes)
        masks_no = kind is Targets.YES_OR_NO and loss.masks and loss.masks(-1)
        if (ignored := -1 if masks_no else loss.ignored) is not None:
            valid &= y != ignored
        kept &= ops.all(valid, axis) if kept is not True or kind is Targets.VECTORS else valid
    return None if kept is True else ops.cast(kept, y.dtype)


def _converted(
    y_true: Tensor, y_pred: Tensor, given: Meaning, wanted: Meaning
) -> tuple[Tensor, Tensor]:
    """Return the arguments of a loss as a metric needs them."""
    if wanted.takes_probabilities:
        y_pred = given.probabilities(y_pred)
    if wanted.targets.are_labels and y_pred.ndim > 2:
        if y_true.ndim == y_pred.ndim:
            y_true = ops.moveaxis(y_true, given.axis, wanted.axis)
        y_pred = ops.moveaxis(y_pred, given.axis, wanted.axis)
    return y_true, y_pred


class Judged(NamedTuple):
    """What `compute_loss` has found out about an output."""

    head: Head
    y_true: Tensor
    weight: Tensor | None
    values: Tensor | None
    """The loss of each sample, if the output has one."""
    meaning: Meaning
    y_pred: Tensor
    share: Tensor | None = None
    """See `Verdict.share`."""
    layers: Sequence[Layer] = ()
    """Those that the loss has called."""


def _notes() -> list[Judged]:
    return cast(Trace, tracing.current()).notes


def track(tracker: metrics.Mean, mean: Tensor, batch: Tensor, share: Tensor | None) -> None:
    """Within a trace, add the mean over a batch, or over a share of it, to that over all rows."""
    rows = ops.shape(batch)[0] if share is None else ops.shape(batch)[0] * share
    tracker.total.assign_add(mean * rows)
    tracker.count.assign_add(rows)


@contextlib.contextmanager
def _judging() -> Iterator[list[Layer]]:
    """Within this `with` block, layers only judge: they infer, and add nothing to the loss."""
    trace, called = cast(Trace, tracing.current()), list[Layer]()
    before = trace.training, list(trace.losses), list(trace.latest_losses), trace.layer_calls
    trace.training, trace.layer_calls = False, []
    try:
        yield called
    finally:
        called += [layer for layer, *_ in trace.layer_calls]
        trace.training, trace.losses, trace.latest_losses, trace.layer_calls = before


class Objective:
    """The arguments of `compile`. They meet the outputs once the first data has arrived."""

    def __init__(self, loss: Any, loss_weights: Any, plain: Any, weighted: Any) -> None:
        self.given_loss = loss
        self.loss = _tree.map_leaves(_resolve_loss, loss)
        self._loss_weights, self._plain, self._weighted = loss_weights, plain, weighted
        for identifier in _tree.flatten([plain, weighted]):
            if identifier is not None and not _is_accuracy(identifier):
                metrics.get(identifier)  # a misspelt name should fail now
        self.total = metrics.Mean(name="loss")
        self.heads: list[Head] = []
        self._loss_order: list[str] = []

    @property
    def needs_targets(self) -> bool:
        """Whether there is any loss or metric."""
        return any(x is not None for x in _tree.flatten([self.loss, self._plain, self._weighted]))

    def arguments(self) -> dict[str, Any]:
        """Return the arguments with which `compile` makes an objective like this one."""
        reported = {"metrics": self._plain, "weighted_metrics": self._weighted}
        return {"loss": self.loss, "loss_weights": self._loss_weights, **reported}

    def losses_of(self, outputs: Ports) -> list[losses.Loss | None]:
        """Return the loss of each output."""
        if isinstance(self.loss, list | tuple | dict):
            chosen = _one_each(outputs, self.loss, "compile: loss")
            if any(isinstance(loss, list | tuple | dict) for loss in chosen):
                raise TypeError(f"compile: each output takes one loss, but got {self.given_loss!r}")
            return chosen
        return [self.loss] * len(outputs.tensors)

    def _weights_of(self, outputs: Ports) -> list[Any]:
        if self._loss_weights is None:
            return [1.0] * len(outputs.tensors)
        given = _one_each(outputs, self._loss_weights, "compile: loss_weights")
        if not all(x is None or hasattr(x, "__float__") for x in given):
            raise TypeError(f"compile: loss_weights must be numbers, but got {given!r}")
        return [1.0 if weight is None else plain(weight) for weight in given]

    def check(self, outputs: Ports) -> None:
        """Raise if the losses, their weights or the metrics don't match the outputs."""
        self.losses_of(outputs)
        self._weights_of(outputs)
        _metrics_of(outputs, self._plain)
        _metrics_of(outputs, self._weighted)

    def bind(self, outputs: Ports, labels: Sequence[Array | None]) -> list[Head]:
        """Return a head for each output. The labels help to tell what "accuracy" means."""
        known = [head.name for head in self.heads]
        if known != outputs.names and not len(known) == len(outputs.names) == 1:
            self.heads = self._make_heads(outputs, labels)
            both_dicts = isinstance(self.loss, dict) and isinstance(outputs.structure, dict)
            self._loss_order = list(self.loss) if both_dicts else outputs.names
        return self.heads

    def _make_heads(self, outputs: Ports, labels: Sequence[Array | None]) -> list[Head]:
        several = len(outputs.tensors) > 1
        chosen, weights = self.losses_of(outputs), self._weights_of(outputs)
        wanted = {
            False: _metrics_of(outputs, self._plain),
            True: _metrics_of(outputs, self._weighted),
        }
        heads, taken = [], {"loss": self.total}
        for index, (name, loss) in enumerate(zip(outputs.names, chosen, strict=True)):
            reports = []
            for weighted, per_output in wanted.items():
                for identifier in per_output[index]:
                    metric = _metric(identifier, loss, outputs.tensors[index], labels[index])
                    reports.append(_report(metric, f"{name}_" if several else "", weighted, taken))
            tracker = metrics.Mean(name=f"{name}_loss") if several and loss else None
            heads.append(Head(name, loss, weights[index], reports, tracker))
        return heads

    def compute_loss(self, outputs: Ports, y: Nested, weights: Nested) -> list[Tensor]:
        """Within a trace, return what each output adds to the loss, and note what that means."""
        terms = []
        for head, true, predicted, weight in self._by_output(outputs, y, weights, "loss"):
            with naming(f"loss {head.loss.name!r} of output {head.name!r}"), _judging() as layers:
                if config.is_built_in(type(head.loss).__call__):
                    values, mean, meaning, share = head.loss._judge(true, predicted, weight)
                else:
                    values = mean = ops.mean(tracing.call(head.loss, true, predicted, weight))
                    meaning, share = Meaning(), None
            # A loss's weight is a setting, even as a variable: training would drive it down.
            factor = head.weight
            terms.append(
                mean * (ops.stop_gradient(factor) if isinstance(factor, Tensor) else factor)
            )
            if head.tracker is not None:
                track(head.tracker, mean, true, share)
            meaning = for_output(meaning, predicted)
            _notes().append(Judged(head, true, weight, values, meaning, predicted, share, layers))
        return terms

    def track_total(self, loss: Tensor, batch: Tensor) -> None:
        """Within a trace, and after `compute_loss`, add a batch's loss to the epoch's."""
        shares = [x.share for x in _notes() if x.values is not None]
        track(self.total, loss, batch, shares[0] if len(shares) == 1 else None)

    def update_metrics(self, outputs: Ports, y: Nested, weights: Nested) -> None:
        """Within a trace, add the batch to each output's metrics."""
        for head, true, predicted, weight in self._by_output(outputs, y, weights, "reports"):
            known = [x.meaning for x in _notes() if x.head is head and x.y_pred is predicted]
            meaning = known[-1] if known else meaning_of_output(head.loss, true.shape, predicted)
            if not known:
                _notes().append(Judged(head, true, weight, None, meaning, predicted))
            with _judging():
                head.update_metrics(meaning, true, predicted, weight)

    def _by_output(self, outputs: Ports, y: Nested, weights: Nested, part: str) -> Iterator[Any]:
        """Yield each head that has such a part, with its targets, predictions and weights."""
        if not self.needs_targets or (part == "loss" and self.loss is None):
            return
        targets = _for_each(outputs, y, "y")
        weights = (
            [weights] * len(targets)
            if isinstance(weights, Tensor)
            else _for_each(outputs, weights, "sample_weight")
        )
        heads = self.bind(outputs, [x if x is None else _labels_behind(x) for x in targets])
        for head, true, predicted, weight in zip(
            heads, targets, outputs.tensors, weights, strict=True
        ):
            if getattr(head, part):
                if true is None:
                    raise ValueError(f"y is missing, but output {head.name!r} has a loss or metric")
                dtype = dtypes.float_for(predicted.dtype)
                yield (
                    head,
                    true.astype(dtype),
                    predicted,
                    weight if weight is None else weight.astype(dtype),
                )

    def named_metrics(self) -> dict[str, metrics.Metric]:
        """Return everything that is reported, in the order in which Keras's `evaluate` does."""
        trackers = {head.name: head.tracker for head in self.heads if head.tracker}
        means = [self.total, *(trackers[name] for name in self._loss_order if name in trackers)]
        reports = [report for head in self.heads for report in head.reports]
        if len(self.heads) > 1:
            reports.sort(key=lambda report: report.name)
        named: dict[str, metrics.Metric] = {mean.name: mean for mean in means}
        return named | {report.name: report.metric for report in reports}


def own_metrics(model: Layer) -> list[metrics.Metric]:
    """Return the metrics that a model and its layers keep as attributes."""
    return list(dict.fromkeys(x for layer in model.walk() for x in layer._members(metrics.Metric)))


def all_metrics(model: Layer, objective: Objective) -> dict[str, metrics.Metric]:
    """Return the compiled loss and metrics, and those that layers keep, by their names in logs."""
    return objective.named_metrics() | {metric.name: metric for metric in own_metrics(model)}


def _for_each(outputs: Ports, given: Nested, what: str) -> list[Tensor | None]:
    """Return a step's targets or weights for each output."""
    leaves: list[Any] = Ports(given, "output").tensors
    if given is None:
        leaves *= len(outputs.tensors)
    elif len(leaves) != len(outputs.tensors) or (
        isinstance(given, dict) and len(given) == len(leaves)
    ):
        leaves = outputs.spread(given, what, required=False)
    return [x if x is None else as_tensor(x) for x in leaves]


def _labels_behind(y: Tensor) -> Array:
    """Return the array behind some targets or, if a step has computed them, a row of zeros."""
    data = cast(Trace, tracing.current()).data.get(before_casts(y))
    return np.zeros([1, *(size or 1 for size in y.shape[1:])]) if data is None else data


def _resolve_loss(identifier: Any) -> losses.Loss | None:
    loss = None if identifier is None else losses.get(identifier)
    if loss is not None and loss.reduction in ("none", None):
        raise ValueError(
            f'compile: loss {loss.name!r} must reduce to one number, but has reduction="none"'
        )
    return loss


def _one_each(outputs: Ports, value: Any, what: str) -> list[Any]:
    if len(outputs.tensors) == 1 and isinstance(value, list | tuple):
        if len(value) != 1:
            raise ValueError(f"{what} has {len(value)} entries, but the model has one output")
        return list(value)
    return outputs.spread(value, what, required=False)


def _metrics_of(outputs: Ports, given: Any) -> list[list[Any]]:
    """Return each output's metrics. A flat list that hasn't one for each output serves them all."""
    count = len(outputs.tensors)
    listed = count > 1 and isinstance(given, list | tuple)
    by_position = listed and (len(given) == count or len(given) != len(_tree.flatten(given)))
    if by_position or isinstance(given, dict):
        entries = outputs.spread(given, "compile: metrics", required=False)
    else:
        entries = [given] * count
    return [[leaf for leaf in _tree.flatten(entry) if leaf is not None] for entry in entries]


def _is_accuracy(identifier: Any) -> bool:
    named = isinstance(identifier, str) and identifier.lower() in ("accuracy", "acc")
    return named or type(identifier) is metrics.Accuracy


def _metric(
    identifier: Any, loss: losses.Loss | None, y_pred: Tensor, labels: Array | None
) -> metrics.Metric:
    if not _is_accuracy(identifier):
        return metrics.get(identifier)
    if labels is None:
        raise ValueError("accuracy needs targets, but y is missing")
    meaning = meaning_of_output(loss, (None, *labels.shape[1:]), y_pred)
    metric = choose_accuracy(meaning, y_pred, labels)
    metric.name = identifier if isinstance(identifier, str) else identifier.name
    return metric


def _report(metric: metrics.Metric, prefix: str, weighted: bool, taken: dict[str, Any]) -> Report:
    """Give a metric a name and totals that no other has, and enter it in `taken`."""
    if metric in taken.values():
        metric = type(metric).from_config(metric.get_config())
    stem = metric.name
    numbered = [f"{stem}_{number + 1}" for number in range(len(taken))]
    candidates = [stem, f"weighted_{stem}", *numbered] if weighted else [stem, *numbered]
    name = next(prefix + candidate for candidate in candidates if prefix + candidate not in taken)
    taken[name] = metric
    return Report(name, metric, weighted)
