"""Classical optimization of functions that are written with `pynet.ops`, in float64."""

from pynet import _missing
from pynet.optimize.averages import ewma, moving_average
from pynet.optimize.descent import Result, minimize
from pynet.optimize.objective import value_and_grad
from pynet.optimize.searches import Backtracking, ExactLineSearch, Newton

__all__ = [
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
