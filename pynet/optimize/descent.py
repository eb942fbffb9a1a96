"""Follows a method downhill, from an array or from the present values of some variables."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pynet import config, graph
from pynet._numbers import takes_numbers
from pynet._tracebacks import hides_frames
from pynet._typing import Array, TensorLike
from pynet.graph import Tensor, Variable
from pynet.optimize import variables
from pynet.optimize.batches import Batches
from pynet.optimize.lbfgs import LBFGS, descend
from pynet.optimize.objective import Evaluator, Formula, Objective, Point, differentiate, widened
from pynet.optimize.result import Recorder, Result
from pynet.optimize.searches import Search, Surface
from pynet.optimizers.base import Optimizer, State

Method = Optimizer | Search | LBFGS
_Compiler = Callable[[Sequence[Tensor], Sequence[Tensor]], Evaluator]
"""From the data and the placeholders behind it to `f` on that data."""
_Derivatives = Callable[[Sequence[Tensor]], tuple[Tensor, list[Tensor]]]
"""From the data to the value of `f`, and its gradient by each unknown."""


@hides_frames
@takes_numbers
def minimize(
    f: Formula,
    x0: TensorLike | Sequence[Variable],
    method: Optimizer | Search | LBFGS,
    max_iter: int = 100,
    tol: float = 1e-8,
    *,
    data: Any = None,
    batch_size: int | None = None,
    seed: int | None = None,
) -> Result:
    """Minimize `f(x, *data)` from `x0`, until no element of the gradient exceeds `tol` in size.

    `method` is any optimizer, `LBFGS()`, `Newton()`, `Backtracking()` or `ExactLineSearch()`; it is
    left as it was. With `batch_size`, each step sees that many rows, in an order that `seed` fixes.

    If `x0` is a list of variables, such as a model's weights, `f(*data)` builds the value from
    them, and they are left at the lowest point of the path. A point is then all their elements.

    >>> newton = pynet.optimize.Newton()
    >>> result = pynet.optimize.minimize(lambda x: pynet.ops.exp(x) - 2 * x, 0.0, newton)
    >>> result.converged, f"{result.x:.4f}"
    (True, '0.6931')
    """
    max_iter = config.check_count("minimize: max_iter", max_iter, 0)
    tol = config.check_range("minimize: tol", tol, 0)
    if not isinstance(method, Method):
        raise TypeError(
            "minimize: method must be an optimizer such as optimizers.SGD(0.1), or LBFGS(), "
            f"Newton(), Backtracking() or ExactLineSearch(), not {method!r}"
        )
    unknowns = variables.listed_in(x0, obeys_constraints=isinstance(method, Optimizer))
    start = variables.flatten(unknowns) if unknowns else widened(x0).astype(np.float64)
    if not start.size or not np.isfinite(start).all():
        raise ValueError(f"minimize: x0 must hold finite numbers, but is {x0}")
    batches, recorder = Batches(data, batch_size, seed), Recorder(max_iter, tol)
    try:
        with np.errstate(all="ignore"):  # a trial may overflow; the status reports what matters
            _follow(f, start, unknowns, method, batches, recorder)
    finally:
        if unknowns:  # also after Ctrl-C, which would leave them at a trial point
            variables.assign(unknowns, recorder.lowest() if recorder.path else start)
    return recorder.result()


def _follow(
    f: Formula,
    start: Array,
    unknowns: list[Variable],
    method: Method,
    batches: Batches,
    recorder: Recorder,
) -> None:
    """Give the recorder the method's iterates, until either has had enough."""
    compile_on: _Compiler = functools.partial(Objective, f, start.shape)
    if unknowns:
        compile_on = functools.partial(variables.Objective, f, unknowns)
    if isinstance(method, LBFGS):
        if batches.feeds:
            raise ValueError(
                "minimize: LBFGS learns the curvature of one fixed function, so it needs all the "
                "data in each step. Leave batch_size out."
            )
        descend(method, compile_on(batches.whole, ()), start, recorder)
        return
    if isinstance(method, Search):
        points = _search_points(compile_on, start, method, batches, recorder.tol)
    else:
        unknowns, derivatives = _as_variables(f, start, unknowns, batches)
        points = _optimizer_points(derivatives, unknowns, start, method, batches, recorder.tol)
    for point in points:
        if not recorder.add(point):
            return


def _as_variables(
    f: Formula, start: Array, unknowns: list[Variable], batches: Batches
) -> tuple[list[Variable], _Derivatives]:
    """Return the variables for an optimizer to update, and the derivatives of `f` by them."""
    if unknowns:
        return unknowns, functools.partial(variables.differentiate, f, unknowns)
    # `math` would take a variable for the constant that it holds. A placeholder stops it.
    differentiate(f, graph.placeholder(start.shape, "float64", "x"), batches.whole)
    x = Variable(start, name="x")

    def derivatives(data: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        value, gradient = differentiate(f, x, data)
        return value, [gradient]

    return [x], derivatives


def _optimizer_points(
    derivatives: _Derivatives,
    unknowns: list[Variable],
    start: Array,
    optimizer: Optimizer,
    batches: Batches,
    tol: float,
) -> Iterator[Point]:
    """Yield the iterates until one is level. One program measures a point and steps from it."""
    value, gradients = derivatives(batches.whole)
    directions = derivatives(batches.batch)[1] if batches.feeds else gradients
    fresh = optimizer.with_state(State(float(optimizer.learning_rate)))
    x, gradient = (variables.joined(parts, start.shape) for parts in (unknowns, gradients))
    updates = fresh.updates(zip(directions, unknowns, strict=True))
    step = graph.function(batches.feeds, [x, value, gradient], updates)
    for feeds in batches:
        position, height, slope = step(*feeds)
        yield (point := Point(position, float(height), slope))
        if point.steepness <= tol:
            return


def _search_points(
    compile_on: _Compiler, start: Array, search: Search, batches: Batches, tol: float
) -> Iterator[Point]:
    """Yield the iterates until the search finds nothing lower on all of the data."""
    whole = Surface(compile_on(batches.whole, ()))
    on_batch = compile_on(batches.batch, batches.feeds) if batches.feeds else None
    point = whole.at(start)
    for feeds in batches:
        yield point
        if point.steepness <= tol:
            following = search.escape(whole, point, tol)
        elif on_batch is None:
            following = search.advance(whole, point)
        else:
            surface = Surface(on_batch, feeds)
            following = whole.at(search.advance(surface, surface.at(point.x)).x)
        if following is point:
            return
        point = following
