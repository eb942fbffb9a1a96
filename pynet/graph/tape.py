"""Gradients in the manner of TensorFlow's tape.

In a trace, a tape notes only which tensors were made while it was open, since the graph holds the
rest. On arrays it keeps a history of the calls.
"""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from pynet import _tree, ops
from pynet._tracebacks import users_line
from pynet._typing import Nested
from pynet.graph import derivatives, values
from pynet.graph.derivatives import Derivative
from pynet.graph.joining import derive
from pynet.ir import dtypes, recording, tracing
from pynet.ir.dispatch import joined
from pynet.ir.leaves import Variable, as_tensor, constant
from pynet.ir.readings import as_readings
from pynet.ir.recording import History
from pynet.ir.tensor import Alias, Constant, Tensor, in_order, next_serial


class Differentiation(NamedTuple):
    """What a tape has computed in a trace, and where the user asked for it."""

    targets: Sequence[Tensor]
    results: list[Tensor]
    line: str


class GradientTape:
    """Follows what is computed within its `with` block, so that it can be differentiated.

    It works in a `train_step`, under `pynet.function`, and on arrays. Whatever was computed outside
    the block is a constant. Tapes nest, for higher derivatives. Unless it is `persistent`, a tape
    gives one derivative. It watches trainable variables, unless `watch_accessed_variables` is off.

    >>> x = pynet.Variable(3.0)
    >>> with pynet.GradientTape() as tape:
    ...     y = x * x
    >>> float(tape.gradient(y, x))
    6.0
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_all = persistent, watch_accessed_variables
        self._is_open = False
        self.reset()

    def reset(self) -> None:
        """Forget all that has been computed and watched so far."""
        if was_open := self._is_open:
            self.__exit__()
        self._watched: set[Variable] = set()
        self._serials: list[int] = []
        """The serial numbers at which it was opened and closed, in turn."""
        self._history: History | None = None
        self._is_spent, self._revision = False, tracing.revision
        if was_open:
            self.__enter__()

    def __enter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("this tape is already recording: to nest tapes, make another")
        self._is_open = True
        if tracing.current() is not None:
            self._serials.append(tracing.effect(next_serial))
        elif not self._is_spent:
            self._history = self._history or History()
            recording.histories.set((*recording.current(), self._history))
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        if tracing.current() is None:
            recording.histories.set(tuple(x for x in recording.current() if x is not self._history))
        elif not any(error):  # a replay that has failed takes no more calls
            self._serials.append(tracing.effect(next_serial))

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Within this `with` block, results are constants to the tape."""
        if not self._is_open:
            raise RuntimeError("stop_recording belongs inside the tape's own `with` block")
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def watch(self, tensor: Nested) -> None:
        """Declare that a gradient will be asked for this tensor, or for each of these."""
        for x in _tree.flatten(tensor):
            _check_source(x)
            if isinstance(x, Variable):
                self._watched.add(x)
            elif self._history is not None:
                self._history.watched.append(x)
            elif tracing.current() is not None and type(x.op) is Constant:
                # Operations fold constants, which would leave it out of the graph.
                x.op, x.inputs = Alias(), (constant(x.op.value, x.dtype),)

    def gradient(
        self,
        target: Nested,
        sources: Nested,
        output_gradients: Nested = None,
        unconnected_gradients: str | None = None,
    ) -> Any:
        """Return the gradient of the sum of the target, arranged like the sources.

        `output_gradients` weight the target's elements. A source that the target doesn't depend on
        gets None, and it is an error if all would. With `unconnected_gradients` "none" or "zero",
        each such source gets that.
        """
        return self._derive(
            derivatives.gradient, target, sources, output_gradients, unconnected_gradients
        )

    def jacobian(
        self, target: Any, sources: Nested, unconnected_gradients: str | None = None
    ) -> Any:
        """Return each element's derivative by each of a source's, in both shapes joined."""
        return self._derive(derivatives.jacobian, [target], sources, None, unconnected_gradients)

    def batch_jacobian(
        self, target: Any, source: Any, unconnected_gradients: str | None = None
    ) -> Any:
        """Return the Jacobian of each row of the target by the same row of the source."""
        return self._derive(
            derivatives.batch_jacobian, [target], source, None, unconnected_gradients
        )

    def _derive(
        self,
        derivative: Derivative,
        target: Nested,
        sources: Nested,
        upstream: Nested,
        unconnected: str | None,
    ) -> Any:
        ys, xs = _tree.flatten(target), _tree.flatten(sources)
        gs = [None] * len(ys) if upstream is None else _tree.flatten(upstream)
        self._check(ys, gs, xs, unconnected)
        are_watched = [not isinstance(x, Variable) or self._watches(x) for x in xs]
        watched = [x for x, is_watched in zip(xs, are_watched, strict=True) if is_watched]
        if tracing.current() is not None:
            found = tracing.effect(_in_trace, derivative, ys, gs, watched, self._serials)
        else:
            found = self._on_arrays(derivative, ys, gs, watched)
        if unconnected is None and all(x is None for x in found):
            raise ValueError(_no_gradient(len(watched) < len(xs)))
        if not self._persistent:
            self._finish()
        remaining = iter(found)
        results = [next(remaining) if is_watched else None for is_watched in are_watched]
        if unconnected == "zero":
            results = [
                _zeros(derivatives.shape_of(derivative, ys[0], x), x) if g is None else g
                for x, g in zip(xs, results, strict=True)
            ]
        return _tree.unflatten(sources, results)

    def _watches(self, x: Variable) -> bool:
        was_trainable = x.trainable or x.frozen_at > self._revision
        return (was_trainable and self._watches_all) or x in self._watched

    def _check(self, ys: list[Any], gs: list[Any], xs: list[Any], unconnected: str | None) -> None:
        if self._is_spent:
            raise RuntimeError(
                f"the tape is used for a second time in {users_line()}: make it with "
                "GradientTape(persistent=True)"
            )
        if unconnected not in (None, "none", "zero"):
            raise ValueError(f'unconnected_gradients must be "none" or "zero", not {unconnected!r}')
        if len(gs) != len(ys):
            raise ValueError(f"there are {len(ys)} targets, but {len(gs)} output_gradients")
        if not xs:
            raise ValueError(
                f"the gradient in {users_line()} has no sources. If they are a model's trainable "
                "weights, it is frozen, or they were listed before its first call."
            )
        if any(y is None for y in ys):
            raise TypeError(f"the target of the gradient in {users_line()} is None")
        for x in xs:
            if not isinstance(x, Variable):
                _check_source(x)

    def _on_arrays(
        self, derivative: Derivative, ys: list[Any], gs: list[Any], xs: list[Any]
    ) -> list[Any]:
        if (history := self._history) is None:
            raise RuntimeError("the tape has recorded nothing: compute within `with tape:`")
        if not all(x is None or isinstance(x, np.ndarray) for x in (*ys, *gs)) or Tensor in map(
            type, xs
        ):
            token = recording.histories.set((*{*recording.current(), history},))
            try:
                ys, gs = (list(map(joined, values.settled(part))) for part in (ys, gs))
                xs = [x if isinstance(x, Variable) else values.settled(x) for x in xs]
            finally:
                recording.histories.reset(token)
            if Tensor in map(type, ys):
                raise TypeError(
                    "outside a step, a tape follows arrays. For placeholders, use graph.grad"
                )
        return derive(history, derivative, ys, gs, xs)

    def _finish(self) -> None:
        """Let go of the history, so that updates need not keep the weights' former values."""
        if self._history in recording.current():
            recording.histories.set(tuple(x for x in recording.current() if x is not self._history))
        self._history, self._is_spent = None, True


def _check_source(x: Any) -> None:
    is_array = isinstance(x, np.ndarray)
    if not (is_array or isinstance(x, Tensor)) or np.dtype(x.dtype).kind != "f":
        raise TypeError(
            f"a gradient needs a tensor of floats as its source, but {users_line()} gives "
            f"{f'an array of {x.dtype}' if is_array else repr(x)}"
        )
    if is_array and tracing.current() is not None:
        raise TypeError(
            f"the source in {users_line()} is an array, which is a constant in compiled code. Make "
            "it a tensor there first: x = ops.convert_to_tensor(x)."
        )


def _no_gradient(some_are_unwatched: bool) -> str:
    frozen = "A variable must be trainable or watched. " if some_are_unwatched else ""
    return (
        f"the gradient in {users_line()} doesn't exist: the target depends on none of its sources. "
        f"{frozen}Compute all of the target inside the tape's `with` block, from pynet's layers "
        "and operations. No gradient passes through integers, comparisons, stop_gradient, predict "
        'or NumPy. If that is intended, pass unconnected_gradients="zero" or "none".'
    )


def _zeros(shape: Sequence[Any], x: Any) -> Any:
    return as_readings(ops.zeros(shape, dtypes.standardize(x.dtype)))


class _Outside:
    """The tensors that were made while a tape was closed."""

    def __init__(self, serials: Sequence[int]) -> None:
        self._serials = serials

    def __contains__(self, x: Any) -> bool:
        return bisect.bisect(self._serials, x.serial) % 2 == 0


def _in_trace(
    derivative: Derivative, ys: list[Any], gs: list[Any], xs: list[Tensor], serials: Sequence[int]
) -> list[Tensor | None]:
    if any(type(x.op) is Constant for x in xs):
        raise ValueError(f"a source in {users_line()} is a constant: give it to tape.watch first")
    targets = [y if isinstance(y, Tensor) else as_tensor(y) for y in ys]
    floats = [(y, g) for y, g in zip(targets, gs, strict=True) if y.dtype in dtypes.FLOATS]
    if not floats or not xs:
        return [None] * len(xs)
    found = derivative([y for y, _ in floats], [g for _, g in floats], xs, _Outside(serials))
    # A gradient can be an older tensor, whose other uses would hide that this one has none.
    found = [g if g is None else Alias()(g) for g in found]
    if (trace := tracing.current()) and (results := [g for g in found if g is not None]):
        trace.derivatives.append(Differentiation(targets, results, users_line()))
    return found


def check_used(trace: tracing.Trace, roots: Iterable[Tensor]) -> None:
    """Raise if a trace has computed gradients that have no effect on these tensors."""
    targets = [y for derived in trace.derivatives for y in derived.targets]
    used = set(in_order([*roots, *targets, *trace.seen])) if targets else set()
    for _, results, line in trace.derivatives:
        if used.isdisjoint(results):
            raise ValueError(
                f"the gradients that are computed in {line} are never used, so nothing would be "
                "learned from them. Pass them to optimizer.apply(gradients, weights)."
            )
