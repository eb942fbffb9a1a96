"""Symbolic graphs: build tensors with `pynet.ops`, differentiate them and compile them."""

from pynet.graph import values
from pynet.graph.autodiff import grad
from pynet.graph.evaluation import evaluate
from pynet.graph.function import Function, Updates, function
from pynet.graph.jacobians import hessian, jacobian
from pynet.ir.leaves import Variable, constant, placeholder
from pynet.ir.tensor import Tensor, library

__all__ = [
    "Function", "Tensor", "Updates", "Variable", "constant", "function", "grad", "hessian",
    "jacobian", "placeholder",
]  # fmt: skip

vars(library).update(evaluate=evaluate, function=function)
vars(library).update(
    {name: vars(values)[name] for name in ("is_eager", "peek", "read", "settled", "truth", "value")}
)
