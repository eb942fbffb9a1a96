"""The base class of losses, and what the built-in ones share."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np

from pynet import config, ops
from pynet._tracebacks import hides_frames
from pynet._typing import Shape, TensorLike
from pynet.graph.jit import run_on_arrays
from pynet.graph.values import settled
from pynet.ir import dtypes, recording, tracing
from pynet.ir.dispatch import eager
from pynet.ir.dtypes import feedable
from pynet.ir.leaves import as_tensor, is_symbolic, placeholder
from pynet.ir.rewriting import substitute
from pynet.ir.tensor import Tensor
from pynet.losses.labels import check_targets, without_weightless
from pynet.losses.masking import probe_of, tolerating_any_label
from pynet.losses.meaning import Comparison, Meaning, meaning_of
from pynet.losses.targets import Targets, align, call_aligned, check_rows_stay_apart
from pynet.ops.masks import mask_of, spread, takes_padding_for_data
from pynet.random import SeedGenerator

__all__ = ["Loss"]

EPSILON = 1e-7
_F = TypeVar("_F", bound=Callable[..., Any])
MEAN = "sum_over_batch_size"
_REDUCTIONS = MEAN, "mean", "sum", "mean_with_sample_weight", "none", None


def check_float(dtype: Any) -> str | None:
    """Return the name of a float type, or None for None."""
    if dtype is None:
        return None
    return str(config.check_choice("dtype", dtypes.standardize(dtype), *dtypes.FLOATS))


def as_floats(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Return both as tensors of the predictions' float type."""
    predictions = as_tensor(y_pred)
    holds_ids = predictions.dtype in ("int32", "uint32")  # which float32 would round
    dtype = "float64" if holds_ids else dtypes.float_for(predictions.dtype)
    return ops.cast(as_tensor(y_true), dtype), ops.cast(predictions, dtype)


def check_arrays(
    y_true: TensorLike, y_pred: TensorLike, meaning: Meaning, weights: TensorLike = None
) -> None:
    """Check labels that are at hand as an array. Those of `fit` are checked before it starts."""
    if meaning.kinds and not is_symbolic([y_true, weights]):
        given = None if weights is None else feedable(weights)
        classes = (
            (y_pred.shape if isinstance(y_pred, np.ndarray) else ops.shape(y_pred)) or (None,)
        )[-1]
        known = None if isinstance(classes, Tensor) else classes
        check_targets(feedable(y_true), meaning.kinds, known, meaning, given)


def compares(
    kind: Targets, takes_scores: bool = False, is_bounded: bool = False
) -> Callable[[_F], _F]:
    """Declare a function of (y_true, y_pred). It accepts arrays, and gets aligned floats."""

    def decorate(function: _F) -> _F:
        setting_names = list(inspect.signature(function).parameters)[2:]

        def meaning(*args: Any, **kwargs: Any) -> Meaning:
            given = dict(zip(setting_names, args, strict=False)) | kwargs
            scores = (
                given.get("from_logits", takes_scores) or not 0 < given.get("threshold", 0.5) < 1
            )
            axis, ignored = given.get("axis", -1), given.get("ignore_class")
            return Meaning(kind, scores, axis, ignored=ignored, is_bounded=is_bounded)

        def check(y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> None:
            check_arrays(y_true, y_pred, meaning(*args, **kwargs))

        @eager(2, keras=None, check=check)
        @functools.wraps(function)
        def wrapper(y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
            check(y_true, y_pred, *args, **kwargs)
            true, predicted = align(*as_floats(y_true, y_pred), kind)
            result = function(true, predicted, *args, **kwargs)
            if (trace := tracing.current()) is not None:
                noted = Comparison(meaning(*args, **kwargs), true, predicted, result)
                trace.comparisons.append(noted)
            return result

        vars(wrapper).update(meaning=meaning, setting_names=setting_names)
        return cast(_F, wrapper)

    return decorate


def declared_meaning(function: Callable[..., Any], **settings: Any) -> Meaning:
    """Return what a built-in loss or function means with these further arguments."""
    if isinstance(function, Loss):
        return function.meaning
    describe = getattr(function, "meaning", None) if config.is_built_in(function) else None
    return describe(**settings) if describe else Meaning()


def per_sample(
    function: Callable[..., Any], y_true: TensorLike, y_pred: TensorLike, kind: Targets
) -> Tensor:
    """Return the result of any function of (y_true, y_pred), as a tensor."""
    true, predicted = as_floats(y_true, y_pred)
    if kind is not Targets.UNKNOWN:
        return as_tensor(function(true, predicted))

    def checked(true: Tensor, predicted: Tensor) -> Tensor:
        result = function(true, predicted)
        if type(result) in (int, float) and result == 0:  # a stand-in for no loss
            return as_tensor(ops.zeros(ops.shape(predicted)[:1], predicted.dtype))
        if not isinstance(result, Tensor):
            raise TypeError(f"a loss or metric must return a result of pynet.ops, not {result!r}")
        check_rows_stay_apart(result, true, predicted)
        return result

    return call_aligned(checked, true, predicted)


def fit_weights(sample_weight: TensorLike, values: Tensor) -> Tensor:
    """Return weights in a shape that meets the values row by row."""
    weights = ops.cast(as_tensor(sample_weight), dtypes.float_for(values.dtype))
    given = weights.shape
    if weights.ndim == values.ndim + 1 and given[-1] == 1:
        weights = weights[..., 0]
    pairs = zip(weights.shape, values.shape, strict=False)
    if weights.ndim > values.ndim or any(a not in (1, None, b) and b is not None for a, b in pairs):
        raise ValueError(
            f"sample weights of shape {given} cannot be applied to values of shape {values.shape}. "
            "A loss must return one value for each sample, not their mean."
        )
    return ops.expand_dims(weights, range(weights.ndim, values.ndim)) if weights.shape else weights


def check_steps_stay_apart(name: str, values: Tensor, y_true: Tensor, y_pred: Tensor) -> None:
    """Raise if a loss or metric has merged masked steps, and made no test for padding itself."""
    ends = dict.fromkeys([y_true, y_pred], ())
    if mask_of(y_pred) is not None and takes_padding_for_data([values], ends) is not None:
        raise ValueError(
            f'"{name}" combines the steps of masked predictions, so it would count the padding. '
            "Return a value for each step, or weight the steps by `y_pred._keras_mask`."
        )


def weights_with_mask(sample_weight: TensorLike, mask: Tensor | None) -> Any:
    """Return weights that are zero for the padding."""
    if mask is None:
        return sample_weight
    kept = ops.cast(mask, "float32")
    if sample_weight is None:
        return kept
    weights = as_tensor(sample_weight)
    return spread(weights, kept) * spread(kept, weights)


class Verdict(NamedTuple):
    """What a loss makes of a batch."""

    values: Tensor
    """The loss of each sample, before any weight."""
    total: Tensor
    meaning: Meaning
    share: Tensor | None = None
    """If `total` leaves out a class or padding, the values for each row that it is the mean of."""


class Loss(config.Configurable):
    """A measure of error. Subclass it and define `call(y_true, y_pred)`, a value for each sample.

    By default the values are weighted, summed and divided by their number. That happens in `dtype`,
    or else in the type of the predictions.
    """

    def __init__(
        self, name: str | None = None, reduction: str | None = MEAN, dtype: Any = None
    ) -> None:
        self.name = name or config.snake_case(type(self).__name__)
        self.reduction = config.check_choice("reduction", reduction, *_REDUCTIONS)
        self.dtype = check_float(dtype)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Return the loss of each sample."""
        raise NotImplementedError(f"{type(self).__name__} must define call(y_true, y_pred)")

    @property
    def meaning(self) -> Meaning:
        """What the loss declares of its targets and predictions. A user's own declares nothing."""
        return Meaning()

    def meaning_for(self, target_shape: Shape, y_pred: Tensor) -> Meaning:
        """Return the meaning that `_with_meaning` would give, where there is no step to tell it."""
        dtype = dtypes.float_for(y_pred.dtype)
        arguments = placeholder(target_shape, dtype), placeholder(y_pred.shape, dtype)
        if self.meaning.targets is Targets.UNKNOWN:
            with (
                tracing.Trace(generator=SeedGenerator(0)),
                contextlib.suppress(ValueError, TypeError, IndexError),  # the step will report it
            ):
                return self._with_meaning(*arguments)[1]
        return self.meaning

    def _with_meaning(self, y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Meaning]:
        """Return `values`, and what the loss declares or else the built-in loss that it calls."""
        comparisons = trace.comparisons if (trace := tracing.current()) else []
        start, values = len(comparisons), self.values(y_true, y_pred)
        if (declared := self.meaning).targets is not Targets.UNKNOWN:
            return values, declared
        probe = probe_of(self.values, y_true.shape, y_pred.shape, dtypes.float_for(y_pred.dtype))
        return values, meaning_of(values, y_true, y_pred, comparisons[start:], probe)

    def _judge(self, y_true: Tensor, y_pred: Tensor, sample_weight: TensorLike) -> Verdict:
        """Return the loss of a batch, without its void targets and its padding."""
        weights, mask = None if sample_weight is None else as_tensor(sample_weight), mask_of(y_pred)
        if self.meaning.targets is not Targets.UNKNOWN:
            if mask is not None and mask.ndim == y_pred.ndim == y_true.ndim > 1:
                y_true, y_pred = y_true[..., None], y_pred[..., None]  # each step is a sample
            valid = without_weightless(y_true, weights, self.meaning)
            values, meaning = self._with_meaning(valid, y_pred)
        else:
            values, meaning = self._with_meaning(y_true, y_pred)
            check_steps_stay_apart(self.name, values, y_true, y_pred)
            if meaning.masks and meaning.targets is Targets.CLASS_NUMBERS:
                values = tolerating_any_label(values, y_true, y_pred)
            elif (
                not meaning.masks
                and (valid := without_weightless(y_true, weights, meaning)) is not y_true
            ):
                (values,) = substitute([values], {y_true: valid, y_pred: y_pred})
        # A user's loss that has merged the steps has dealt with the padding itself.
        counted = spread(mask, values) if mask is not None and mask.ndim <= values.ndim else None
        if meaning.ignored is not None and not meaning.may_mask and values.ndim == y_pred.ndim - 1:
            is_labelled = align(y_true, y_pred, meaning.targets)[0] != meaning.ignored
            counted = is_labelled if counted is None else counted & is_labelled
        if counted is None:
            return Verdict(values, self.reduce(values, weights), meaning)
        kept = ops.broadcast_to(ops.cast(counted, values.dtype), ops.shape(values))
        total = self.reduce(values, kept if weights is None else kept * fit_weights(weights, kept))
        if self.reduction not in (MEAN, "mean"):
            return Verdict(values, total, meaning)
        share = ops.sum(kept) / (ops.shape(kept) or (1,))[0]
        return Verdict(values, ops.divide_no_nan(total, ops.mean(kept)), meaning, share)

    def values(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        """Return `call` of the two, as a float tensor."""
        values = per_sample(
            functools.partial(tracing.call, self.call), y_true, y_pred, self.meaning.targets
        )
        return ops.cast(values, self.dtype or dtypes.float_for(values.dtype))

    def reduce(self, values: Tensor, sample_weight: TensorLike = None) -> Tensor:
        """Weight the values, and apply the reduction."""
        weights = None if sample_weight is None else fit_weights(sample_weight, values)
        weighted = values if weights is None else values * weights
        if self.reduction in ("none", None):
            return weighted
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            total_weight = ops.sum(ops.broadcast_to(abs(weights), ops.shape(values)))
            return ops.divide_no_nan(ops.sum(weighted), total_weight)
        return ops.sum(weighted) if self.reduction == "sum" else ops.mean(weighted)

    @hides_frames
    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> Any:
        """Return the reduced loss: a tensor for tensors, an array for arrays."""
        if recording.current():
            y_true, y_pred, sample_weight = settled((y_true, y_pred, sample_weight))
        check_arrays(y_true, y_pred, self.meaning, sample_weight)
        if is_symbolic([y_true, y_pred, sample_weight]):
            return self._reduced(y_true, y_pred, sample_weight)
        with tracing.Untraced():
            is_pure = isinstance(self, BuiltInLoss) and self._is_built_in
            batch = y_true, y_pred, sample_weight
            return run_on_arrays(self, Loss._reduced, *batch, is_rebuilt=is_pure)

    def _reduced(self, y_true: TensorLike, y_pred: TensorLike, weights: TensorLike) -> Tensor:
        return self._judge(*as_floats(y_true, y_pred), weights).total


class FunctionLoss(Loss):
    """A function of (y_true, y_pred) as a Loss."""

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, reduction: str | None = MEAN
    ) -> None:
        super().__init__(name or getattr(fn, "__name__", "loss"), reduction)
        self.fn = fn

    @property
    def meaning(self) -> Meaning:
        return declared_meaning(self.fn)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return tracing.call(self.fn, y_true, y_pred)


class BuiltInLoss(Loss):
    """The class for a built-in function, whose further arguments are its attributes."""

    _function: ClassVar[Any]

    def __init_subclass__(cls, function: Any = None) -> None:
        super().__init_subclass__()
        if function is not None:
            cls._function = function

    def __init__(
        self, reduction: str | None = MEAN, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name or type(self)._function.__name__, reduction, dtype)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self)._function.setting_names}

    @property
    def meaning(self) -> Meaning:
        if type(self).call is not BuiltInLoss.call:
            return Meaning()
        return declared_meaning(type(self)._function, **self._settings())

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return type(self)._function(y_true, y_pred, **self._settings())
