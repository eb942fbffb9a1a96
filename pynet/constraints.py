"""Projections that are applied to a weight after each update."""

from collections.abc import Sequence
from typing import Any

from pynet import config, ops
from pynet._typing import TensorLike

__all__ = [
    "Constraint", "MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm", "get", "max_norm", "min_max_norm",
    "non_neg", "unit_norm",
]  # fmt: skip

_EPSILON = 1e-7


class Constraint(config.Configurable):
    """A projection. Subclass it and define `__call__(w)`, or pass any function of one tensor."""

    def __call__(self, w: TensorLike) -> Any:
        """Return the allowed value that replaces w."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(w)")


class NonNeg(Constraint):
    """Sets negative weights to zero."""

    def __call__(self, w: TensorLike) -> Any:
        return ops.relu(w)


class MaxNorm(Constraint):
    """Shrinks the vectors along `axis` that are longer than `max_value`."""

    def __init__(self, max_value: float = 2, axis: int | Sequence[int] = 0) -> None:
        self.max_value, self.axis = max_value, axis

    def __call__(self, w: TensorLike) -> Any:
        norms = ops.norm(w, axis=self.axis, keepdims=True)
        return w * (ops.minimum(norms, self.max_value) / (norms + _EPSILON))


class MinMaxNorm(Constraint):
    """Moves the vectors' length along `axis` into a range, by the fraction `rate` of the way."""

    def __init__(
        self,
        min_value: float = 0.0,
        max_value: float = 1.0,
        rate: float = 1.0,
        axis: int | Sequence[int] = 0,
    ) -> None:
        self.min_value, self.max_value, self.rate, self.axis = min_value, max_value, rate, axis

    def __call__(self, w: TensorLike) -> Any:
        norms = ops.norm(w, axis=self.axis, keepdims=True)
        wanted = norms + self.rate * (ops.clip(norms, self.min_value, self.max_value) - norms)
        return w * (wanted / (norms + _EPSILON))


class UnitNorm(Constraint):
    """Gives the vectors along `axis` length 1."""

    def __init__(self, axis: int | Sequence[int] = 0) -> None:
        self.axis = axis

    def __call__(self, w: TensorLike) -> Any:
        return w / (ops.norm(w, axis=self.axis, keepdims=True) + _EPSILON)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
_BY_NAME = config.public(globals(), "Constraint")


def get(identifier: Any) -> Any:
    """Return the constraint that a name, a config or a function stands for. None is None."""
    return None if identifier is None else config.resolve("constraint", identifier, _BY_NAME)
