"""Turns what a step returns into the figures that `fit` and `evaluate` report."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pynet import metrics, ops
from pynet.graph.values import is_deferred, value_after_step
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Deferred, Tensor
from pynet.ir.tracing import Trace
from pynet.layers.base import Layer
from pynet.training.objective import track

Means = dict[str, metrics.Mean]
"""By its name in the logs, the running mean of each plain value that a model's steps return."""


def flattened(returned: Any, method: str) -> Iterator[tuple[str, Any]]:
    """Yield the entries of a step's dict, and of the dicts in it."""
    if not isinstance(returned, Mapping | None):
        raise TypeError(f'{method} must return a dict, such as {{"loss": loss}}, not {returned!r}')
    for name, value in (returned or {}).items():
        yield from flattened(value, method) if isinstance(value, Mapping) else [(name, value)]


def source_of(name: str, value: Any, batch: Tensor, means: Means) -> metrics.Metric | Tensor:
    """Within a trace, return the metric that will hold a log's figure, or a formula of metrics."""
    if isinstance(value, Tensor) and isinstance(value.op, Deferred):
        value = value.op.source
    if isinstance(value, metrics.Metric) or is_deferred(value):
        return value  # type: ignore[no-any-return]
    if value is None or isinstance(value, str):
        raise TypeError(f"the step's log {name!r} must be a tensor or a number, not {value!r}")
    mean = means.setdefault(name, metrics.Mean(name=name))
    track(mean, ops.mean(ops.cast(as_tensor(value), "float64")), batch, None)
    return mean


def reader_of(source: metrics.Metric | Tensor) -> Callable[[], Any]:
    """Return what gives a log's present figure, as Python numbers."""
    if isinstance(source, metrics.Metric):
        return source.value
    return functools.partial(_figure, source)


def _figure(formula: Tensor) -> Any:
    return value_after_step(formula).tolist()


def gradient_norms(model: Layer, trace: Trace) -> dict[str, Tensor]:
    """Return the norm of all the gradients that optimizers were given for each layer's weights."""
    gradients: dict[Tensor, list[Tensor]] = {}
    for _, pairs in trace.descents:
        for gradient, weight in pairs:
            gradients.setdefault(weight, []).append(gradient)
    norms: dict[str, Tensor] = {}
    for layer in model.walk():
        if own := [g for weight in layer._own_weights() for g in gradients.get(weight, ())]:
            name = f"{layer.name}_gradient_norm"
            name = f"{name}_{len(norms)}" if name in norms else name
            # In float32 the squares would overflow or vanish, which is when the norm matters.
            norms[name] = ops.sqrt(sum(ops.sum(ops.square(g.astype("float64"))) for g in own))
    return norms
