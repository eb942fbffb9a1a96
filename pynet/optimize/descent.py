"""Follows a method downhill, records its path, and judges how it ended."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from pynet import config, graph
from pynet._numbers import takes_numbers
from pynet._tracebacks import hides_frames
from pynet._typing import Array, TensorLike
from pynet.optimize.batches import Batches
from pynet.optimize.objective import Formula, Objective, Point, differentiate, widened
from pynet.optimize.searches import Search, Surface
from pynet.optimizers.base import Optimizer, State

Status = Literal["converged", "diverged", "stalled", "max_iter"]

_MESSAGES: dict[Status, str] = {
    "converged": "converged: the gradient is within the tolerance",
    "diverged": "diverged: the steps are too long, or the function has no lower bound",
    "stalled": "did not converge: no step lowers the value, yet the gradient is not level",
    "max_iter": "did not converge: it ran out of iterations",
}
_BLOW_UP = 1e6  # times the first value: a run that ends at such a peak has diverged
_NEAR_OVERFLOW = 1e150  # beside such a value, a gradient that isn't finite has overflowed


@dataclasses.dataclass(frozen=True)
class Result:
    """Where a minimization went, and how it ended."""

    path: Array
    """The start and then each iterate. It stops short of any at which `f` isn't finite."""
    values: Array
    """The value at each point of the path, on all of the data."""
    gradient: Array
    """The gradient at the last point, on all of the data."""
    status: Status

    @property
    def x(self) -> Any:
        """The last point."""
        return self.path[-1]

    @property
    def fun(self) -> float:
        """The value at the last point."""
        return float(self.values[-1])

    @property
    def iterations(self) -> int:
        """The number of steps in the path."""
        return len(self.path) - 1

    @property
    def converged(self) -> bool:
        """Whether the last point's gradient is within the tolerance."""
        return self.status == "converged"

    @property
    def message(self) -> str:
        """The status, in words."""
        return _MESSAGES[self.status]

    def __repr__(self) -> str:
        return (
            f"Result(status={self.status!r}, iterations={self.iterations}, "
            f"fun={self.fun:.8g}, x={self.x})"
        )


@hides_frames
@takes_numbers
def minimize(
    f: Formula,
    x0: TensorLike,
    method: Optimizer | Search,
    max_iter: int = 100,
    tol: float = 1e-8,
    *,
    data: Any = None,
    batch_size: int | None = None,
    seed: int | None = None,
) -> Result:
    """Minimize `f(x, *data)` from `x0`, until no element of the gradient exceeds `tol` in size.

    `method` is any optimizer, `Newton()`, `Backtracking()` or `ExactLineSearch()`; it is left as
    it was. With `batch_size`, each step sees that many rows, in an order that `seed` fixes.

    >>> newton = pynet.optimize.Newton()
    >>> result = pynet.optimize.minimize(lambda x: pynet.ops.exp(x) - 2 * x, 0.0, newton)
    >>> result.converged, f"{result.x:.4f}"
    (True, '0.6931')
    """
    max_iter = config.check_count("minimize: max_iter", max_iter, 0)
    tol = config.check_range("minimize: tol", tol, 0)
    start = widened(x0).astype(np.float64)
    if not start.size or not np.isfinite(start).all():
        raise ValueError(f"minimize: x0 must hold finite numbers, but is {x0}")
    batches = Batches(data, batch_size, seed)
    if isinstance(method, Optimizer):
        points = _optimizer_points(f, start, method, batches, tol)
    elif isinstance(method, Search):
        points = _search_points(f, start, method, batches, tol)
    else:
        raise TypeError(
            "minimize: method must be an optimizer such as optimizers.SGD(0.1), or Newton(), "
            f"Backtracking() or ExactLineSearch(), not {method!r}"
        )
    with np.errstate(all="ignore"):  # a trial step may overflow; the status reports what matters
        return _follow(points, max_iter, tol)


def _steepness(point: Point) -> float:
    return float(np.abs(point.gradient).max())


def _optimizer_points(
    f: Formula, start: Array, optimizer: Optimizer, batches: Batches, tol: float
) -> Iterator[Point]:
    """Yield the iterates until one is level. One program measures a point and steps from it."""
    # `math` would take a variable for the constant that it holds. A placeholder stops it.
    differentiate(f, graph.placeholder(start.shape, "float64", "x"), batches.whole)
    x = graph.Variable(start, name="x")
    value, gradient = differentiate(f, x, batches.whole)
    direction = differentiate(f, x, batches.batch)[1] if batches.feeds else gradient
    fresh = optimizer.with_state(State(float(optimizer.learning_rate)))
    step = graph.function(batches.feeds, [x, value, gradient], fresh.updates([(direction, x)]))
    for feeds in batches:
        position, height, slope = step(*feeds)
        yield (point := Point(position, float(height), slope))
        if _steepness(point) <= tol:
            return


def _search_points(
    f: Formula, start: Array, search: Search, batches: Batches, tol: float
) -> Iterator[Point]:
    """Yield the iterates until the search finds nothing lower on all of the data."""
    whole = Surface(Objective(f, start.shape, batches.whole))
    on_batch = Objective(f, start.shape, batches.batch, batches.feeds) if batches.feeds else None
    point = whole.at(start)
    for feeds in batches:
        yield point
        if _steepness(point) <= tol:
            following = search.escape(whole, point, tol)
        elif on_batch is None:
            following = search.advance(whole, point)
        else:
            surface = Surface(on_batch, feeds)
            following = whole.at(search.advance(surface, surface.at(point.x)).x)
        if following is point:
            return
        point = following


def _is_finite(point: Point) -> bool:
    return math.isfinite(point.value) and bool(np.isfinite((point.x, point.gradient)).all())


def _is_corner(point: Point, previous: float) -> bool:
    """Say whether a point that isn't finite lacks only its gradient, as the tip of a norm does."""
    return -_NEAR_OVERFLOW < point.value < previous and bool(np.isfinite(point.x).all())


def _follow(points: Iterator[Point], max_iter: int, tol: float) -> Result:
    last = next(points)
    if not _is_finite(last):
        raise ValueError(
            "minimize: f and its gradient must be finite at x0, but they are "
            f"{last.value} and {last.gradient}"
        )
    path, values = [last.x], [last.value]
    status: Status
    for point in points:
        if len(path) > max_iter:
            blown_up = values[-1] == max(values) > _BLOW_UP * max(abs(values[0]), 1)
            status = "diverged" if blown_up else "max_iter"
            break
        is_finite = _is_finite(point)
        if is_finite or _is_corner(point, last.value):
            path.append(point.x)
            values.append(point.value)
            last = point
        if not is_finite:
            status = "stalled" if last is point else "diverged"
            break
    else:
        status = "converged" if _steepness(last) <= tol else "stalled"
    return Result(np.array(path), np.array(values), last.gradient, status)
