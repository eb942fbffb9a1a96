"""Methods that try points along a line before they take a step."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from pynet._typing import Array
from pynet.optimize.objective import Evaluator, Point

_VALUE_NOISE = 1e-13  # relative: values that are closer than this may differ by rounding alone
_LEAST_CURVATURE = 1e-14  # relative to the largest: below this an eigenvalue is rounding
_CLEAR_CURVATURE = 1e-6  # relative to the largest: beyond this an eigenvalue's sign is certain
_FLAT_SLOPE = 1e-10  # relative to the slope at the start of a line
_FEELERS = [side / 4**n for n in range(10) for side in (1, -1)]  # steps to try where f is flat


class Surface(NamedTuple):
    """An objective on one batch."""

    objective: Evaluator
    feeds: tuple[Array, ...] = ()

    def at(self, x: Array) -> Point:
        """Return the value and the gradient at `x`."""
        return self.objective(x, *self.feeds)

    def curvatures(self, x: Array) -> tuple[Array, Array]:
        """Return the Hessian's rising eigenvalues and its eigenvectors; zeros, if it has none."""
        hessian = self.objective.hessian(x, *self.feeds)
        values, vectors = np.linalg.eigh(np.where(np.isfinite(hessian).all(), hessian, 0))
        return values, vectors


class Search:
    """A way to find a lower point. It keeps no state, so one object serves any number of runs."""

    def advance(self, surface: Surface, start: Point) -> Point:
        """Return the next point, or `start` itself if no lower one can be found."""
        raise NotImplementedError

    def escape(self, surface: Surface, start: Point, tol: float) -> Point:
        """Return a point below one that is level within `tol`, or `start` to settle there."""
        return start


@dataclasses.dataclass(frozen=True)
class Backtracking(Search):
    """Gradient descent whose step α starts at `step` in each iteration.

    α is multiplied by `shrink` until `f(x - α∇f) <= f(x) - α/2 ‖∇f‖²`.
    """

    step: float = 1.0
    shrink: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.step < math.inf:
            raise ValueError(f"Backtracking: step must be positive and finite, not {self.step}")
        if not 0 < self.shrink < 1:
            raise ValueError(f"Backtracking: shrink must lie between 0 and 1, not {self.shrink}")

    def advance(self, surface: Surface, start: Point) -> Point:
        return _backtrack(surface, start, -self.step * start.gradient, self.shrink, fraction=0.5)


@dataclasses.dataclass(frozen=True)
class Newton(Search):
    """Newton's method, safeguarded so that every step goes downhill.

    It takes the Hessian's eigenvalues by their size, halves a step until the value falls, and
    leaves a maximum or a saddle along the direction that curves down most. Where the Hessian is
    too flat to tell, it tries steps along the direction that curves least.
    """

    def advance(self, surface: Surface, start: Point) -> Point:
        curvatures, axes = surface.curvatures(start.x)
        sizes = np.abs(curvatures)
        sizes = np.maximum(sizes, _LEAST_CURVATURE * sizes.max() or 1.0)
        move = -axes @ (start.gradient.ravel() @ axes / sizes)
        return _backtrack(surface, start, move.reshape(start.x.shape), shrink=0.5, fraction=1e-4)

    def escape(self, surface: Surface, start: Point, tol: float) -> Point:
        curvatures, axes = surface.curvatures(start.x)
        clear = _CLEAR_CURVATURE * np.abs(curvatures).max()
        if curvatures[0] > clear:
            return start
        move = axes[:, 0].reshape(start.x.shape)
        if curvatures[0] >= -clear:
            return _feel_for_a_drop(surface, start, move, tol)
        move = -move if _slope(start, move) > 0 else move
        end = _backtrack(surface, start, move, shrink=0.5, fraction=1e-4)
        return end if rise(start, end) < 0 else start


@dataclasses.dataclass(frozen=True)
class ExactLineSearch(Search):
    """Gradient descent that goes to a minimum along each line, where the slope is zero."""

    def advance(self, surface: Surface, start: Point) -> Point:
        steepest = np.abs(start.gradient).max()
        if not steepest:
            return start
        direction = -start.gradient / steepest
        low, length = start, 1.0
        while _still_falling(low, high := surface.at(start.x + length * direction), direction):
            low, length = high, 4 * length
        if high.value == -math.inf or length == math.inf:
            return high
        return _close_in(surface, low, high, direction, -_FLAT_SLOPE * _slope(start, direction))


def _slope(point: Point, direction: Array) -> float:
    return float(np.vdot(point.gradient, direction))


def rise(start: Point, end: Point) -> float:
    """Return the change in value. Where rounding would swamp it, it comes from the slopes."""
    change = end.value - start.value
    if abs(change) <= _VALUE_NOISE * abs(start.value):
        move = end.x - start.x
        return (_slope(start, move) + _slope(end, move)) / 2
    return change


def _backtrack(
    surface: Surface, start: Point, move: Array, shrink: float, fraction: float
) -> Point:
    """Shrink a move until the value falls by that fraction of what the gradient promises."""
    finite, tries = np.nan_to_num(move), 0
    while (start.x + (step := shrink**tries * finite) != start.x).any():
        end = surface.at(start.x + step)
        if rise(start, end) <= fraction * _slope(start, step):
            return end
        tries += 1
    return start


def _feel_for_a_drop(surface: Surface, start: Point, axis: Array, tol: float) -> Point:
    """Return a point along a unit axis that is further down than a level slope leads, if any."""
    level = abs(_slope(start, axis)) + tol
    for length in _FEELERS:
        end = surface.at(start.x + length * axis)
        if end.value < start.value - level * abs(length) - _VALUE_NOISE * abs(start.value):
            return end
    return start


def _still_falling(low: Point, trial: Point, direction: Array) -> bool:
    return -math.inf < rise(low, trial) <= 0 and _slope(trial, direction) < 0


def _close_in(surface: Surface, low: Point, high: Point, direction: Array, flat: float) -> Point:
    """Return a minimum between `low`, where the line falls, and `high`, which lies beyond one."""
    bisect = False
    while True:
        down, up = _slope(low, direction), _slope(high, direction)
        # The secant is exact on a quadratic; bisecting in turn bounds the work on anything else.
        fraction = down / (down - up) if 0 <= up < math.inf and down < 0 and not bisect else 0.5
        x = low.x + fraction * (high.x - low.x)
        if fraction == 0.5 and (np.array_equal(x, low.x) or np.array_equal(x, high.x)):
            return low
        trial, bisect = surface.at(x), not bisect
        if abs(_slope(trial, direction)) <= flat and rise(low, trial) <= 0:
            return trial
        low, high = (trial, high) if _still_falling(low, trial, direction) else (low, trial)
