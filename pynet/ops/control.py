"""Loops and branches that compile. Each takes Python functions, which it calls on tensors once."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from pynet import _tree
from pynet._tracebacks import hides_frames
from pynet._typing import Nested, TensorLike
from pynet.ir import dtypes, recording, tracing
from pynet.ir.calls import call_behind
from pynet.ir.dispatch import unrecorded
from pynet.ir.leaves import as_tensor, is_symbolic
from pynet.ir.loops import item_of, stand_in, time_axis
from pynet.ir.rewriting import between, like
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Alias, Constant, Tensor, library, next_serial
from pynet.ops import creation, elementwise, shaping, slicing
from pynet.ops.lookup import ScatterAdd, Take
from pynet.ops.looping import hoist, make_loop
from pynet.ops.probability import SoftmaxCrossEntropy

__all__ = ["cond", "fori_loop", "scan"]

_T = TypeVar("_T")
Step = Callable[[Any, Any], tuple[Any, Any]]


def _map(function: Callable[[Any], Any], nested: Nested) -> Nested:
    """Like `_tree.map_leaves`, but None stays None."""
    return _tree.map_leaves(lambda x: None if x is None else function(x), nested)


def _leaves(nested: Nested) -> list[Any]:
    return [x for x in _tree.flatten(nested) if x is not None]


def _arranged(structure: Nested, leaves: Sequence[Any]) -> Nested:
    remaining = iter(leaves)
    return _map(lambda _: next(remaining), structure)


def _has_values(*arguments: Nested) -> bool:
    """Say whether Python can take each step and branch itself."""
    if tracing.current() is not None:
        return bool(library.is_eager())
    return not is_symbolic(
        _leaves(library.settled(arguments) if recording.current() else arguments)
    )


def _effects() -> dict[Any, Any]:
    """Return what the current trace has assigned and added so far."""
    trace = tracing.current() or tracing.Trace()
    return {
        **trace.updates,
        **trace.increments,
        **dict.fromkeys(x.value for x in trace.latest_losses),
    }


def _refuse_effects(before: dict[Any, Any]) -> None:
    for x, value in _effects().items():
        if before.get(x, x) is not value:
            effect = "adds a loss" if value is None else f"assigns to {x!r}"
            raise ValueError(
                f"the step of a loop {effect}, which it cannot. Carry the value from step to "
                "step instead, and use it after the loop."
            )


def _typed(value: TensorLike, dtype: str) -> Tensor:
    """Return a tensor. Floats that have no type of their own get this one."""
    x = as_tensor(value)
    is_free = isinstance(x.op, Constant) and x.op.weak and x.dtype in dtypes.FLOATS
    return elementwise.cast(x, dtype if is_free else x.dtype)


class HidesLayer(Alias):
    """The result of a loop or branch that has called a layer, which no model could call again."""

    layer: str


def _naming_layers(results: _T, roots: Sequence[Tensor], serial: int) -> _T:
    """Mark the results if a layer was connected since that serial number, on the way to roots."""
    for call in filter(None, map(call_behind, between(_Before(serial), roots))):
        if not hasattr(call.function, "operation"):
            return cast(_T, _map(HidesLayer(call.function.name), results))
    return results


class _Loop:
    """A loop whose step is being traced on `arguments`."""

    def __init__(self, init: Nested, sequences: Nested, clock: Tensor | None) -> None:
        floats = [x.dtype for x in _leaves((init, sequences)) if isinstance(x, Tensor)]
        dtype = max((x for x in floats if x in dtypes.FLOATS), default=dtypes.floatx)
        starts, given = ([_typed(x, dtype) for x in _leaves(y)] for y in (init, sequences))
        self._carries = {stand_in(x): x for x in starts}
        self._items = {item_of(x): x for x in [*given, *map(as_tensor, _leaves(clock))]}
        self.arguments = _arranged((init, sequences), [*self._carries, *self._items])
        self._serial, self._before = next_serial(), _effects()

    def widened(self, carry: Nested) -> Nested:
        """Return the initial carries in the types that a step gives them, if any is wider."""
        starts, updates = self._carries.values(), self._updates(carry)
        types = [elementwise.unify(x, y)[0].dtype for x, y in zip(starts, updates, strict=True)]
        if types == [x.dtype for x in starts]:
            return None
        return _arranged(self.arguments[0], list(map(elementwise.cast, starts, types)))

    def _updates(self, carry: Nested) -> list[Any]:
        updates = _leaves(_tree.ordered_like(self.arguments[0], carry))
        if len(updates) != len(self._carries):
            raise ValueError(
                f"a step must return as many values to carry as it gets, {len(self._carries)}, "
                f"but returns {len(updates)}"
            )
        return updates

    def __call__(self, carry: Nested, outputs: Nested, reverse: bool) -> tuple[Nested, Nested]:
        _refuse_effects(self._before)
        carry = _tree.ordered_like(self.arguments[0], carry)
        pairs = zip(self._updates(carry), self._carries, strict=True)
        roots = [elementwise.cast(as_tensor(update), x.dtype) for update, x in pairs]
        roots += [_typed(x, dtypes.floatx) for x in _leaves(outputs)]
        with unrecorded():
            items, hoisted = hoist(self._carries, self._items, roots, self._serial)
            finals, sequences = make_loop(self._carries, items, hoisted, reverse)
        results = _arranged(carry, finals), _arranged(outputs, sequences)
        return _naming_layers(results, roots, self._serial)


def _open(init: Nested, sequences: Nested, clock: Tensor | None) -> tuple[_Loop, Nested]:
    loop = _Loop(init, sequences, clock)
    return loop, loop.arguments


def scan_batch(
    step: Step, init: Nested, sequences: Nested, reverse: bool = False, clock: Any = None
) -> tuple[Nested, Nested]:
    """Like `scan`, on tensors whose steps lie along axis 1. A `clock` only tells the length."""
    loop, arguments = tracing.effect(_open, init, sequences, clock)
    carry, outputs = _pair(step(*arguments))
    if (wider := tracing.effect(_Loop.widened, loop, carry)) is not None:
        return scan_batch(step, wider, sequences, reverse, clock)
    return tracing.effect(_Loop.__call__, loop, carry, outputs, reverse)


def _pair(result: Any) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"scan: f must return a pair, (carry, y), but returned {result!r}")
    return result


def unrolled(
    step: Step, carry: Nested, sequences: Nested, length: int, reverse: bool = False, axis: int = 0
) -> tuple[Nested, Nested]:
    """Like `scan`, as a loop in Python. The step can then look at values."""
    outputs: list[Nested] = []
    for time in range(length)[:: -1 if reverse else 1]:
        pick = operator.itemgetter((*[slice(None)] * axis, time))
        carry, output = _pair(step(carry, _map(pick, sequences)))
        outputs.append(_tree.ordered_like(outputs[0], output) if outputs else output)
    columns = zip(*map(_leaves, outputs[:: -1 if reverse else 1]), strict=True)
    stacks = [slicing.stack(column, axis) for column in columns]
    return carry, _arranged(outputs[0], stacks) if outputs else None


@hides_frames
def scan(
    f: Step,
    init: Nested,
    xs: Nested = None,
    length: TensorLike = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Apply `carry, y = f(carry, x)` to each x along the first axis of `xs`.

    Return the last carry and the stacked y. Each may be nested in lists, tuples and dicts, and `xs`
    may be None if `length` is given. `unroll` changes nothing.

    >>> pynet.ops.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))[1]
    array([0., 1., 3.])
    """
    if not callable(f):
        raise TypeError(f"scan: f must be a function, not {f!r}")
    if xs is None and length is None:
        raise ValueError("scan: needs xs, or a length")
    if not all(map(shaping.ndim, _leaves(xs))):
        raise ValueError("scan: xs needs an axis to go along. Pass an array, not a list of numbers")
    clock = None if length is None else creation.arange(length)
    if _has_values(init, xs, length):
        if len(lengths := set(map(len, _leaves((xs, clock))))) > 1:
            raise ValueError(f"scan: the sequences must be equally long, but have {lengths} steps")
        return unrolled(f, init, xs, lengths.pop(), reverse)
    sequences = _map(lambda x: shaping.swapaxes(x := as_tensor(x), 0, time_axis(x)), xs)
    carry, ys = scan_batch(f, init, sequences, reverse, clock)
    return carry, _map(lambda y: shaping.swapaxes(y, 0, time_axis(y)), ys)


@hides_frames
def fori_loop(
    lower: TensorLike, upper: TensorLike, body_fun: Callable[[Any, Any], Any], init_val: Nested
) -> Any:
    """Apply `value = body_fun(i, value)` for each i from `lower` to `upper` - 1.

    In compiled code the bounds are numbers, or sizes from `ops.shape`.

    >>> int(pynet.ops.fori_loop(1, 5, lambda i, product: product * i, 1))
    24
    """
    counts = creation.arange(lower, upper, dtype="int32")
    return scan(lambda value, i: (body_fun(i, value), None), init_val, counts)[0]


@hides_frames
def cond(pred: TensorLike, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """Return `true_fn()` if the scalar `pred` holds, and `false_fn()` otherwise.

    Compiled code computes both, but the other one leaves no trace in results, gradients or updates.
    """
    if not isinstance(pred, Tensor) or _has_values(pred):
        return true_fn() if pred else false_fn()
    if any(size != 1 for size in pred.shape):
        raise ValueError(f"cond: pred must be a scalar, but has shape {pred.shape}. See ops.where")
    holds = elementwise.cast(shaping.reshape(pred, ()), "bool")
    results = []
    for is_taken, function in (holds, true_fn), (~holds, false_fn):
        branch = tracing.effect(_Branch, is_taken)
        results.append(tracing.effect(_Branch.__call__, branch, function()))
    first, second = map(_tree.flatten, (results[0], _tree.ordered_like(*results)))
    if len(first) != len(second) or not all(map(_are_alike, first, second)):
        raise ValueError(f"cond: the branches must return the same shapes, but return {results}")
    chosen = map(functools.partial(elementwise.where, holds), _leaves(first), _leaves(second))
    return _arranged(results[0], list(chosen))


def _are_alike(x: Tensor | None, y: Tensor | None) -> bool:
    return x is y if x is None or y is None else merge_shapes(x.shape, y.shape) is not None


class _Branch:
    """A branch that is being traced. Calling it on its results confines it to where it is taken."""

    def __init__(self, is_taken: Tensor) -> None:
        self._is_taken, self._serial = is_taken, next_serial()
        self._trace = trace = tracing.current() or tracing.Trace()
        self._updates, self._increments = dict(trace.updates), dict(trace.increments)
        self._losses = {*trace.losses, *(x.value for x in trace.latest_losses)}

    def __call__(self, results: Nested) -> Nested:
        trace = self._trace
        for values, before in (trace.updates, self._updates), (trace.increments, self._increments):
            for x, value in values.items():
                if value is not before.get(x):
                    old = before.get(x, x if values is trace.updates else 0)
                    with tracing.Untraced():  # in which variables have their old values
                        values[x] = elementwise.where(self._is_taken, self._guarded(value), old)
        added = [x.value for x in trace.latest_losses if x.value not in self._losses]
        terms = {x: elementwise.where(self._is_taken, self._guarded(x), 0) for x in added}
        trace.losses[:] = [terms.get(x, x) for x in trace.losses]
        trace.latest_losses[:] = [
            x._replace(value=terms.get(x.value, x.value)) for x in trace.latest_losses
        ]
        results = _map(as_tensor, results)
        return _naming_layers(_map(self._guarded, results), _leaves(results), self._serial)

    def _guarded(self, root: Tensor) -> Tensor:
        """Keep an idle branch's NaN out of the gradients, and its indices out of the tables."""
        own = [x for x in between(_Before(self._serial), [root]) if x.inputs]
        done: dict[Tensor, Tensor] = {}
        with unrecorded():
            for x in dict.fromkeys(x for node in own for x in node.inputs):
                is_outer = x.serial < self._serial or not x.inputs
                if is_outer and x.dtype in dtypes.FLOATS and not isinstance(x.op, Constant):
                    done[x] = elementwise.where(self._is_taken, x, shaping.stop_gradient(x))
            for node in own:
                inputs = [done.get(x, x) for x in node.inputs]
                if isinstance(node.op, Take | ScatterAdd | SoftmaxCrossEntropy):
                    inputs[1] = elementwise.where(self._is_taken, inputs[1], 0)
                done[node] = like(node, node.op, *inputs)
        return done.get(root, root)


class _Before(int):
    """The tensors that were made before a serial number."""

    def __contains__(self, x: Any) -> bool:
        return bool(x.serial < self)
