"""Symbolic graphs: build tensors with `pynet.ops`, differentiate them and compile them."""

from pynet.graph import connections as connections
from pynet.graph import readings as readings
from pynet.graph import tracing as tracing
from pynet.graph.leaves import Variable, constant, placeholder
from pynet.graph.tensor import Tensor

# isort: split
from pynet.graph.autodiff import grad
from pynet.graph.function import Function, Updates, function
from pynet.graph.jacobians import hessian, jacobian

__all__ = [
    "Function",
    "Tensor",
    "Updates",
    "Variable",
    "constant",
    "function",
    "grad",
    "hessian",
    "jacobian",
    "placeholder",
]
