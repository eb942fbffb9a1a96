"""The base class of losses, and what the built-in ones share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

from pynet import config, ops
from pynet._revisions import revisions_within
from pynet._typing import Shape, TensorLike, override
from pynet.compiler.executable import feedable
from pynet.graph import dtypes
from pynet.graph.eager import eager
from pynet.graph.leaves import as_tensor, is_symbolic
from pynet.graph.tensor import Tensor
from pynet.losses.meaning import Meaning, discover, note_comparison
from pynet.losses.targets import Targets, align, call_aligned, check_labels, check_rows_stay_apart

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


def check_arrays(y_true: TensorLike, y_pred: TensorLike, kind: Targets) -> None:
    """Check labels that are at hand as an array. Those of `fit` are checked before it starts."""
    if not is_symbolic([y_true]):
        check_labels(feedable(y_true), kind, (ops.shape(y_pred) or (None,))[-1])


def compares(kind: Targets, takes_scores: bool = False) -> Callable[[_F], _F]:
    """Declare a function of (y_true, y_pred). It accepts arrays, and gets aligned floats."""

    def decorate(function: _F) -> _F:
        setting_names = list(inspect.signature(function).parameters)[2:]

        def meaning(
            from_logits: bool = takes_scores, axis: int = -1, threshold: float = 0.5, **_: Any
        ) -> Meaning:
            return Meaning(kind, from_logits or not 0 < threshold < 1, axis)

        @eager(2)
        def aligned(y_true: Any, y_pred: Any, args: Any, names: Any, values: Any) -> Any:
            true, predicted = align(*as_floats(y_true, y_pred), kind)
            settings = dict(zip(names, values, strict=True))
            result = function(true, predicted, *args, **settings)
            settings |= zip(setting_names, args, strict=False)
            note_comparison(meaning(**settings), true, predicted, result)
            return result

        @functools.wraps(function)
        def wrapper(y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
            check_arrays(y_true, y_pred, kind)
            return aligned(y_true, y_pred, args, tuple(kwargs), tuple(kwargs.values()))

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
        """Return what the loss declares, or else what the built-in loss that it calls does."""
        declared = self.meaning
        if declared.targets is not Targets.UNKNOWN:
            return declared
        return discover(self.values, target_shape, y_pred)

    def values(self, y_true: TensorLike, y_pred: TensorLike) -> Tensor:
        """Return `call` of the two, as a float tensor."""
        values = per_sample(self.call, y_true, y_pred, self.meaning.targets)
        return ops.cast(values, self.dtype or dtypes.float_for(values.dtype))

    def reduce(self, values: Tensor, sample_weight: TensorLike = None) -> Tensor:
        """Weight the values, and apply the reduction."""
        weights = None if sample_weight is None else fit_weights(sample_weight, values)
        weighted = values if weights is None else values * weights
        if self.reduction in ("none", None):
            return weighted
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            total_weight = ops.sum(ops.broadcast_to(weights, ops.shape(values)))
            return ops.divide_no_nan(ops.sum(weighted), total_weight)
        return ops.sum(weighted) if self.reduction == "sum" else ops.mean(weighted)

    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> Any:
        """Return the reduced loss: a tensor for tensors, an array for arrays."""
        check_arrays(y_true, y_pred, self.meaning.targets)
        return _reduced(y_true, y_pred, sample_weight, self, revisions_within(self))


@eager(3)
def _reduced(y_true: Any, y_pred: Any, sample_weight: Any, loss: Loss, revisions: Any) -> Tensor:
    """The revisions are an argument so that a loss whose settings changed is compiled again."""
    return loss.reduce(loss.values(y_true, y_pred), sample_weight)


class FunctionLoss(Loss):
    """A function of (y_true, y_pred) as a Loss."""

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, reduction: str | None = MEAN
    ) -> None:
        super().__init__(name or getattr(fn, "__name__", "loss"), reduction)
        self.fn = fn

    @property
    @override
    def meaning(self) -> Meaning:
        return declared_meaning(self.fn)

    @override
    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.fn(y_true, y_pred)


class BuiltInLoss(Loss):
    """The class for a built-in function, whose further arguments are its attributes."""

    _function: ClassVar[Any]

    def __init__(
        self, reduction: str | None = MEAN, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(name or type(self)._function.__name__, reduction, dtype)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self)._function.setting_names}

    @property
    @override
    def meaning(self) -> Meaning:
        if type(self).call is not BuiltInLoss.call:
            return Meaning()
        return declared_meaning(type(self)._function, **self._settings())

    @override
    def call(self, y_true: Any, y_pred: Any) -> Any:
        return type(self)._function(y_true, y_pred, **self._settings())
