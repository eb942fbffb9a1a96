"""Optimizers. Each is a few lines of graph expressions that run inside the native step."""

from typing import Any

from pynet import config
from pynet.optimizers import schedules
from pynet.optimizers.base import Optimizer
from pynet.optimizers.rules import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lamb,
    Lion,
    Nadam,
    RMSprop,
)

__all__ = [
    "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lamb", "Lion", "Nadam", "Optimizer",
    "RMSprop", "get", "schedules",
]  # fmt: skip

_BY_NAME = config.public(globals(), "Optimizer")


def get(identifier: Any) -> Optimizer:
    """Return the optimizer that a name or a config stands for."""
    found = config.resolve("optimizer", identifier, _BY_NAME)
    if not isinstance(found, Optimizer):
        raise TypeError(f"cannot use {identifier!r} as optimizer")
    return found
