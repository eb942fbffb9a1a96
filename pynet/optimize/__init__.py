"""Classical optimization of functions that are written with `pynet.ops`, in float64."""

from pynet import _missing
from pynet.optimize.averages import ewma, moving_average
from pynet.optimize.descent import minimize
from pynet.optimize.lbfgs import LBFGS
from pynet.optimize.objective import value_and_grad
from pynet.optimize.result import Result
from pynet.optimize.searches import Backtracking, ExactLineSearch, Newton

__all__ = [
    "LBFGS",
    "Backtracking",
    "ExactLineSearch",
    "Newton",
    "Result",
    "ewma",
    "minimize",
    "moving_average",
    "value_and_grad",
]

_missing.explain_in(__name__)
