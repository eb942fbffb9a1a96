"""Runs a layer, a loss or a metric on arrays, through a trace that is kept."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from pynet import _tree
from pynet._typing import Array, Nested, Shape, TensorLike
from pynet.graph.cache import TraceCache, Traced
from pynet.graph.function import Function, Updates
from pynet.ir import dtypes, recording
from pynet.ir.dispatch import joined
from pynet.ir.leaves import placeholder
from pynet.ir.readings import Reading
from pynet.ir.recording import Recipe
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import Trace
from pynet.ops.masks import mask_of, with_mask

_Build = Callable[[Trace, list[Tensor]], tuple[Nested, Updates]]


def spec_of(array: Array) -> tuple[Shape, str]:
    """Return the shape and the type of a placeholder for exactly such an array."""
    return array.shape, dtypes.of_data(array.dtype)


def run_traced(
    cache: TraceCache,
    key: Hashable,
    build: _Build,
    given: Sequence[TensorLike],
    spec: Callable[[Array], tuple[Shape, str]] = spec_of,
    is_eager: bool = False,
    is_rebuilt: bool = False,
) -> Nested:
    """Return the outputs that `build` makes of the arrays' placeholders, and make its updates.

    An eager trace has values, and serves only this call. If the graph `is_rebuilt`, a tape builds
    it again on the tensors behind the arrays, so that a loss finds the logits of a softmax.
    """
    masked = tuple([i for i, x in enumerate(given) if has_mask(x)])
    given = [*given, *(given[i]._keras_mask for i in masked)] if masked else given
    build = functools.partial(_with_masks, build, masked)
    if is_taped := bool(recording.current()):
        given = list(map(joined, given))
    arrays = list(map(dtypes.feedable, given))
    specs = list(map(spec, arrays))

    def make(trace: Trace) -> Function:
        inputs = [placeholder(*one) for one in specs]
        if is_eager:
            trace.values = {x: y.astype(x.dtype) for x, y in zip(inputs, arrays, strict=True)}
        return Function(inputs, *build(trace, inputs), follows_updates=is_taped)

    def rebuild(*tensors: Tensor) -> Nested:
        with Trace() as trace:
            return build(trace, list(tensors))[0]

    function = (
        Traced(make).value if is_eager else cache.get((key, is_taped, masked, *specs), make).value
    )
    results = function.call_as(given, arrays, Recipe(function, rebuild) if is_rebuilt else None)
    if type(results) is not _Masked:
        return results
    for index, mask in results.masks.items():
        _tree.flatten(results.outputs)[index]._keras_mask = mask
    return results.outputs


def has_mask(x: Any) -> bool:
    """Say whether this is an array that a layer has returned with a mask."""
    return type(x) is Reading and x._keras_mask is not None


class _Masked(NamedTuple):
    outputs: Nested
    masks: dict[int, Any]


def _with_masks(
    build: _Build, masked: Sequence[int], trace: Trace, tensors: list[Tensor]
) -> tuple[Nested, Updates]:
    """Call `build` with the last tensors as the masks of some others, and return masks too."""
    inputs = tensors[: len(tensors) - len(masked)]
    for index, mask in zip(masked, tensors[len(inputs) :], strict=True):
        inputs[index] = with_mask(inputs[index], mask)
    outputs, updates = build(trace, inputs)
    found = enumerate(map(mask_of, _tree.flatten(outputs)))
    masks = {index: mask for index, mask in found if mask is not None}
    return _Masked(outputs, masks) if masks else outputs, updates


def run_on_arrays(
    owner: Any, method: Callable[..., Any], *data: TensorLike, is_rebuilt: bool = False
) -> Nested:
    """Return `method(owner, *data)` for arrays, some of which may be None."""

    def build(trace: Trace, inputs: list[Tensor]) -> tuple[Nested, Updates]:
        trace.depend_on([owner])
        remaining = iter(inputs)
        outputs = method(owner, *(None if x is None else next(remaining) for x in data))
        return () if outputs is None else outputs, trace.changes()

    cache = vars(owner).get("_traces") or vars(owner).setdefault("_traces", TraceCache())
    key = id(owner), method, *[x is None for x in data]  # a shallow copy has the same cache
    given = [x for x in data if x is not None]
    return run_traced(cache, key, build, given, is_rebuilt=is_rebuilt)
