"""The graph of one step of training or evaluation, from a batch to the new weights."""

from __future__ import annotations

import functools

from pynet import metrics, ops
from pynet.graph.autodiff import backpropagate
from pynet.graph.leaves import Total, Variable, as_tensor, variables_of
from pynet.graph.tensor import NO_SCOPE, Tensor, in_order, scoped
from pynet.layers.base import Layer
from pynet.losses.targets import Targets
from pynet.optimizers import Optimizer
from pynet.training import precision
from pynet.training.examples import Form
from pynet.training.objective import Head, Objective, all_metrics, naming
from pynet.training.tracer import Forward, Tracer, placeholder_for


class StepGraph:
    """Forward pass, losses and metrics; with an optimizer, the backward pass and the update too."""

    def __init__(
        self, tracer: Tracer, form: Form, objective: Objective, optimizer: Optimizer | None
    ) -> None:
        model, self.trains = tracer.model, optimizer is not None
        self.forward = forward = tracer.forward(form.outline, form.x, self.trains)
        targets = [placeholder_for(field) if field else None for field in form.y]
        weights = [placeholder_for(field) if field else None for field in form.weights]
        self.feeds = [x for x in [*forward.inputs, *targets, *weights] if x is not None]
        self.finite = [x for x in [*forward.inputs, *weights] if x is not None]
        """The tensors in which NaN and infinity are errors."""
        self.unmasked: dict[Tensor, list[str]] = {}
        """Targets in which the loss may take NaN, each with the metrics that cannot."""
        trainable = model.trainable_weights
        _assign_scopes(forward)
        with forward.trace as trace, scoped(("(loss and metrics)", "forward")):
            parts = zip(objective.heads, targets, forward.outputs.tensors, weights, strict=True)
            terms = [term for part in parts for term in self._compare(*part)]
            loss = _total_loss(terms + trace.losses, trainable)
            self._track(objective.total, loss)
        if self.trains:
            _check_owned(loss, model)
        with scoped(("(optimizer)", "update")):
            updates = trace.updates | (optimizer.minimize(loss, trainable) if optimizer else {})
        if self.trains:
            _check_not_copied([x for x in trainable if x in trace.copied and x not in updates])
        _assign_update_scopes(model, updates)

        self.updates, self.increments = updates, trace.increments
        self.loss_total = objective.total.total
        self.counters = {optimizer.iterations: 1} if optimizer else {}
        """The variables that only count steps, and what each step adds to them."""
        self.metrics = all_metrics(model, objective)
        self.changed_weights = updates.keys() & model.weights
        self.is_frozen = not self.changed_weights and not all(x.never_trains for x in model.weights)
        """Whether the model has weights that could train, but this step changes none at all."""

    def results(self) -> list[tuple[str, Tensor]]:
        """Return all that the step computes, each with words for the code that made it."""
        updates = [("the optimizer or a constraint", x) for x in self.updates.values()]
        return self.forward.trace.results() + updates

    @functools.cached_property
    def exact_uses(self) -> set[precision.Flow]:
        """The ways in which feeds reach a place where every digit counts."""
        return precision.exact_uses(self.feeds, list(self.increments.values()))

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
            if self.trains:
                self.finite.append(values)
            if head.tracker is not None:
                self._track(head.tracker, mean)
        head.update_metrics(meaning, y_true, y_pred, weights)
        strict = [name for name, metric, _ in head.reports if metric.targets is not Targets.UNKNOWN]
        if meaning.demands is not Targets.UNKNOWN:  # a user's own loss may mask NaN
            self.finite.append(y_true)
        elif strict:
            self.finite.append(y_true)
            self.unmasked[y_true] = strict
        return terms

    def _track(self, tracker: metrics.Mean, mean: Tensor) -> None:
        rows = ops.shape(self.forward.inputs[0])[0]
        tracker.total.assign_add(mean * rows)
        tracker.count.assign_add(rows)


def _total_loss(terms: list[Tensor], trainable: list[Variable]) -> Tensor:
    """Return the sum of the terms and of the weights' penalties."""
    terms = terms + [ops.sum(as_tensor(w.regularizer(w))) for w in trainable if w.regularizer]
    if not terms:
        raise ValueError("the model has no loss: pass one to compile, or call add_loss in a layer")
    return sum(terms[1:], terms[0])


def _assign_scopes(forward: Forward) -> None:
    """Credit each node to the first layer whose output needs it."""
    for name, output in forward.trace.layer_outputs:
        for node in in_order([output], lambda x: x.inputs if x.scope is NO_SCOPE else ()):
            if node.scope is NO_SCOPE and node.inputs:
                node.scope = name, "forward"


def _assign_update_scopes(model: Layer, updates: dict[Variable, Tensor]) -> None:
    """Credit the optimizer's work on each weight to the layer that owns it."""
    for layer in model.walk():
        values = [updates[weight] for weight in layer._own_weights() if weight in updates]
        for node in in_order(
            values, lambda x: x.inputs if x.shape and x.scope[1] == "update" else ()
        ):
            if node.shape and node.scope[1] == "update":
                node.scope = layer.name, "update"


def _check_owned(loss: Tensor, model: Layer) -> None:
    """Refuse trainable variables that the loss has a gradient for, but no update would reach."""
    owned = {x for layer in model.walk() for x in [*layer._own_weights(), *layer._state]}
    variables = variables_of(loss)
    strays = [x for x in variables if x.trainable and x not in owned and not isinstance(x, Total)]
    gradients = backpropagate(loss, ops.ones_like(loss), strays) if strays else []
    if names := [x.name or x for x, g in zip(strays, gradients, strict=True) if g is not None]:
        raise ValueError(
            f'the loss depends on {names}, which are trainable but not weights of "{model.name}", '
            "so they would never be trained. Make their layer a part of the model or an attribute "
            "of it, not of a Lambda's closure or of a loss. To keep them fixed, set their "
            "`trainable` to False."
        )


def _check_not_copied(idle: list[Variable]) -> None:
    """Refuse weights that get no gradient because the model's code reads only their arrays."""
    if idle:
        raise ValueError(
            f"numpy() made constants of {[x.name or x for x in idle]}, so they would never train. "
            "Use the weights themselves or, to keep them fixed, set their `trainable` to False."
        )
