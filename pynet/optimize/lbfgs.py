"""L-BFGS, by SciPy, which is imported on first use."""

import contextlib
import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pynet import _extras, config
from pynet._typing import Array
from pynet.optimize.objective import Evaluator, Point
from pynet.optimize.result import Recorder
from pynet.optimize.searches import rise


@dataclasses.dataclass(frozen=True)
class LBFGS:
    """A quasi-Newton method, which estimates the curvature from its last `history_size` steps.

    Each step tries at most `max_line_search` points along its line. It needs SciPy.
    """

    history_size: int = 10
    max_line_search: int = 20

    def __post_init__(self) -> None:
        for name in "history_size", "max_line_search":
            count = config.check_count(f"LBFGS: {name}", getattr(self, name))
            object.__setattr__(self, name, count)


def run_scipy(
    value_and_gradient: Callable[[Array], tuple[float, Array]],
    start: Array,
    options: Mapping[str, Any],
    goes_on: Callable[[Array, float], bool],
) -> Any:
    """Return the result of SciPy's L-BFGS-B. `goes_on` gets each iterate and its value."""
    _extras.require("scipy", 'run L-BFGS (the extra "optimize" brings it)')
    minimize = importlib.import_module("scipy.optimize").minimize

    def callback(intermediate_result: Any) -> None:  # SciPy goes by this parameter's name
        if not goes_on(intermediate_result.x, intermediate_result.fun):
            raise StopIteration

    # After SciPy's small products, BLAS's threads would spin on the cores that the function needs.
    pools = _thread_pools()
    with pools.limit(limits=1, user_api="blas") if pools else contextlib.nullcontext():
        return minimize(
            value_and_gradient, start, (), "L-BFGS-B", True, callback=callback, options={**options}
        )


@functools.cache  # finding them takes milliseconds
def _thread_pools() -> Any:
    try:
        return importlib.import_module("threadpoolctl").ThreadpoolController()
    except ModuleNotFoundError:  # it only saves time
        return None


def descend(method: LBFGS, objective: Evaluator, start: Array, recorder: Recorder) -> None:
    """Give the recorder the iterates, until one is level or none is lower."""
    # The recorder counts the iterations, and only the gradient tells of convergence.
    options = {"maxiter": sys.maxsize, "maxfun": sys.maxsize, "ftol": 0, "gtol": recorder.tol}
    options |= {"maxcor": method.history_size, "maxls": method.max_line_search}
    recorder.add(objective(start))
    # SciPy gives up when a line search fails or rounding hides the descent. A new run, which
    # measures values from where the last one ended, often gets further.
    while recorder.status is None and recorder.last.steepness > recorder.tol:
        run = _Run(objective, recorder)
        with contextlib.suppress(_NoWayOn):
            run_scipy(run.evaluate, run.origin.x.ravel(), options, run.goes_on)
        if recorder.last is run.origin:
            return


class _NoWayOn(Exception):
    """A trial point is lower but not finite: `f` has no lower bound, or no gradient there."""


class _Run:
    """What one run of SciPy's calls back."""

    def __init__(self, objective: Evaluator, recorder: Recorder) -> None:
        self._objective, self._recorder = objective, recorder
        self.origin = self._latest = recorder.last

    def _at(self, x: Array) -> Point:
        if not np.array_equal(x, self._latest.x.ravel()):
            self._latest = self._objective(x.reshape(self.origin.x.shape).copy())  # SciPy reuses x
        return self._latest

    def evaluate(self, x: Array) -> tuple[float, Array]:
        """Return the value at a trial point, less that at the origin, and the gradient."""
        trial, last = self._at(x), self._recorder.last
        if trial.is_finite:
            return rise(self.origin, trial), trial.gradient.flatten()
        if trial.value < last.value:
            self._recorder.add(trial)
            raise _NoWayOn
        # NaN or infinity would end SciPy's search. From a slope that has turned up, it backs away.
        climb = abs(float(np.vdot(last.gradient, trial.x - last.x)))
        return rise(self.origin, last) + climb, -last.gradient.flatten()

    def goes_on(self, x: Array, _: float) -> bool:
        """Record an iterate, unless it is no lower than the last, as a failed search's may be."""
        point = self._at(x)
        return rise(self._recorder.last, point) < 0 and self._recorder.add(point)
