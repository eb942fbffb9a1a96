"""Records the path of a minimization, and judges how it ended."""

import dataclasses
from typing import Any, Literal

import numpy as np

from pynet._typing import Array
from pynet.optimize.objective import Point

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


class Recorder:
    """Takes the iterates of a method one by one, and says when to stop."""

    last: Point

    def __init__(self, max_iter: int, tol: float) -> None:
        self.max_iter, self.tol = max_iter, tol
        self.path: list[Array] = []
        self.values: list[float] = []
        self.status: Status | None = None
        """Why the method has to stop, once it has."""

    def add(self, point: Point) -> bool:
        """Note the start or the next iterate, and say whether the method may go on."""
        values = self.values
        if not values and not point.is_finite:
            raise ValueError(
                "minimize: f and its gradient must be finite at x0, but they are "
                f"{point.value} and {point.gradient}"
            )
        if len(values) > self.max_iter:
            blown_up = values[-1] == max(values) > _BLOW_UP * max(abs(values[0]), 1)
            self.status = "diverged" if blown_up else "max_iter"
            return False
        is_finite = point.is_finite
        if is_finite or _is_corner(point, self.last.value):
            self.path.append(point.x)
            values.append(point.value)
            self.last = point
        if not is_finite:
            self.status = "stalled" if self.last is point else "diverged"
        return is_finite

    def lowest(self) -> Array:
        """Return the last of the points with the least value."""
        return self.path[len(self.values) - 1 - int(np.argmin(self.values[::-1]))]

    def result(self) -> Result:
        """Return the result, once the method has been stopped or has no further iterate."""
        status = self.status or ("converged" if self.last.steepness <= self.tol else "stalled")
        return Result(np.array(self.path), np.array(self.values), self.last.gradient, status)


def _is_corner(point: Point, previous: float) -> bool:
    """Say whether a point that isn't finite lacks only its gradient, as the tip of a norm does."""
    return -_NEAR_OVERFLOW < point.value < previous and bool(np.isfinite(point.x).all())
