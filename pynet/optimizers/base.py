"""The base class of optimizers, and the state that one keeps for a model."""

from __future__ import annotations

import copy
import functools
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np

from pynet import config, ops
from pynet._tracebacks import hides_frames, users_line
from pynet._typing import Array, Nested, TensorLike
from pynet.graph import Tensor, Updates, Variable
from pynet.graph.autodiff import backpropagate, check_differentiable
from pynet.graph.cache import TraceCache
from pynet.graph.jit import run_traced
from pynet.ir import dtypes, tracing
from pynet.ir.calls import updates_behind
from pynet.ir.leaves import as_tensor, assign_all, variables_of
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import in_order, scoped
from pynet.optimizers.schedules import LearningRateSchedule

AVERAGE, ACCUMULATED = "ema_average", "accumulated_gradient"
"""The slots that any optimizer may have beside those of its `update`."""


class State:
    """What an optimizer remembers. Each compiled model has its own."""

    def __init__(self, rate: float) -> None:
        self.iterations = Variable(0, "int64", name="iterations")
        """The number of steps, including those that only accumulate gradients."""
        self.rate = Variable(rate, "float64", trainable=False, name="learning_rate")
        self.slots: dict[tuple[Variable, str], Variable] = {}
        self.shared: set[str] = set()
        """The names of the slots on which Hogwild's workers may race."""


def _optional(name: str, value: float | None) -> float | None:
    return None if value is None else config.check_range(name, value, 0)


def _period(name: str, steps: int | None, least: int) -> int | None:
    return config.check_count(name, steps, least) if steps else None


def _takes_no_arguments(rate: Any) -> bool:
    return callable(rate) and not inspect.signature(rate).parameters


class Optimizer(config.Configurable):
    """Turns gradients into updates. Subclass it and define `update`.

    `learning_rate` (or `lr`) is a number, a schedule or a function of no arguments, and `decay`
    divides it by `1 + decay * step`. `weight_decay` shrinks weights by that times the rate in each
    step. Gradients can be clipped: by each one's norm, by their joint norm, or element by element.

    With `gradient_accumulation_steps`, it updates once in that many steps, along the mean gradient.
    With `use_ema`, it keeps a moving average of each weight, which replaces the weight after every
    `ema_overwrite_frequency` updates and at the end of `fit`.
    """

    _argument_aliases: ClassVar[tuple[str, ...]] = ("lr",)
    _not_settings = frozenset({"learning_rate", "lr", "step"})
    _caches: ClassVar[tuple[str, ...]] = ("step",)
    _unsupported: ClassVar[Mapping[str, Any]] = {"loss_scale_factor": None}

    _follows_a_function = False
    step: Tensor
    """Within `update`: the number of this update, from 1, in the weight's type."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        *,
        gradient_accumulation_steps: int | None = None,
        decay: float = 0.0,
        name: str | None = None,
        lr: Any = None,
        **unsupported: Any,
    ) -> None:
        self._refuse(unsupported)
        self.weight_decay = _optional("weight_decay", weight_decay)
        self.clipnorm = _optional("clipnorm", clipnorm)
        self.clipvalue = _optional("clipvalue", clipvalue)
        self.global_clipnorm = _optional("global_clipnorm", global_clipnorm)
        if [clipnorm, clipvalue, global_clipnorm].count(None) < 2:
            raise ValueError(
                "gradients can be clipped in one way only, but got "
                f"{clipnorm=}, {clipvalue=} and {global_clipnorm=}"
            )
        self.use_ema = bool(use_ema)
        self.ema_momentum = (
            config.check_range("ema_momentum", ema_momentum, 0, 1) if use_ema else ema_momentum
        )
        self.ema_overwrite_frequency = _period(
            "ema_overwrite_frequency", ema_overwrite_frequency, 1
        )
        self.gradient_accumulation_steps = _period(
            "gradient_accumulation_steps", gradient_accumulation_steps, 2
        )
        self.decay = config.check_range("decay", decay, 0)
        self.name = name or type(self).__name__.lower()
        self._state = State(0.0)
        self._rate: Any = 0.0
        self._undecayed: tuple[set[Variable], tuple[str, ...]] = set(), ()
        self._traces = TraceCache()
        self._owner_state: State | None = None
        self.learning_rate = learning_rate if lr is None else lr

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        """Return the next value of the weight and of each of its slots."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update(weight, gradient, rate)"
        )

    def slot(
        self,
        weight: Variable,
        name: str,
        initial: float | Array = 0.0,
        shape: Sequence[int] | None = None,
        shared: bool = False,
    ) -> Variable:
        """Return the variable kept for a weight under this name, by default of its shape.

        Each Hogwild worker has a copy of its own, unless it is `shared`, as a plain sum can be.
        """
        slots = self._state.slots
        if shared:
            self._state.shared.add(name)
        if (weight, name) not in slots:
            sizes = weight.array.shape if shape is None else shape
            value = np.broadcast_to(np.array(initial, weight.dtype), sizes)
            slots[weight, name] = Variable(value, trainable=False, name=f"{weight.name}/{name}")
        return slots[weight, name]

    # The rate and the state.

    @property
    def learning_rate(self) -> Any:
        """A variable, or a schedule's current value. Setting a number compiles nothing."""
        if not callable(self._rate):
            return self._state.rate
        return np.float64(self._current_rate().numpy())

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if isinstance(rate, Tensor) and tracing.current() and not callable(self._rate):
            self._state.rate.assign(rate)
            return
        config.check_kind("learning_rate", rate, LearningRateSchedule)
        if callable(rate) or callable(self._rate):
            self._changed()
        if not callable(rate):
            rate = config.check_range("learning_rate", rate, 0)
            self._state.rate.assign(rate)
        self._rate, self._follows_a_function = rate, _takes_no_arguments(rate)

    lr = learning_rate

    def _current_rate(self) -> Tensor:
        """Return the rate as a tensor. A function's Python number is copied into the state."""
        if self._follows_a_function:
            return as_tensor(tracing.call_again(self._ask_for_rate))
        rate = self._rate
        return as_tensor(
            tracing.call(rate, self._state.iterations) if callable(rate) else self._state.rate
        )

    def _ask_for_rate(self) -> Tensor:
        if isinstance(rate := self._rate(), Tensor):
            return rate
        if trace := tracing.current():
            trace.copied.add(self._state.rate)  # so that a compiled function asks each time too
        with tracing.Untraced():
            self._state.rate.assign(config.check_range("learning_rate", rate, 0))
        return self._state.rate

    def adjust_learning_rate(self, rate: float) -> None:
        """Change the rate for the current model only, as a callback should."""
        if callable(self._rate):
            raise TypeError("cannot set the learning rate of an optimizer that follows a schedule")
        self._state.rate.assign(config.check_range("learning_rate", rate, 0))

    @property
    def iterations(self) -> Tensor:
        """The number of updates made so far. It is a variable, unless gradients accumulate."""
        steps, period = self._state.iterations, self.gradient_accumulation_steps
        return steps // period if period else steps

    @property
    def variables(self) -> list[Variable]:
        """The number of steps, the rate, and then the slots."""
        return [self._state.iterations, self._state.rate, *self._state.slots.values()]

    def claim(self) -> State:
        """Return the state for a newly compiled model: a fresh one, if another has this one."""
        if self._owner_state is not None:
            self._state = State(0.0 if callable(self._rate) else self._rate)
        self._owner_state = self._state
        return self._state

    def with_state(self, state: State) -> Self:
        """Return this optimizer or, if it has moved on to another model, a copy with the state."""
        if state is self._state:
            return self
        other = copy.copy(self)
        other._state = other._owner_state = state
        other._revision = self._revision
        return other

    def _setting(self, name: str) -> Any:
        if name == "learning_rate":
            return self._rate if callable(self._rate) else float(self._state.rate)
        return getattr(self, name)

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these weights, and those whose names match a pattern, from weight decay."""
        patterns = tuple(re.compile(name).pattern for name in var_names or ())
        self._undecayed = set(var_list or ()), patterns
        self._changed()

    @hides_frames
    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """With `use_ema`, overwrite these weights with their averages, as `fit` does at its end."""
        if self.use_ema and self._state.iterations.array.item():
            slots = self._state.slots
            assign_all({x: slots[x, AVERAGE] for x in var_list if (x, AVERAGE) in slots})

    # Building updates.

    @hides_frames
    def minimize(self, loss: Tensor, variables: Sequence[Variable] | None = None) -> Updates:
        """Return the updates of one step down a scalar loss, for `graph.function`.

        By default they change every trainable variable that the loss has a gradient for. Those of
        the layers behind the loss, such as running averages, come with them.
        """
        if variables is None:
            variables = [x for x in variables_of(loss) if x.trainable]
        check_differentiable("minimize", [loss, *variables])
        if any(size != 1 for size in loss.shape):
            raise ValueError(f"minimize: the loss must be a scalar, but has shape {loss.shape}")
        pairs = with_gradients(backpropagate(loss, ops.ones_like(loss), variables), variables)
        return updates_behind(in_order([loss])) | self.updates(pairs)

    @hides_frames
    def updates(self, gradients_and_weights: Iterable[tuple[Tensor, Variable]]) -> Updates:
        """Return the updates of one step along these gradients."""
        pairs = list(gradients_and_weights)
        steps, made = self._state.iterations, self.iterations
        gradients, count = [gradient for gradient, _ in pairs], made + 1
        result: Updates = {steps: steps + 1}
        is_due = None
        if period := self.gradient_accumulation_steps:
            is_due = ops.equal(result[steps] % period, 0)
            for index, (gradient, weight) in enumerate(pairs):
                earlier = self.slot(weight, ACCUMULATED)
                total = earlier + gradient
                result[earlier] = earlier.checked_update(ops.where(is_due, 0, total))
                gradients[index] = total / period
        gradients = self._clip(gradients)
        rate = self._current_rate()
        if self.decay:
            rate = rate / (1 + self.decay * steps)
        typed = functools.cache(lambda dtype: (ops.cast(count, dtype), ops.cast(rate, dtype)))
        for gradient, (_, weight) in zip(gradients, pairs, strict=True):
            step, own_rate = typed(weight.dtype)
            changes = dict(tracing.call(self._update_at, step, weight, gradient, own_rate))
            if weight not in changes:
                raise ValueError(f"{type(self).__name__}.update must return a value for the weight")
            if self._decays(weight):
                changes[weight] -= weight * (own_rate * self.weight_decay)
            if is_due is not None:
                changes = {
                    x: ops.where(is_due, x.checked_update(value), x) for x, value in changes.items()
                }
            if self.use_ema:
                changes |= self._averaged(weight, changes[weight], made)
            if weight.constraint is not None:
                changes[weight] = tracing.call(weight.constraint, changes[weight])
            result.update((x, x.checked_update(value)) for x, value in changes.items())
        return result

    def _averaged(self, weight: Variable, value: Tensor, made: Tensor) -> Updates:
        """Return the next average of a weight and the weight, which it may overwrite."""
        # A weight that thaws late starts from its own value. A race only drops a term of the mean.
        average = self.slot(weight, AVERAGE, weight.array, shared=True)
        blend = average + (1 - self.ema_momentum) * (value - average)
        new_average = ops.where(made > 0, blend, value)
        if period := self.ema_overwrite_frequency:
            value = ops.where(ops.equal((made + 1) % period, 0), new_average, value)
        return {average: new_average, weight: value}

    def _update_at(self, step: Tensor, weight: Variable, gradient: Tensor, rate: Tensor) -> Any:
        self.step = step
        return tracing.call(self.update, weight, gradient, rate)

    def _decays(self, weight: Variable) -> bool:
        weights, patterns = self._undecayed
        spared = weight in weights or any(re.search(pattern, weight.name) for pattern in patterns)
        return bool(self.weight_decay) and not spared

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        if self.clipvalue:
            return [ops.clip(g, -self.clipvalue, self.clipvalue) for g in gradients]
        limit = self.clipnorm or self.global_clipnorm
        if not limit or not gradients:
            return gradients
        # In float32 the squares overflow long before the gradients, which is when clipping matters.
        squares = [ops.sum(ops.square(ops.cast(g, "float64"))) for g in gradients]
        if self.global_clipnorm:
            squares = [sum(squares[1:], squares[0])] * len(squares)
        factors = [limit / ops.maximum(ops.sqrt(square), limit) for square in squares]
        return [g * ops.cast(factor, g.dtype) for g, factor in zip(gradients, factors, strict=True)]

    def build(self, variables: Iterable[Variable]) -> None:
        """Make the slots of these weights now, which their first update would otherwise do."""
        with tracing.Untraced(), tracing.Trace():
            self.updates([(x, x) for x in variables])

    @hides_frames
    def apply(self, grads: Iterable[TensorLike], trainable_variables: Iterable[Variable]) -> None:
        """Make one update of the weights along their gradients. A gradient of None is skipped."""
        gradients, weights = list(grads), list(trainable_variables)
        if len(gradients) != len(weights):
            raise ValueError(
                f"apply: there are {len(gradients)} gradients for {len(weights)} weights"
            )
        self.apply_gradients(zip(gradients, weights, strict=True))

    @hides_frames
    def apply_gradients(self, grads_and_vars: Iterable[tuple[TensorLike, Variable]]) -> None:
        """Do as `apply` does, for pairs of a gradient and its weight."""
        pairs = [pair for pair in grads_and_vars if pair[0] is not None]
        if not pairs:
            raise ValueError(f"there is no gradient for any weight in {users_line()}")
        gradients, weights = zip(*pairs, strict=True)
        if tracing.current() is not None:
            return tracing.effect(Optimizer._descend, self, gradients, weights)

        def build(trace: tracing.Trace, inputs: list[Tensor]) -> tuple[Nested, Updates]:
            self._descend(inputs, weights)
            return (), trace.updates

        if not all(isinstance(x, Variable) for x in weights):
            _check_pairs(gradients, weights)
        types = iter([x.dtype for x in weights])
        key = id(self), id(self._state), *map(id, weights)
        run_traced(self._traces, key, build, gradients, lambda x: (x.shape, next(types)))
        return None

    def _descend(self, gradients: Sequence[TensorLike], weights: Sequence[Variable]) -> None:
        """Within a trace, make one update along these gradients."""
        _check_pairs(gradients, weights)
        trace = cast(tracing.Trace, tracing.current())
        trace.depend_on([self, *weights])
        with scoped(("(optimizer)", "update")):
            pairs = [
                (as_tensor(g).astype(x.dtype), x) for g, x in zip(gradients, weights, strict=True)
            ]
            trace.descents.append((self, pairs))
            trace.updates.update(self.updates(pairs))


def _check_pairs(gradients: Sequence[TensorLike], weights: Sequence[Any]) -> None:
    for gradient, weight in zip(gradients, weights, strict=True):
        if not isinstance(weight, Variable) or weight.dtype not in dtypes.FLOATS:
            raise TypeError(f"apply: each gradient needs a variable of floats, not {weight!r}")
        if merge_shapes(np.shape(gradient), weight.shape) is None:
            raise ValueError(
                f"apply: a gradient of shape {np.shape(gradient)} cannot update {weight!r}"
            )
    if len(set(weights)) < len(weights):
        raise ValueError("apply: a weight is listed twice. Add up its gradients, or list it once.")


def with_gradients(
    gradients: Sequence[Tensor | None], weights: Sequence[Variable]
) -> list[tuple[Tensor, Variable]]:
    """Return the weights that have a gradient, each after it. Raise if none has."""
    pairs = [(g, x) for g, x in zip(gradients, weights, strict=True) if g is not None]
    if weights and not pairs:
        raise ValueError("the loss has no gradient for any trainable weight")
    return pairs
