"""The base class of metrics, and running means."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from pynet import _tree, config, initializers, ops
from pynet._tracebacks import hides_frames, users_line
from pynet._typing import Array, Shape, TensorLike
from pynet.graph.jit import run_on_arrays
from pynet.ir import recording, tracing
from pynet.ir.dtypes import feedable
from pynet.ir.leaves import Total, Variable, as_tensor, assign_all, is_symbolic
from pynet.ir.tensor import Deferred, Tensor
from pynet.losses.base import (
    FunctionLoss,
    Loss,
    as_floats,
    check_arrays,
    check_float,
    check_steps_stay_apart,
    declared_meaning,
    fit_weights,
    per_sample,
    weights_with_mask,
)
from pynet.losses.labels import without_weightless
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets, align, check_rows_stay_apart
from pynet.ops.masks import mask_of

__all__ = ["Mean", "MeanMetricWrapper", "Metric", "Sum"]

_F = TypeVar("_F", bound=Callable[..., None])


def _keeps_rows_apart(update_state: Callable[..., None]) -> Callable[..., None]:
    """Check what a user's `update_state` adds to its totals, as a user's loss is checked."""

    @hides_frames
    @functools.wraps(update_state)
    def checked(self: Metric, *args: Any, **kwargs: Any) -> None:
        update_state(self, *args, **kwargs)
        trace, pair = tracing.current(), [x for x in args[:2] if isinstance(x, Tensor)]
        if trace is not None and len(pair) == 2:
            changes = trace.updates | trace.increments
            for total in changes.keys() & self.variables:
                check_rows_stay_apart(changes[total], *pair)

    return checked


def _deferred_in_a_trace(result: Callable[..., Any]) -> Callable[..., Any]:
    """Let a step return a metric's result, which Python computes from the totals after it."""

    @functools.wraps(result)
    def wrapper(self: Metric) -> Any:
        return result(self) if tracing.current() is None else tracing.effect(deferred_result, self)

    return wrapper


def deferred_result(metric: Metric) -> Tensor:
    """Return a tensor that stands for a metric's result after the step."""
    with tracing.Untraced():
        shape = np.shape(metric.result()) if metric._is_built_in else ()
    return Tensor(Deferred(metric), (), shape, "float64", users_line())


class Metric(config.Configurable):
    """A figure that is gathered over batches.

    To write your own, create totals with `add_variable`, `assign_add` to them with `pynet.ops` in
    `update_state(y_true, y_pred, sample_weight=None)`, and combine them in `result`.
    The built-in totals are float64 whatever the `dtype`, so that they lose no batch to rounding.
    """

    targets = Targets.UNKNOWN

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "update_state" in vars(cls) and not config.is_built_in(cls):
            cls.update_state = _keeps_rows_apart(cls.update_state)  # type: ignore[method-assign]
        if "result" in vars(cls):
            cls.result = _deferred_in_a_trace(cls.result)  # type: ignore[method-assign]

    def __init__(self, dtype: Any = None, name: str | None = None, **unsupported: Any) -> None:
        self._refuse(unsupported)
        if not isinstance(name, str | None):
            raise TypeError(f"a metric's name must be a string, not {name!r}")
        self.name = name or config.snake_case(type(self).__name__)
        self.dtype = check_float(dtype)
        self._totals: list[tuple[Total, Any]] = []

    @property
    def meaning(self) -> Meaning:
        """What the metric takes its arguments to be. `fit` converts the predictions to suit it."""
        return Meaning(self.targets, takes_scores=True)

    def _targets_for(self, y_true: Shape, y_pred: Shape, axis: int = -1) -> Targets:
        """Return what it takes targets of that shape to be, with the classes along `axis`."""
        return self.targets

    def _check_arrays(self, y_true: Array, y_pred: TensorLike, weights: TensorLike) -> None:
        _check_weights(self, weights)
        kind = self._targets_for(y_true.shape, np.shape(y_pred))
        check_arrays(y_true, y_pred, self.meaning._replace(targets=kind), weights)

    def add_variable(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "zeros",
        dtype: Any = None,
        name: str = "",
    ) -> Total:
        """Create and return a running total."""
        dtype = dtype or "float64"
        with tracing.Untraced():
            total = Total(initializers.get(initializer)(shape, dtype=dtype), dtype, False, name)
        self._totals.append((total, total.numpy()))
        return total

    add_weight = add_variable

    @property
    def variables(self) -> list[Total]:
        """The running totals, with those of any metrics inside this one."""
        own = [total for total, _ in self._totals]
        return own + [total for metric in self._inner() for total in metric.variables]

    def _inner(self) -> list[Metric]:
        return [] if self._is_built_in else self._members(Metric)

    def _sized_total(self, name: str, shape: Sequence[Any]) -> Total:
        """Return a total whose shape only the first batch tells."""
        total = self._find_total(name)
        return self.add_variable(shape, name=name) if total is None else total

    def _find_total(self, name: str) -> Total | None:
        return next((total for total, _ in self._totals if total.name == name), None)

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Take a batch into account."""
        raise NotImplementedError(f"{type(self).__name__} must define update_state")

    def result(self) -> Any:
        """Return the figure for the batches so far."""
        raise NotImplementedError(f"{type(self).__name__} must define result")

    def reset_state(self) -> None:
        """Forget all batches."""
        if tracing.current() is not None:
            raise RuntimeError(
                f"{self.name}.reset_state() cannot be part of a step. A model's metrics are reset "
                "for each epoch; reset any other in a callback, or between calls."
            )
        for total, initial in self._totals:
            total.array[...] = initial
            total.storage.touch()
        for metric in self._inner():
            metric.reset_state()

    def value(self) -> Any:
        """Return `result()` as Python numbers."""
        if (trace := tracing.current()) is not None:
            return self._value_so_far(trace)
        if type(result := self.result()) is float:
            return result
        return _tree.map_leaves(lambda leaf: np.asarray(leaf).tolist(), result)

    def _value_so_far(self, trace: tracing.Trace) -> Any:
        """In an eager trace, return the value with the updates that the step has yet to make."""
        changes = trace.changes()
        then: dict[Variable, Array] = {
            x: changes[x].numpy() for x in self.variables if x in changes
        }
        with tracing.Untraced():
            now = {x: x.numpy() for x in then}
            try:
                assign_all(then)
                return self.value()
            finally:
                assign_all(now)

    @hides_frames
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Take a batch into account, and return the result so far."""
        self.update_state(*args, **kwargs)
        return self.result()


def ratio(numerator: Any, denominator: Any) -> Any:
    """Divide totals, giving zero where there is nothing to divide by. Scalars come as floats."""
    if np.ndim(denominator) == 0 and np.ndim(numerator) == 0:
        return float(numerator) / float(denominator) if denominator else 0.0
    zeros = np.zeros(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)))
    return np.divide(numerator, denominator, out=zeros, where=denominator != 0)


def _check_weights(metric: Metric, weights: TensorLike) -> None:
    if weights is not None and not is_symbolic([weights]) and feedable(weights).min(initial=0) < 0:
        raise ValueError(f"{metric.name}: a metric's weights cannot be negative")


def compares_batches(update_state: _F) -> _F:
    """Declare an update from targets and predictions. For arrays it is compiled only once."""

    def traced(metric: Metric, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        if trace := tracing.current():
            trace.depend_on([metric])
        if metric.targets is not Targets.UNKNOWN:
            sample_weight = weights_with_mask(sample_weight, mask_of(y_pred))
        if sample_weight is not None and metric.targets is not Targets.UNKNOWN:
            y_true = without_weightless(as_tensor(y_true), as_tensor(sample_weight), metric.meaning)
        update_state(metric, y_true, y_pred, sample_weight)

    @hides_frames
    @functools.wraps(update_state)
    def wrapper(self: Metric, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        batch = y_true, y_pred, sample_weight
        if not is_symbolic([y_true]):
            self._check_arrays(feedable(y_true), y_pred, sample_weight)
        if tracing.current() is not None or is_symbolic(batch):
            tracing.effect(traced, self, *batch)
        else:
            run_on_arrays(self, traced, *batch)

    return cast(_F, wrapper)


def _takes_values(update: _F) -> _F:
    """Declare an update from values. For arrays it is compiled only once."""

    @functools.wraps(update)
    def wrapper(self: Metric, values: TensorLike, sample_weight: TensorLike = None) -> None:
        if isinstance(self, Mean):
            _check_weights(self, sample_weight)
        if tracing.current() is not None or is_symbolic([values, sample_weight]):
            with recording.Paused():
                tracing.effect(update, self, values, sample_weight)
        else:
            run_on_arrays(self, update, values, sample_weight)

    return cast(_F, wrapper)


class Sum(Metric):
    """The weighted sum of the values given to `update_state`."""

    def __init__(self, name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(dtype, name, **kwargs)
        self.total = self.add_variable(name="total")

    @_takes_values
    def update_state(self, values: TensorLike, sample_weight: TensorLike = None) -> None:
        x = as_tensor(values)
        weighted = x if sample_weight is None else x * fit_weights(sample_weight, x)
        self.total.assign_add(ops.sum(weighted))

    def result(self) -> Any:
        return float(self.total.array)


class Mean(Metric):
    """The weighted mean of the values given to `update_state`."""

    def __init__(self, name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(dtype, name, **kwargs)
        self.total = self.add_variable(name="total")
        self.count = self.add_variable(name="count")

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Take `(values, sample_weight=None)` into account."""
        self._add(*args, **kwargs)

    @_takes_values
    def _add(self, values: TensorLike, sample_weight: TensorLike = None) -> None:
        x = as_tensor(values)
        x = ops.cast(x, "float32") if x.dtype == "bool" else x
        if sample_weight is None:
            self.total.assign_add(ops.sum(x))
            self.count.assign_add(ops.size(x))
        else:
            weights = fit_weights(sample_weight, x)
            self.total.assign_add(ops.sum(x * weights))
            self.count.assign_add(ops.sum(ops.broadcast_to(weights, ops.shape(x))))

    def result(self) -> Any:
        count = self.count.array.item()
        return self.total.array.item() / count if count else 0.0


class MeanOfSamples(Mean):
    """The mean of a figure that `_measure` gives for each sample."""

    def _measure(self, y_true: Tensor, y_pred: Tensor) -> Any:
        raise NotImplementedError

    @compares_batches
    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        whole = Targets.UNKNOWN, Targets.VECTORS, Targets.CLASS_NUMBERS, Targets.DISTRIBUTIONS
        if self.targets not in whole and 1 < np.ndim(sample_weight) == np.ndim(y_pred):
            # Each element has a weight of its own, and so is a sample.
            pair = align(*as_floats(y_true, y_pred), self.targets)
            y_true, y_pred = (y[..., None] for y in pair)
            sample_weight = ops.broadcast_to(sample_weight, ops.shape(pair[0]))
        if (ignored := self.meaning.ignored) is not None:
            labels = align(*as_floats(y_true, y_pred), self.targets)[0]
            kept = ops.cast(labels != ignored, labels.dtype)
            sample_weight = (
                kept if sample_weight is None else kept * fit_weights(sample_weight, kept)
            )
        values = per_sample(
            functools.partial(tracing.call, self._measure), y_true, y_pred, self.targets
        )
        mask = mask_of(y_pred) if self.targets is Targets.UNKNOWN else None
        if mask is not None:
            check_steps_stay_apart(self.name, values, as_tensor(y_true), as_tensor(y_pred))
        if mask is not None and mask.ndim <= values.ndim:
            sample_weight = weights_with_mask(sample_weight, mask)
        if not values.shape and sample_weight is None and ops.ndim(y_pred):
            sample_weight = ops.shape(y_pred)[0]  # a mean over the batch counts for all its rows
        self._add(values, sample_weight)


class MeanMetricWrapper(MeanOfSamples):
    """The mean of a loss, or of the value for each sample of `fn(y_true, y_pred, **kwargs)`."""

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        loss = fn if isinstance(fn, Loss) else FunctionLoss(fn)
        super().__init__(name or loss.name, dtype)
        self.fn, self._kwargs = fn, kwargs
        self.targets = self.meaning.targets

    @property
    def meaning(self) -> Meaning:
        return declared_meaning(self.fn, **self._kwargs)

    def _measure(self, y_true: Tensor, y_pred: Tensor) -> Any:
        function = self.fn.call if isinstance(self.fn, Loss) else self.fn
        if not self._kwargs:
            return tracing.call(function, y_true, y_pred)
        return tracing.call_again(functools.partial(function, **self._kwargs), y_true, y_pred)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._kwargs
