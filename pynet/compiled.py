"""`pynet.function`, which turns Python on arrays into one native program."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from types import MethodType
from typing import Any

import numpy as np

from pynet import _tree
from pynet._tracebacks import hide_frames
from pynet._typing import Array, Nested
from pynet.compiler import Computation
from pynet.graph import Function, Tensor, Variable, placeholder, values
from pynet.graph.cache import TraceCache
from pynet.graph.jit import spec_of
from pynet.graph.tape import check_used
from pynet.ir import dtypes, recording, tracing
from pynet.ir.readings import Reading
from pynet.ir.tracing import Trace
from pynet.random import SeedGenerator

_FED = object()
_ARRAYS = frozenset({np.ndarray, Reading})
_SIGNATURE = operator.attrgetter("shape", "dtype")


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Variable | type)


def _identity(value: Any) -> Any:
    """Return what tells an argument from others. An array's shape and type are compared apart."""
    is_plain = value is None or type(value) in (bool, int, float, str)
    return ... if _is_array(value) else value if is_plain else ("id", id(value))


class _Program:
    """A function as it was traced for some arguments."""

    def __init__(
        self, source: Compiled, arguments: Nested, arrays: list[Array], trace: Trace
    ) -> None:
        self._source = source
        # It keeps the other arguments alive, since its key holds their ids.
        self._arguments = _tree.map_leaves(lambda x: _FED if _is_array(x) else x, arguments)
        inputs = [placeholder(*spec_of(array)) for array in arrays]
        self._results = self._call(trace, inputs)
        leaves = _tree.flatten(self._results)
        self._are_outputs = [isinstance(x, Tensor) and not values.is_deferred(x) for x in leaves]
        outputs, changes = list(compress(leaves, self._are_outputs)), trace.changes()
        values.refuse_deferred([*outputs, *changes.values()])
        check_used(trace, [*outputs, *changes.values()])
        self._function = Function(inputs, outputs, changes)
        trace.depend_on(self.computation.structure.arguments)
        # On the tensors behind its arrays, a loss finds the logits of a softmax.
        is_rebuilt = source.replays and not self.computation.generators
        self._recipe = self._function.recipe._replace(build=self._rebuild) if is_rebuilt else None

    def _call(self, trace: Trace, inputs: Sequence[Tensor]) -> Nested:
        trace.training, trace.generator, remaining = None, self._source.generator, iter(inputs)
        args, kwargs = _tree.map_leaves(
            lambda x: next(remaining) if x is _FED else x, self._arguments
        )
        return tracing.call_again(self._source.python_function, *args, **kwargs)

    def _rebuild(self, *inputs: Tensor) -> list[Tensor]:
        with Trace() as trace:
            return list(compress(_tree.flatten(self._call(trace, inputs)), self._are_outputs))

    @property
    def computation(self) -> Computation:
        """Its graph."""
        return self._function.computation

    def __call__(self, given: Sequence[Any], arrays: Sequence[Array]) -> Nested:
        outputs = self._function.call_as(given, arrays, self._recipe)
        if type(self._results) is Tensor and outputs:
            return outputs[0]
        remaining = iter(outputs)
        leaves = [
            next(remaining) if is_output else _after_call(x)
            for x, is_output in zip(_tree.flatten(self._results), self._are_outputs, strict=True)
        ]
        return _tree.unflatten(self._results, leaves)


def _after_call(result: Any) -> Any:
    return values.value_after_step(result) if isinstance(result, Tensor) else result


class Compiled:
    """A function that `pynet.function` has compiled."""

    def __init__(self, python_function: Callable[..., Any], replays: bool = False) -> None:
        """If it `replays`, each call runs the Python again, to see that it does the same."""
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self._traces, self.replays = TraceCache(), replays

    @functools.cached_property
    def generator(self) -> SeedGenerator:
        """The source of its random numbers. It is made late, so that a seed can be set first."""
        return SeedGenerator()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the program for such arguments, which is traced the first time."""
        try:
            if tracing.current() is not None:
                return self.python_function(*args, **kwargs)
            if not kwargs and _ARRAYS.issuperset(map(type, args)):
                return self._run((args, kwargs), None, args)
            leaves = _tree.flatten(arguments := (args, kwargs))
            if any(type(x) is Tensor and values.has_placeholders(x) for x in leaves):
                return self.python_function(*args, **kwargs)
            outline = tracing.fingerprint(_tree.map_leaves(_identity, arguments))
            return self._run(arguments, outline, list(filter(_is_array, leaves)))
        except Exception as error:
            hide_frames(error)
            raise

    def _run(self, arguments: Nested, outline: Hashable, given: Sequence[Any]) -> Nested:
        given = values.settled(given) if recording.current() else given
        arrays = list(map(dtypes.feedable, given))
        key = outline, *map(_SIGNATURE, arrays)
        if (traced := self._traces.find(key)) is None:
            traced = self._traces.trace(key, functools.partial(_Program, self, arguments, arrays))
            if not self.replays:
                traced.stop_replaying()
        return traced.value(given, arrays)

    def __reduce__(self) -> Any:
        is_method = type(self.python_function) is MethodType
        return (
            (Compiled, (self.python_function,)) if is_method else self.python_function.__qualname__
        )


def function(
    func: Callable[..., Any] | None = None,
    *,
    jit_compile: Any = None,
    reduce_retracing: bool = False,
) -> Any:
    """Compile a function of arrays, with its tapes, updates and random draws, into one program.

    As with `tf.function`, its Python runs only when it is traced: once for each set of shapes and
    types of the arrays among its arguments, and for each value of the others. Whatever else it
    reads is fixed then, except for variables and the settings of layers and optimizers.
    TensorFlow's two hints change nothing.

    >>> w, optimizer = pynet.Variable(0.0), pynet.optimizers.SGD(0.25)
    >>> @pynet.function
    ... def step(target):
    ...     with pynet.GradientTape() as tape:
    ...         loss = (w - target) ** 2
    ...     optimizer.apply([tape.gradient(loss, w)], [w])
    ...     return loss
    >>> [float(step(np.float32(4))) for _ in range(3)]
    [16.0, 4.0, 1.0]
    """
    return function if func is None else Compiled(func)
