"""Runs code on symbolic tensors, and records enough to tell later whether it would do the same.

pynet's own code depends only on settings, which announce their changes. Users' code may read
anything, so a trace keeps each call into it, with a transcript of the operations that it applied. A
`Replay` runs that code again and checks it against the transcript, without building a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from pynet import _tree
from pynet._typing import Array
from pynet.ir import recording
from pynet.ir.tensor import Alias, Constant, Scope, Stored, Tensor, current_scope

_Result = TypeVar("_Result")

_active: ContextVar[Trace | None] = ContextVar("trace", default=None)
current = _active.get
"""Returns the trace that is being recorded in this thread, or None."""

_CONTAINERS = list, tuple, dict
_PLAIN = frozenset({type(None), bool, int, str, range, type(...)})

revision = 0
"""Moves with each change of a setting. While it stands, there has been none."""
_own_changes = ContextVar("own_changes", default=0)


def note_change() -> int:
    """Move `revision` on, and return it."""
    global revision
    revision += 1
    _own_changes.set(_own_changes.get() + 1)
    return revision


def changes_elsewhere() -> int:
    """Return the number of changes that other threads have made."""
    return revision - _own_changes.get()


def is_built_in(thing: Any) -> bool:
    """Say whether a function, a class or an object's class is one of pynet's."""
    # A function's `__module__` may have been copied from one that it wraps.
    is_function = type(thing) is FunctionType
    module = thing.__globals__.get("__name__") if is_function else getattr(thing, "__module__", "")
    return str(module).partition(".")[0] == "pynet"


def fingerprint(value: Any) -> Any:
    """Return what is equal for arguments that mean the same. It holds ids, so keep them alive."""
    kind = type(value)
    if isinstance(value, Tensor):
        op = value.op
        return (op.weak, fingerprint(op.value), op.origin) if type(op) is Constant else id(value)
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        return repr(value)  # unlike ==, this tells 0.0 from -0.0, and NaN equals itself
    if isinstance(value, _CONTAINERS):
        return kind, *map(fingerprint, value.items() if isinstance(value, dict) else value)
    if kind is slice:
        return kind, fingerprint((value.start, value.stop, value.step))
    if _is_referred_to(value):
        return id(value)
    array = np.asarray(value)
    if not array.dtype.hasobject:
        return array.dtype, array.shape, array.tobytes()
    return fingerprint(array.tolist()) if array.shape else object()


def _is_referred_to(value: Any) -> bool:
    """Say whether an argument counts by its identity, since its changes announce themselves."""
    return callable(value) or isinstance(value, np.dtype) or hasattr(value, "_revision")


class _Event(NamedTuple):
    """One of pynet's functions as users' code applied it, and the users' code that it led to."""

    function: Callable[..., Any]
    ids: tuple[int, ...] | None
    fingerprint: Hashable
    user_calls: Sequence[UserCall]
    result: Any
    arguments: Any


class UserCall(NamedTuple):
    """One call into users' code. A method is looked up anew each time."""

    owner: Any
    method: str | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_containers: bool
    training: Any
    scope: Scope
    transcript: list[_Event]
    result: Any
    fingerprint: Hashable


class AddedLoss(NamedTuple):
    """A term that a layer has added to the loss, and that layer with those that were calling it."""

    value: Any
    layers: frozenset[Any]


class Trace:
    """Within `with Trace(...)`, assignments and extra losses are recorded, not carried out."""

    transcript: Any = None
    """The events of the users' code that is running, or None while pynet's own is."""
    values: dict[Tensor, Array] | None = None
    """In an eager trace, those of the inputs. Any other is computed from them when asked for."""
    data: Mapping[Tensor, Array] = {}
    """The arrays that a step's feeds will be read from, where these are at hand."""

    def __init__(self, training: Any = False, generator: Any = None) -> None:
        self.training = training
        self.generator = generator
        """The source of the random numbers that name no seed."""
        self.draws = 0
        self.updates: dict[Any, Tensor] = {}
        self.increments: dict[Any, Tensor] = {}
        """What is added to each running total."""
        self.copied: set[Any] = set()
        """The variables whose values the code took as arrays."""
        self.seen: dict[Tensor, Array] = {}
        """The values that an eager trace has been asked for."""
        self.losses: list[Tensor] = []
        """All that `add_loss` was given."""
        self.latest_losses: list[AddedLoss] = []
        """Those of each layer's latest call, with the penalties on its activity."""
        self.callers: list[Any] = []
        """The layers whose calls are under way."""
        self.derivatives: list[Any] = []
        """What gradient tapes have computed."""
        self.descents: list[tuple[Any, list[tuple[Tensor, Any]]]] = []
        """Each optimizer that has made an update, with its gradients and weights."""
        self.gradient_of: dict[Tensor, Tensor] = {}
        """For each term of a gradient, the node whose rule made it."""
        self.comparisons: list[Any] = []
        """What the built-in losses have noted of their arguments."""
        self.notes: list[Any] = []
        """What a model's `compute_loss` has found out about each output."""
        self.layer_calls: list[tuple[Any, Any, Any]] = []
        """Each layer that was called, with its first argument and its outputs."""
        self.user_calls: list[UserCall] = []
        self.dependencies: dict[int, Any] = {}
        """By id, the objects whose settings pynet's own code has read."""

    def depend_on(self, things: Iterable[Any]) -> None:
        """Note that a change to a setting of these objects could change the graph."""
        self.dependencies.update((id(x), x) for x in things if hasattr(x, "_revision"))

    def changes(self) -> dict[Any, Tensor]:
        """Return the new value of each variable, running totals included."""
        sums = {x: x.checked_update(x + more) for x, more in self.increments.items()}
        return self.updates | sums

    def apply(
        self, function: Callable[..., _Result], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> _Result:
        """Return the result of one of pynet's functions for users' code, and transcribe it."""
        given = (*args, *kwargs.values(), *kwargs, len(args)) if kwargs else args
        is_fixed = all(type(x) in _PLAIN or type(x) is float or _is_fixed(x) for x in given)
        ids, described = tuple(map(id, given)) if is_fixed else None, fingerprint(given)
        transcript, outer_calls, inner_calls = self.transcript, self.user_calls, []  # type: ignore[var-annotated]
        self.transcript, self.user_calls = None, inner_calls
        try:
            result = _tree.map_leaves(_as_it_is_now, function(*args, **kwargs))
        finally:
            self.transcript, self.user_calls = transcript, outer_calls
        transcript.append(
            _Event(function, ids, described, inner_calls, result, _tree.flatten(given))
        )
        return cast(_Result, _tree.copy(result))

    def call_users(
        self, function: Callable[..., _Result], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Result:
        """Return the result of users' code, and keep the call."""
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        is_method = type(function) is MethodType and getattr(owner, name, None) == function
        nests = any(isinstance(x, _CONTAINERS) for x in (*args, *kwargs.values()))
        given, training = (_tree.copy(args), _tree.copy(kwargs)), self.training
        transcript = self.transcript = []
        try:
            result = function(*args, **kwargs)
        finally:
            self.transcript = None
        target = (owner, name) if is_method else (function, None)
        kept = *given, nests, training, current_scope(), transcript, _tree.copy(result)
        self.user_calls.append(UserCall._make((*target, *kept, fingerprint(result))))
        return result

    def __enter__(self) -> Self:
        self._tokens = _active.set(self), recording.histories.set(())
        return self

    def __exit__(self, *error: object) -> None:
        _active.reset(self._tokens[0])
        recording.histories.reset(self._tokens[1])


def _as_it_is_now(result: Any) -> Any:
    """Keep a variable that an operation has passed through from following later assignments."""
    return Alias()(result) if isinstance(result, Tensor) and type(result.op) is Stored else result


def _is_fixed(value: Any) -> bool:
    return isinstance(value, Tensor) or _is_referred_to(value)


class _Divergence(BaseException):
    """Users' code has left its transcript. Their `except Exception` must not catch this."""

    def __init__(self, replay: Replay) -> None:
        replay.has_diverged = True  # in case a bare `except:` does


class Replay(Trace):
    """Runs users' code again, and hands it the results that its operations had before."""

    has_diverged = False

    def first_difference(self, calls: Sequence[UserCall]) -> UserCall | None:
        """Return the innermost call that does something else than it did, if there is one."""
        token = _active.set(self)
        try:
            for call in calls:
                self._repeat(call)
        except (_Divergence, Exception):  # a real trace will raise the error where it belongs
            return self._running
        finally:
            _active.reset(token)
        return None

    def _repeat(self, call: UserCall) -> None:
        (
            owner,
            method,
            args,
            kwargs,
            has_containers,
            self.training,
            _,
            transcript,
            result,
            described,
        ) = call
        self._running, self.transcript = call, iter(transcript)
        if has_containers:
            args, kwargs = _tree.copy((args, kwargs))
        found = (owner if method is None else getattr(owner, method))(*args, **kwargs)
        differs = next(self.transcript, None) or (
            found is not result and fingerprint(found) != described
        )
        if differs or self.has_diverged:
            raise _Divergence(self)

    def apply(
        self, function: Callable[..., _Result], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> _Result:
        given = (*args, *kwargs.values(), *kwargs, len(args)) if kwargs else args
        if (event := next(self.transcript, None)) is None:
            raise _Divergence(self)
        recorded, ids, described, user_calls, result, _ = event
        if recorded is not function or (
            tuple(map(id, given)) != ids and fingerprint(given) != described
        ):
            raise _Divergence(self)
        if user_calls:
            outer = self._running, self.transcript, self.training
            for call in user_calls:
                self._repeat(call)
            self._running, self.transcript, self.training = outer
        return result if type(result) is Tensor else _tree.copy(result)  # type: ignore[return-value]


class Untraced:
    """Within `with Untraced()`, assignments take effect at once even inside a trace."""

    def __enter__(self) -> None:
        self._token = _active.set(None)

    def __exit__(self, *error: object) -> None:
        _active.reset(self._token)


def call(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """Call a function or method that may be a user's. pynet's traced code calls none directly."""
    trace = current()
    if (
        trace is None or trace.transcript is not None
    ):  # in the latter case, the caller runs again anyway
        return function(*args, **kwargs)
    owner = getattr(function, "__self__", function)
    trace.depend_on([owner])
    if is_built_in(owner) and is_built_in(getattr(function, "__func__", owner)):
        return function(*args, **kwargs)
    return trace.call_users(function, args, kwargs)


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Like `call`, for a method of pynet's that reaches a subclass's code only through `call`."""
    method = getattr(owner, name)
    return call(method, *args, **kwargs) if overrides(owner, name) else method(*args, **kwargs)


def overrides(owner: Any, name: str) -> bool:
    """Say whether an object's method of that name is the user's."""
    return not is_built_in(getattr(method := getattr(owner, name), "__func__", method))


def call_again(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """Like `call`, for code of pynet's that reads a user's containers and so must run again."""
    trace = current()
    if trace is None or trace.transcript is not None:
        return function(*args, **kwargs)
    return trace.call_users(function, args, kwargs)


def effect(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """Call a function of pynet's. For users' code in a trace, the call goes in the transcript."""
    trace = current()
    if trace is None or trace.transcript is None:
        return function(*args, **kwargs)
    return trace.apply(function, args, kwargs)
