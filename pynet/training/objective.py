"""What `compile` was told to minimize and to report, matched to the model's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pynet import _tree, losses, metrics, ops
from pynet._typing import Array
from pynet.graph.tensor import Tensor
from pynet.losses.targets import Targets
from pynet.training.accuracy import choose_accuracy, scores_are_logits
from pynet.training.ports import Ports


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
    """The mean of this loss alone, if the model has several."""

    def update_metrics(self, y_true: Tensor, y_pred: Tensor, weights: Tensor | None) -> None:
        """Within a trace, add the batch to each metric."""
        for name, metric, weighted in self.reports:
            squash = metric.expects_probabilities and scores_are_logits(self.loss)
            arguments = {"sample_weight": weights} if weighted and weights is not None else {}
            with naming(f"metric {name!r}"):
                metric.update_state(y_true, ops.sigmoid(y_pred) if squash else y_pred, **arguments)


class naming:
    """Within this `with` block, a ValueError's message gets a prefix that says where it arose."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ValueError) and len(error.args) == 1:
            error.args = (f"{self._prefix}: {error}",)


def _resolve_loss(identifier: Any) -> losses.Loss | None:
    loss = None if identifier is None else losses.get(identifier)
    if loss is not None and loss.reduction in ("none", None):
        raise ValueError(
            f'compile: loss {loss.name!r} must reduce to one number, but has reduction="none"'
        )
    return loss


def _is_accuracy(identifier: Any) -> bool:
    named = isinstance(identifier, str) and identifier.lower() in ("accuracy", "acc")
    return named or type(identifier) is metrics.Accuracy


class Objective:
    """The arguments of `compile`. They meet the outputs once the first data has arrived."""

    def __init__(self, loss: Any, loss_weights: Any, plain: Any, weighted: Any) -> None:
        self.loss = _tree.map_leaves(_resolve_loss, loss)
        self._loss_weights, self._metrics = loss_weights, (plain, weighted)
        for identifier in _tree.flatten(self._metrics):
            if identifier is not None and not _is_accuracy(identifier):
                metrics.get(identifier)  # a misspelt name should fail now
        self.total = metrics.Mean("loss")
        self.heads: list[Head] = []

    def losses_of(self, outputs: Ports) -> list[losses.Loss | None]:
        """Return the loss of each output."""
        if not isinstance(self.loss, list | tuple | dict):
            return [self.loss] * len(outputs.tensors)
        single = len(outputs.tensors) == len(self.loss) == 1 and not isinstance(self.loss, dict)
        return list(self.loss) if single else self._one_each(outputs, self.loss, "compile: loss")

    @staticmethod
    def _one_each(outputs: Ports, value: Any, what: str) -> list[Any]:
        if len(outputs.tensors) == 1 and isinstance(value, list | tuple):
            if len(value) != 1:
                raise ValueError(f"{what} has {len(value)} entries, but the model has one output")
            return list(value)
        return outputs.spread(value, what, required=False)

    def bind(self, outputs: Ports, labels: Sequence[Array | None]) -> list[Head]:
        """Return a head for each output. The labels help to tell what "accuracy" means."""
        if [head.name for head in self.heads] == outputs.names or len(self.heads) == len(
            outputs.names
        ) == 1:
            return self.heads
        count, chosen = len(outputs.tensors), self.losses_of(outputs)
        weights = (
            [None] * count
            if self._loss_weights is None
            else self._one_each(outputs, self._loss_weights, "compile: loss_weights")
        )
        lists = [self._metrics_of(outputs, given) for given in self._metrics]
        heads, names, used = [], {"loss"}, set()
        for index, name in enumerate(outputs.names):
            reports, prefix = [], f"{name}_" if count > 1 else ""
            for weighted, per_output in enumerate(lists):
                for identifier in per_output[index]:
                    metric = self._metric(
                        identifier, chosen[index], outputs.tensors[index], labels[index]
                    )
                    if metric in used:
                        metric = type(metric).from_config(metric.get_config())
                    used.add(metric)
                    label = _fresh(names, prefix, metric.name, weighted)
                    reports.append(Report(label, metric, bool(weighted)))
            tracker = metrics.Mean(f"{name}_loss") if count > 1 and chosen[index] else None
            heads.append(
                Head(
                    name,
                    chosen[index],
                    1.0 if weights[index] is None else weights[index],
                    reports,
                    tracker,
                )
            )
        self.heads = heads
        return heads

    @staticmethod
    def _metrics_of(outputs: Ports, given: Any) -> list[list[Any]]:
        count = len(outputs.tensors)
        by_position = count > 1 and isinstance(given, list | tuple) and len(given) == count
        spread = (
            outputs.spread(given, "compile: metrics", required=False)
            if by_position or isinstance(given, dict)
            else [given] * count
        )
        return [[leaf for leaf in _tree.flatten(entry) if leaf is not None] for entry in spread]

    @staticmethod
    def _metric(
        identifier: Any, loss: losses.Loss | None, y_pred: Tensor, labels: Array | None
    ) -> metrics.Metric:
        if not _is_accuracy(identifier):
            return metrics.get(identifier)
        if labels is None:
            raise ValueError("accuracy needs targets, but y is missing")
        metric = choose_accuracy(loss, y_pred, labels)
        metric.name = identifier if isinstance(identifier, str) else identifier.name
        return metric

    def named_metrics(self) -> dict[str, metrics.Metric]:
        """Return everything that is reported, in the order of `evaluate`'s results."""
        trackers = [self.total, *(head.tracker for head in self.heads if head.tracker)]
        reports = {report.name: report.metric for head in self.heads for report in head.reports}
        return {**{tracker.name: tracker for tracker in trackers}, **reports}

    def kinds(self, index: int) -> set[Targets]:
        """Return the kinds of target that an output's loss and metrics expect."""
        head = self.heads[index]
        return {
            user.targets
            for user in [head.loss, *(r.metric for r in head.reports)]
            if user is not None
        }


def _fresh(taken: set[str], prefix: str, name: str, weighted: int) -> str:
    """Return a name for the logs that no other metric has."""
    candidates = [
        name,
        *[f"weighted_{name}"] * weighted,
        *(f"{name}_{n}" for n in range(1, len(taken) + 1)),
    ]
    label = next(prefix + candidate for candidate in candidates if prefix + candidate not in taken)
    taken.add(label)
    return label
