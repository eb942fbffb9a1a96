"""Penalties on weights or activity, which are added to the loss."""

from typing import Any

from pynet import config, ops
from pynet._typing import TensorLike
from pynet.ir.tensor import Tensor

__all__ = ["L1", "L1L2", "L2", "Regularizer", "get", "l1", "l1_l2", "l2"]


class Regularizer(config.Configurable):
    """A penalty. Subclass it and define `__call__(x)`, or pass any function of one tensor."""

    def __call__(self, x: TensorLike) -> Any:
        """Return the penalty on x, a scalar."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(x)")


class L1L2(Regularizer):
    """l1 * sum(|x|) + l2 * sum(x²)."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1 = config.check_range("l1", l1, 0)
        self.l2 = config.check_range("l2", l2, 0)

    def __call__(self, x: TensorLike) -> Any:
        if not isinstance(x, Tensor):
            x = ops.multiply(x, 1.0)  # narrow integers would wrap around
        if not self.l1:
            return self.l2 * ops.sum(ops.square(x))
        penalty = self.l1 * ops.sum(ops.abs(x))
        return penalty + self.l2 * ops.sum(ops.square(x)) if self.l2 else penalty


class L1(L1L2):
    """l1 * sum(|x|)."""

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """l2 * sum(x²)."""

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


l1, l2, l1_l2 = L1, L2, L1L2
_BY_NAME = {"l1": L1, "l2": L2, "l1_l2": L1L2}


def get(identifier: Any) -> Any:
    """Return the regularizer that a name, a config or a function stands for. None is None."""
    found = None if identifier is None else config.resolve("regularizer", identifier, _BY_NAME)
    if isinstance(identifier, str) and type(found) is L1L2:
        return L1L2(0.01, 0.01)  # the class's own defaults would penalize nothing
    return found
