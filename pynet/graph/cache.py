"""Keeps what was traced for as long as tracing again would give the same."""

from __future__ import annotations

import operator
import pickle
import random
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from pynet import _garbage
from pynet._recent import Recent
from pynet.compiler import Computation
from pynet.ir import dtypes, tracing
from pynet.ir.tracing import Replay, Trace, UserCall
from pynet.ops import window

_LEAST_KEYS = 6
_MOST_VARIANTS = 4
_MOST_REPEATS = 100
_SETTINGS = operator.attrgetter("_revision", "_trainable")


class HasComputation(Protocol):
    """What a trace leads to."""

    @property
    def computation(self) -> Computation:
        """Its graph."""


_Value = TypeVar("_Value", bound=HasComputation)


class Traced(Generic[_Value]):
    """The result of one trace, and all that it depends on."""

    def __init__(self, make: Callable[[Trace], _Value]) -> None:
        self._revision, elsewhere = tracing.revision, tracing.changes_elsewhere()
        with Trace() as trace:
            self.value = make(trace)
        self._user_calls, self._dependencies = trace.user_calls, list(trace.dependencies.values())
        self._copied, self._settings = trace.copied, self._present_settings()
        if tracing.changes_elsewhere() != elsewhere:  # the trace may have read older ones
            self._settings = []

    def _present_settings(self) -> list[Any]:
        return [dtypes.floatx, window.image_data_format, *map(_SETTINGS, self._dependencies)]

    def is_current(self) -> bool:
        """Say whether tracing would give the same now. This runs any code of the user's again."""
        if self._user_calls:
            replay = Replay()
            if replay.first_difference(self._user_calls) or not replay.copied <= self._copied:
                return False
        if self._revision != (revision := tracing.revision):
            if self._present_settings() != self._settings:
                return False
            self._revision = revision
        return True

    def stop_replaying(self) -> None:
        """Take users' code to do the same from now on, unless it has read a variable's value."""
        if not self._copied:
            self._user_calls = []

    def difference(self) -> UserCall | None:
        """Return a call into users' code that does something else when it is repeated at once."""
        for _ in range(_MOST_REPEATS if self._user_calls else 0):
            before = _global_generators()
            if (call := Replay().first_difference(self._user_calls)) is not None:
                return call
            # A draw may only decide an `if`, and often in the same way: go on while any is made.
            if _global_generators() == before:
                break
        return None


def _global_generators() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002


def _trace_repeatably(make: Callable[[Trace], _Value]) -> Traced[_Value]:
    """Trace, and refuse code that gives another graph each time, since one would serve an epoch."""
    traced = Traced(make)
    if (call := traced.difference()) is None:
        return traced
    # The code may have built something, or use objects that a replay cannot compare. Graphs can be.
    for _ in range(_MOST_REPEATS):
        before, again = _global_generators(), Traced(make)
        if not again.value.computation.computes_as(traced.value.computation):
            raise TypeError(
                f"{_describe(call)} computes something else each time, but its code does not run "
                "for each batch. Draw noise with pynet.random, not with np.random or random, and "
                "keep a count or a flag in a weight with trainable=False. Make layers and fixed "
                "random numbers in __init__ or build."
            )
        if again.difference() is None or _global_generators() == before:
            break
    return again


def _describe(call: UserCall) -> str:
    name, part = call.scope
    if part == "update":
        return "the optimizer or a constraint"
    return f'layer "{name}"' if name and name[0] != "(" else "a loss, a metric or a step"


def _bytes_of(variants: list[Traced[Any]]) -> int:
    return sum(traced.value.computation.bytes for traced in variants)


class TraceCache:
    """Traces by a key, such as the shapes of the inputs. Threads may share it; a copy is empty."""

    def __init__(self) -> None:
        # A few for each key, since a GAN's turns go back and forth between two settings.
        self._variants: Recent[list[Traced[Any]]] = Recent(_LEAST_KEYS, _bytes_of)
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return TraceCache, ()

    def find(self, key: Hashable) -> Traced[Any] | None:
        """Return a trace for the key that still holds, if there is one."""
        for traced in self._variants.get(key, ()):
            if traced.is_current():
                return traced
        return None

    def trace(self, key: Hashable, make: Callable[[Trace], _Value]) -> Traced[_Value]:
        """Run `make` in a new trace, and keep the result."""
        with self._lock, _garbage.paused():
            traced, earlier = _trace_repeatably(make), self._variants.get(key, [])
            if earlier:
                traced.value.computation.take_programs_of(earlier[0].value.computation)
            self._variants.keep(key, [traced, *earlier[: _MOST_VARIANTS - 1]])
            return traced

    def get(self, key: Hashable, make: Callable[[Trace], _Value]) -> Traced[_Value]:
        """Return a trace of `make`, without running it if one still holds."""
        return self.find(key) or self.trace(key, make)
