"""Turns tensors into Python callables."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pynet import _tree
from pynet._recent import Recent
from pynet._typing import Array, Nested, TensorLike
from pynet.compiler import Computation, check_device
from pynet.graph.batched_jacobians import compile_at_once
from pynet.graph.jacobians import JacRev
from pynet.ir import dtypes, recording
from pynet.ir.calls import updates_behind
from pynet.ir.dispatch import joined
from pynet.ir.dtypes import feedable
from pynet.ir.leaves import Variable, as_tensor
from pynet.ir.readings import Origin, origin_of, reading, refuse_readings
from pynet.ir.recording import Recipe
from pynet.ir.rewriting import between, like, substitute
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Alias, Tensor, library
from pynet.ops.sampling import Random

Updates = dict[Variable, Tensor]
"""The next value of each variable."""
_Runner = Callable[[tuple[Array, ...]], Sequence[Array]]
_CACHED_SHAPES = 16
_ADVICE = (
    "Call the layer or model on a tensor, such as graph.constant(x), or use predict or "
    "ops.stop_gradient if you mean its present value"
)


def origin_in(computation: Computation) -> Origin | None:
    """Return what a computation's results remember, so that none cuts a gradient silently."""
    return Origin(weights, _ADVICE) if (weights := computation.weights) else None


class Function:
    """A compiled graph. Call it with one array for each input."""

    def __init__(
        self, inputs: Sequence[Tensor], outputs: Nested, updates: Updates, **options: Any
    ) -> None:
        """The options are those of `Computation`."""
        self.inputs = list(inputs)
        self._structure = outputs
        self._is_flat = type(outputs) is list and all(isinstance(x, Tensor) for x in outputs)
        self._outputs = [as_tensor(output) for output in _tree.flatten(outputs)]
        self.computation, self._run = _compile(self.inputs, self._outputs, updates, **options)
        """The part of it that follows any Jacobians."""

    def __call__(self, *values: TensorLike) -> Any:
        """Return the outputs as arrays, arranged as they were given, and apply the updates."""
        if len(values) != len(self.inputs):
            raise TypeError(f"this function takes {len(self.inputs)} arrays, not {len(values)}")
        if recording.current():
            given = list(map(joined, library.settled(values)))
            return self.call_as(given, list(map(checked_feed, self.inputs, given)))
        return self.run(map(checked_feed, self.inputs, values))

    def run(self, arrays: Iterable[Array]) -> Any:
        """Do as a call does, for arrays that are known to fit, unseen by any tape."""
        if recording.unfinished:
            recording.before_change(self.computation.variables)
        return self._arranged(self._run(tuple(arrays)))

    def call_as(
        self, given: Sequence[Any], arrays: Sequence[Array], recipe: Recipe | None = None
    ) -> Any:
        """Run it on the arrays of some objects, and return readings that any tapes can follow."""
        if is_recorded := self._outputs and recording.current():
            recipe = recipe or self.recipe
            recording.before_call(recipe.variables, self.computation.variables)
        elif recording.unfinished:
            recording.before_change(self.computation.variables)
        origin = origin_of(given, self.origin)
        results = [
            reading(x, origin if x.dtype.kind == "f" else None) for x in self._run(tuple(arrays))
        ]
        if is_recorded and recipe:
            recording.record(recipe, given, results, arrays)
        return self._arranged(results)

    def _arranged(self, results: Sequence[Array]) -> Any:
        if isinstance(self._structure, Tensor):
            return results[0]
        return list(results) if self._is_flat else _tree.unflatten(self._structure, results)

    @functools.cached_property
    def origin(self) -> Origin | None:
        """What its results remember."""
        return origin_in(self.computation)

    @functools.cached_property
    def derivatives(self) -> Recent[Any]:
        """What tapes have compiled from it."""
        return Recent(8, lambda program: program.function.computation.bytes)

    @functools.cached_property
    def recipe(self) -> Recipe:
        """How a tape finds its graph."""
        nodes = between(set(self.inputs), self._outputs)
        return Recipe(self, self._on, frozenset(x for x in nodes if isinstance(x, Variable)))

    def _on(self, *tensors: Tensor) -> list[Tensor]:
        """Return the outputs for other tensors, which may know more of their shapes."""
        pairs = zip(self.inputs, tensors, strict=True)
        return substitute(self._outputs, {x: like(x, Alias(), y.astype(x.dtype)) for x, y in pairs})


def _compile(
    inputs: list[Tensor],
    outputs: list[Tensor],
    updates: Updates,
    device: str = "cpu",
    **options: Any,
) -> tuple[Computation, _Runner]:
    """Return a graph's computation, and what runs it after any Jacobians that it is fed."""
    nodes = between(set(inputs), [*outputs, *updates.values()])
    refuse_readings(nodes, updates, "its updates would not change")
    jacobians = [node for node in nodes if isinstance(node.op, JacRev)]
    if not jacobians:
        computation = Computation(inputs, outputs, updates, device=device, **options)
        return computation, computation
    stages = [
        _compile_jacobian(inputs + jacobians[:i], node, device) for i, node in enumerate(jacobians)
    ]
    # Asking for the random numbers makes the last program move all their generators on.
    draws = [node for node in nodes if isinstance(node.op, Random)]
    last = Computation(inputs + jacobians, outputs + draws, updates, device=device)

    def run(feeds: tuple[Array, ...]) -> Sequence[Array]:
        for stage in stages:
            feeds = (*feeds, stage(feeds))
        return last(feeds)[: len(outputs)]

    return last, run


def _compile_jacobian(
    inputs: list[Tensor], node: Tensor, device: str
) -> Callable[[tuple[Array, ...]], Array]:
    op = node.op
    assert isinstance(op, JacRev)
    draws = [x for x in between(set(inputs), [node]) if isinstance(x.op, Random)]
    # Every pass must see the same random numbers, so their generators stand still.
    held: Updates = {x: x for draw in draws if isinstance(x := draw.inputs[0], Variable)}
    _, measure = _compile(inputs, [as_tensor(size) for size in op.sizes], held, device)
    _, body = _compile([*inputs, op.seed], [op.loop_body], held, device)

    is_nested = any(isinstance(x.op, JacRev) for x in between(set(inputs), [op.loop_body]))
    at_once = functools.lru_cache(_CACHED_SHAPES)(
        functools.partial(compile_at_once, inputs, op, held, device)
    )

    def run(feeds: tuple[Array, ...]) -> Array:
        if not is_nested and (quick := at_once(tuple([feed.shape for feed in feeds]))):
            return quick(feeds)
        result = np.empty([int(size) for size in measure(feeds)], node.dtype)
        seed = np.zeros(result.shape[: op.seed.ndim], op.seed.dtype)
        for index in np.ndindex(seed.shape):
            seed[index] = 1
            (result[index],) = body((*feeds, seed))
            seed[index] = 0
        return result

    return run


def checked_feed(target: Tensor, value: TensorLike) -> Array:
    """Return `value` as an array that fits the shape and type of `target`."""
    array = feedable(value)
    if array.shape != target.shape and merge_shapes(target.shape, array.shape) is None:
        raise ValueError(f"cannot feed an array of shape {array.shape} to {target!r}")
    if target.dtype not in dtypes.FLOATS and not np.can_cast(array.dtype, target.dtype):
        with np.errstate(invalid="ignore"):
            changed = array.astype(target.dtype) != array
        if changed.any():
            raise ValueError(f"cannot feed the value {array[changed][0]} to {target!r}")
    return array


def function(
    inputs: Sequence[Tensor],
    outputs: Nested = (),
    updates: Mapping[Variable, TensorLike] | Iterable[tuple[Variable, TensorLike]] = (),
    *,
    device: str = "cpu",
) -> Function:
    """Compile `outputs`, a tensor or a list or dict of them, as a function of `inputs`.

    Each call also gives each variable in `updates` its new value. Outputs and updates all see the
    values from before the call. The layers in the graph make their own updates too, as to running
    averages. `device` is "cpu" or "cuda".

    >>> x, total = pynet.graph.placeholder(), pynet.graph.Variable(0.0)
    >>> add = pynet.graph.function([x], total, updates={total: total + x})
    >>> float(add(2)), float(add(3)), float(total)
    (0.0, 2.0, 5.0)
    """
    if isinstance(inputs, Tensor) or not all(isinstance(x, Tensor) for x in inputs):
        raise TypeError(f"function: inputs must be a list of tensors, but got {inputs!r}")
    if len(set(inputs)) != len(inputs):
        raise ValueError("function: the same tensor appears twice among the inputs")
    checked: Updates = {}
    for variable, value in updates.items() if isinstance(updates, Mapping) else updates:
        if not isinstance(variable, Variable):
            raise TypeError(f"function: only a Variable can be updated, not {variable!r}")
        if variable in checked:
            raise ValueError(f"function: {variable!r} is updated twice")
        checked[variable] = variable.checked_update(value)
    outputs = () if outputs is None else outputs
    roots = [x for x in _tree.flatten(outputs) if isinstance(x, Tensor)]
    of_layers = updates_behind(between(set(inputs), [*roots, *checked.values()]))
    return Function(inputs, outputs, of_layers | checked, device=check_device("function", device))
