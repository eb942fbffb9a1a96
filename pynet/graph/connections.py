"""Keeps the operations between a model's layers as they were written.

One call, such as `ops.mean(x)`, may make several nodes or none, and a stable formula may reach into
the layer before it. A model needs to know which layers the call was given, and Keras orders layers
by counting such calls.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from pynet import _tree
from pynet._typing import override
from pynet.graph import tracing
from pynet.graph.tensor import Alias, Tensor


class StandIn(Alias):
    """Has the value of its input, but stands for another tensor among a model's connections."""

    written: Tensor

    @override
    def key(self) -> Hashable:
        return id(self)


@dataclasses.dataclass
class _Step:
    """The outermost operation that is under way."""

    is_verbatim: bool = False
    reached_into_layer: bool = False


_step: ContextVar[_Step | None] = ContextVar("step", default=None)


@contextlib.contextmanager
def _within(step: _Step) -> Iterator[_Step]:
    token = _step.set(step)
    try:
        yield step
    finally:
        _step.reset(token)


def verbatim() -> contextlib.AbstractContextManager[_Step]:
    """Within this `with` block, no formula is replaced and no step is noted."""
    return _within(_Step(is_verbatim=True))


def is_verbatim() -> bool:
    """Say whether formulas must stay as they are typed."""
    step = _step.get()
    return step is not None and step.is_verbatim


def source(x: Tensor) -> Tensor:
    """Return the tensor that computes x, looking through the marks that layers leave."""
    step = _step.get()
    while x.op.label in ("LayerOutput", "StandIn") and not is_verbatim():
        x = x.inputs[0]
        if step is not None:
            step.reached_into_layer = True
    return x


def as_written(x: Tensor) -> Tensor:
    """Return the tensor that x stands for, which is mostly x."""
    while isinstance(x.op, StandIn):
        x = x.op.written
    return x


def take(build: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Return `build(*args, **kwargs)`, noted as one step if it is given a tensor of a model."""
    is_outermost = tracing.current() is None and _step.get() is None
    if not is_outermost or not (given := _connected((*args, *kwargs.values()))):
        return build(*args, **kwargs)
    with _within(_Step()) as step:
        result = written = build(*args, **kwargs)
    if step.reached_into_layer:
        with verbatim():
            written = build(*args, **kwargs)
    mark = functools.partial(_mark, given)
    return _tree.unflatten(result, list(map(mark, _tree.flatten(result), _tree.flatten(written))))


def _connected(values: Iterable[Any]) -> tuple[Tensor, ...]:
    """Return the tensors of a model among these values, and within their lists and tuples."""
    found: tuple[Tensor, ...] = ()
    for value in values:
        if isinstance(value, Tensor):
            if value.step is not None:
                found += (value,)
        elif isinstance(value, (list, tuple)):
            found += _connected(value)
    return found


def _mark(given: tuple[Tensor, ...], result: Any, written: Any) -> Any:
    if not isinstance(result, Tensor) or not result.inputs:
        return result
    if result is not written or result.step is not None:  # the latter is an argument, unchanged
        result = StandIn(written)(result)
        result.name = written.name
    result.step = given
    return result
