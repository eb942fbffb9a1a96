"""A model's default steps and their parts. Like users' own, they are code on tensors."""

import inspect
from collections.abc import Callable
from typing import Any, cast

from pynet import _tree, ops
from pynet._typing import Nested
from pynet.compiled import Compiled
from pynet.data.ports import Ports
from pynet.data.streams import unpack_x_y_sample_weight
from pynet.graph.autodiff import backpropagate
from pynet.ir import tracing
from pynet.ir.leaves import Total, as_tensor, variables_of
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import Trace, call_method
from pynet.optimizers.base import with_gradients

Logs = dict[str, Any]


def run(part: Callable[..., Any], model: Any, *args: Any) -> Any:
    """Call one of these functions: as part of the current trace, or else compiled, on arrays."""
    if tracing.current() is not None:
        return tracing.effect(part, model, *args)
    parts = model._compiled().parts_on_arrays
    if part not in parts:
        parts[part] = Compiled(part, replays=True)
        parts[part].generator = model._tracer.generator
    return parts[part](model, *args)


def train_step(model: Any, data: Nested) -> Logs:
    """See `Model.train_step`."""
    loss, logs = _judge(model, data, training=True)
    tracing.effect(_descend, model, loss)
    return logs


def test_step(model: Any, data: Nested) -> Logs:
    """See `Model.test_step`."""
    return _judge(model, data, training=False)[1]


def _judge(model: Any, data: Nested, training: bool) -> tuple[Tensor, Logs]:
    x, y, sample_weight = unpack_x_y_sample_weight(data)
    y_pred = model(x, training=training)
    mode = {"training": training} if _takes_training(model.compute_loss) else {}
    loss = call_method(
        model, "compute_loss", x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, **mode
    )
    if not isinstance(loss, Tensor):
        raise TypeError(f"compute_loss must return a result of pynet.ops, not {loss!r}")
    loss = ops.mean(loss) if loss.shape else loss
    tracing.effect(_track, model, loss, _tree.flatten(x)[0])
    return loss, call_method(model, "compute_metrics", x, y, y_pred, sample_weight=sample_weight)


def _takes_training(method: Callable[..., Any]) -> bool:
    return "training" in inspect.signature(method).parameters


def _track(model: Any, loss: Tensor, batch: Tensor) -> None:
    model._compiled().objective.track_total(loss, batch)


def _descend(model: Any, loss: Tensor) -> None:
    weights, trace = model.trainable_weights, cast(Trace, tracing.current())
    trace.depend_on(model._parts())
    pairs = with_gradients(backpropagate(loss, ops.ones_like(loss), weights), weights)
    _check_owned(loss, model, [layer for judged in trace.notes for layer in judged.layers])
    model.optimizer._descend([g for g, _ in pairs], [x for _, x in pairs])


def compute_loss(
    model: Any, y: Nested, y_pred: Nested, weights: Nested, added: list[Any]
) -> Tensor:
    """See `Model.compute_loss`. The `added` terms are the model's `losses`."""
    terms = tracing.effect(_compiled_losses, model, y, y_pred, weights) + added
    if not terms:
        raise ValueError("the model has no loss: pass one to compile, or call add_loss in a layer")
    return sum(terms[1:], terms[0])


def tracked_loss(
    model: Any, y: Nested, y_pred: Nested, weights: Nested, added: list[Any]
) -> Tensor:
    """See `Model.compiled_loss`."""
    loss = compute_loss(model, y, y_pred, weights, added)
    tracing.effect(_track, model, loss, _tree.flatten(y_pred)[0])
    return loss


def _compiled_losses(model: Any, y: Nested, y_pred: Nested, weights: Nested) -> list[Tensor]:
    objective = model._compiled().objective
    if y_pred is None and not objective.needs_targets:
        return []
    terms: list[Tensor] = objective.compute_loss(_outputs(model, y_pred), y, weights)
    return terms


def update_metrics(model: Any, y: Nested, y_pred: Nested, weights: Nested) -> None:
    """Add a batch to the metrics that `compile` was given."""
    tracing.effect(_update_metrics, model, y, y_pred, weights)


def _update_metrics(model: Any, y: Nested, y_pred: Nested, weights: Nested) -> None:
    if (objective := model._compiled().objective).needs_targets:
        objective.update_metrics(_outputs(model, y_pred), y, weights)


def _outputs(model: Any, y_pred: Nested) -> Ports:
    cast(Trace, tracing.current()).depend_on([model])
    return Ports(_tree.map_leaves(as_tensor, y_pred), "output", model._tracer.output_names)


def results(model: Any) -> Logs:
    """See `Model.get_metrics_result`."""
    return {name: metric.result() for name, metric in model.named_metrics.items()}


class CompiledMetrics:
    """The metrics that `compile` was given, as the one entry that a step sees in `metrics`."""

    name = "compile_metrics"

    def __init__(self, model: Any) -> None:
        self._model = model

    def update_state(self, y_true: Nested, y_pred: Nested, sample_weight: Nested = None) -> None:
        """Add a batch to each."""
        run(update_metrics, self._model, y_true, y_pred, sample_weight)

    def result(self) -> Logs:
        """Return their results by name, with the loss of each output if there are several."""
        named = self._model._compiled().objective.named_metrics()
        return {name: metric.result() for name, metric in named.items() if name != "loss"}


def _check_owned(loss: Tensor, model: Any, judges: list[Any]) -> None:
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
