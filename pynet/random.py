"""Random tensors, drawn afresh in every step.

Each number is a function of a seed, the step and its position, so it doesn't depend on the number
of threads or on where a run was interrupted.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from pynet import _restoring, _tree, ops
from pynet._numbers import takes_numbers
from pynet._typing import TensorLike
from pynet.ir import dtypes, tracing
from pynet.ir.dispatch import Operation, recorded, run
from pynet.ir.leaves import Variable, as_tensor, constant, is_symbolic
from pynet.ir.shapes import broadcast_shapes
from pynet.ir.tensor import Tensor
from pynet.ops.sampling import draw
from pynet.ops.shaping import Sizes, as_axis
from pynet.ops.sorting import sort_by

__all__ = [
    "SeedGenerator", "bernoulli", "categorical", "dropout", "normal", "randint", "shuffle",
    "truncated_normal", "uniform",
]  # fmt: skip

# √2 erfinv(v) / v as a polynomial in -log(1 - v²), fitted to within 2e-7 for |v| ≤ erf(√2).
_QUANTILE_SERIES = (
    1.25331412, 0.328117791, 0.0163258279, -3.2801456e-3, -2.12762971e-4, 8.95179633e-5,
    -6.1839914e-6,
)  # fmt: skip

_seeds: list[Any] = []  # the generator of seeds, once set_random_seed has made one
_local_seeds: ContextVar[np.random.Generator | None] = ContextVar("seeds", default=None)


def reseed(seed: int) -> None:
    """Make `new_seed` follow from `seed`. Users call `utils.set_random_seed`."""
    _seeds[:] = [np.random.default_rng(seed)]


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Within this `with` block, this thread's seeds follow from `seed` and use up no others."""
    token = _local_seeds.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _local_seeds.reset(token)


def new_seed() -> int:
    """Return the next seed for an initializer or a generator."""
    source = _local_seeds.get() or (_seeds[0] if _seeds else None)
    if source is None or _restoring.current() is not None:
        return int.from_bytes(os.urandom(8)) >> 1
    return int(source.integers(1 << 63))


class SeedGenerator:
    """A stream of random numbers that moves on with each step that draws from it."""

    _revision = 0  # like a layer, it counts by its identity in a trace

    @takes_numbers
    def __init__(self, seed: int | None = None, name: str = "seed_generator") -> None:
        start = new_seed() if seed is None else operator.index(seed) % (1 << 63)
        self.state = Variable([start, 0], "int64", trainable=False, name=name)
        self._draws = 0

    def next_stream(self) -> int:
        """Return a number that sets a draw apart from the others of the same step."""
        trace = tracing.current()
        if trace is None:
            self._draws -= 1
            return self._draws
        trace.draws += 1
        return trace.draws


Seed = int | SeedGenerator | None
_F = TypeVar("_F", bound=Callable[..., Any])
_PLAIN = int | float | str | type | np.number | np.dtype | None


class _Fed(NamedTuple):
    """A seed and a step that a program takes as an argument."""

    state: Tensor


def _fixed_state(seed: int) -> list[int]:
    return [operator.index(seed) % (1 << 63), 0]


@recorded(0)
def _draw(shape: int | Sizes, normal: bool, dtype: Any, seed: Seed | _Fed, nth: int = 0) -> Tensor:
    """Return standard numbers. `nth` sets apart several draws from one fixed seed."""
    if dtypes.standardize(dtype) not in dtypes.FLOATS:
        raise TypeError(f"random: dtype must be a float type, not {dtype}; see randint")
    if seed is None:
        trace = tracing.current()
        seed = trace.generator if trace is not None and trace.generator else SeedGenerator()
    if isinstance(seed, SeedGenerator):
        return ops.cast(draw(seed.state, shape, normal, seed.next_stream()), dtype)
    state = seed.state if isinstance(seed, _Fed) else constant(_fixed_state(seed), "int64")
    return ops.cast(draw(state, shape, normal, nth), dtype)


def _fine_uniform(shape: int | Sizes, dtype: str, seed: Seed) -> Tensor:
    """Return numbers in [0, 1) in 2⁴⁸ steps, as far as the type holds them."""
    return _draw(shape, False, dtype, seed) + _draw(shape, False, dtype, seed, nth=1) * 2.0**-24


def _result(tensor: Tensor, *arguments: Any) -> Tensor:
    """Stay symbolic within a model or among tensors; otherwise return the numbers."""
    is_traced = tracing.current() is not None or is_symbolic(arguments)
    return tensor if is_traced or not isinstance(tensor, Tensor) else cast(Tensor, tensor.numpy())


def _compiled_once(distribution: _F) -> _F:
    """Let calls with the same plain numbers share one program, whatever their seeds.

    An array as the first argument, unless that is the shape, is fed to the program too.
    """
    names = distribution.__code__.co_varnames[: distribution.__code__.co_argcount]

    def from_state(state: Any, data: Any, args: Any, settings: Any) -> Any:
        with tracing.Trace():
            given = args if data is None else (data, *args)
            return distribution(*given, **settings, seed=_Fed(state))

    operation = Operation(distribution.__name__, from_state, operands=2)

    @functools.wraps(distribution)
    def wrapper(*args: Any, seed: Seed = None, **kwargs: Any) -> Any:
        if len(args) == len(names) and seed is None:
            args, seed = args[:-1], args[-1]
        has_data = names[0] != "shape" and bool(args) and isinstance(args[0], np.ndarray)
        data, others = (args[0], args[1:]) if has_data else (None, args)
        leaves = _tree.flatten([others, kwargs])
        if tracing.current() is not None or not all(isinstance(x, _PLAIN) for x in leaves):
            return distribution(*args, seed=seed, **kwargs)
        if not isinstance(seed, SeedGenerator):
            state = np.array(_fixed_state(new_seed() if seed is None else seed))
            return run(operation, (state, data, others, kwargs), {})
        numbers = run(operation, (seed.state.numpy(), data, others, kwargs), {})
        seed.state.assign_add([0, 1])
        return numbers

    return cast(_F, recorded(is_composite=True)(wrapper))


@_compiled_once
def normal(
    shape: int | Sizes,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> Tensor:
    """Return normally distributed numbers.

    With an integer seed they are the same in every step; with None or a SeedGenerator they are new.
    """
    return _result(_draw(shape, True, dtype, seed) * stddev + mean, shape, mean, stddev)


@_compiled_once
def truncated_normal(
    shape: int | Sizes,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> Tensor:
    """Return normally distributed numbers that lie within two `stddev` of the mean."""
    level = (2 * _draw(shape, False, dtype, seed) - 1) * math.erf(math.sqrt(2))
    depth = -ops.log(1 - level * level)
    series: TensorLike = _QUANTILE_SERIES[-1]
    for coefficient in _QUANTILE_SERIES[-2::-1]:
        series = series * depth + coefficient
    return _result(ops.clip(level * series, -2, 2) * stddev + mean, shape, mean, stddev)


@_compiled_once
def uniform(
    shape: int | Sizes,
    minval: TensorLike = 0.0,
    maxval: TensorLike = 1.0,
    dtype: Any = None,
    seed: Seed = None,
) -> Tensor:
    """Return numbers spread evenly over [minval, maxval), in 2²⁴ steps."""
    values = _draw(shape, False, dtype, seed) * _width(minval, maxval) + minval
    values = ops.where(values == maxval, minval, values)  # rounding can reach the open end
    return _result(values, shape, minval, maxval)


def _width(low: TensorLike, high: TensorLike) -> TensorLike:
    """Return high - low. Arrays meet in float64, since NumPy would wrap narrow integers."""
    if is_symbolic([low, high]):
        return high - low
    low, high = (dtypes.converted(dtypes.as_array(x), "float64", "uniform") for x in (low, high))
    broadcast_shapes("uniform", low.shape, high.shape)
    return high - low


@_compiled_once
def randint(
    shape: int | Sizes, minval: int, maxval: int, dtype: Any = "int32", seed: Seed = None
) -> Tensor:
    """Return integers spread evenly over [minval, maxval)."""
    if not minval < maxval:
        raise ValueError(f"randint: minval must be below maxval, but got {minval} and {maxval}")
    values = ops.floor(_fine_uniform(shape, "float64", seed) * (maxval - minval)) + minval
    return _result(ops.cast(values, dtype), shape)


@_compiled_once
def bernoulli(
    shape: int | Sizes, p: TensorLike = 0.5, dtype: Any = None, seed: Seed = None
) -> Tensor:
    """Return ones with probability p, and zeros otherwise."""
    return _result(ops.cast(_draw(shape, False, "float32", seed) < p, dtype), shape, p)


@_compiled_once
def categorical(
    logits: TensorLike, num_samples: int | Tensor, dtype: Any = "int32", seed: Seed = None
) -> Tensor:
    """Return `num_samples` classes for each row of logits, drawn by the row's softmax.

    A class whose logit is -inf is never drawn, unless all are.
    """
    scores = as_tensor(logits)
    if scores.ndim != 2 or scores.shape[1] == 0:
        raise ValueError(f"categorical: logits must have shape (rows, classes), not {scores.shape}")
    scores = ops.cast(scores, dtypes.float_for(scores.dtype))
    rows, classes = ops.shape(scores)
    peak = ops.max(scores, 1, keepdims=True)  # large logits would swallow the noise
    scores = ops.cast(ops.where(scores == peak, 0, scores - peak), "float32")
    # Each class waits an exponential time at its own rate, and the first to arrive is drawn.
    levels = _fine_uniform((rows, num_samples, classes), "float32", seed)
    waits = -ops.log1p(-ops.clip(levels, 2.0**-49, 1 - 2.0**-24))
    drawn = ops.argmax(ops.exp(scores)[:, None] / waits, 2)
    return _result(ops.cast(drawn, dtype), logits, num_samples)


@_compiled_once
def shuffle(x: TensorLike, axis: int = 0, seed: Seed = None) -> Tensor:
    """Put an axis in random order.

    The axes after it move as a whole, and each position on those before it gets its own order.
    """
    tensor = as_tensor(x)
    sizes = ops.shape(tensor)[: as_axis("shuffle", axis, tensor.ndim) + 1]
    return _result(sort_by(tensor, _fine_uniform(sizes, "float64", seed)), x)


@recorded(is_composite=True)
def dropout(
    inputs: TensorLike,
    rate: float,
    noise_shape: Sequence[int | Tensor | None] | None = None,
    seed: Seed = None,
) -> Tensor:
    """Zero each element with probability `rate`, and scale the others to keep the mean.

    Along an axis where `noise_shape` has 1, elements share their fate. None is the full size.
    """
    if not 0 <= rate < 1:
        raise ValueError(f"dropout: rate must be in [0, 1), not {rate}")
    x = as_tensor(inputs)
    sizes = ops.shape(x)
    if noise_shape is not None:
        if len(noise_shape) > x.ndim:
            raise ValueError(f"dropout: noise_shape {noise_shape} has more axes than {x.shape}")
        pairs = zip(noise_shape, sizes[x.ndim - len(noise_shape) :], strict=True)
        sizes = tuple(full if size is None else size for size, full in pairs)
    kept = _draw(sizes, False, "float32", seed) >= rate
    return _result(ops.where(kept, x * (1 / (1 - rate)), 0), inputs)
