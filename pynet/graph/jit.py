"""Runs a layer, a loss or a metric on arrays, through a trace that is kept."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pynet._typing import Array, Nested, Shape, TensorLike
from pynet.compiler import Computation
from pynet.graph.cache import TraceCache
from pynet.graph.function import Function, Updates
from pynet.ir import dtypes
from pynet.ir.leaves import placeholder
from pynet.ir.readings import Origin, marked, origin_of
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import Trace

_ADVICE = (
    "Call the layer or model on a tensor, such as graph.constant(x), or use predict or "
    "ops.stop_gradient if you mean its present value"
)


def with_origin(results: Nested, computation: Computation, given: Sequence[TensorLike]) -> Nested:
    """Mark arrays with the weights that they stem from, so that none cuts a gradient silently."""
    if (earlier := origin_of(given)) is None:
        return marked(results, Origin(computation.weights, _ADVICE))
    return marked(results, earlier._replace(variables=earlier.variables | computation.weights))


def run_traced(
    cache: TraceCache,
    key: Hashable,
    build: Callable[[Trace, list[Tensor]], tuple[Nested, Updates]],
    given: Sequence[TensorLike],
    spec: Callable[[Array], tuple[Shape, str]] = lambda x: (x.shape, dtypes.of_data(x.dtype)),
) -> Nested:
    """Return the outputs that `build` makes of the arrays' placeholders, and make its updates."""
    arrays = list(map(dtypes.feedable, given))
    specs = list(map(spec, arrays))

    def make(trace: Trace) -> Function:
        inputs = [placeholder(*one) for one in specs]
        return Function(inputs, *build(trace, inputs))

    function = cache.get((key, *specs), make).value
    return with_origin(function(*arrays), function.computation, given)


def run_on_arrays(owner: Any, method: Callable[..., Any], *data: TensorLike) -> Nested:
    """Return `method(owner, *data)` for arrays, some of which may be None."""

    def build(trace: Trace, inputs: list[Tensor]) -> tuple[Nested, Updates]:
        trace.depend_on([owner])
        remaining = iter(inputs)
        outputs = method(owner, *(None if x is None else next(remaining) for x in data))
        return () if outputs is None else outputs, trace.changes()

    cache = vars(owner).get("_traces") or vars(owner).setdefault("_traces", TraceCache())
    key = id(owner), method, *[x is None for x in data]  # a shallow copy has the same cache
    return run_traced(cache, key, build, [x for x in data if x is not None])
