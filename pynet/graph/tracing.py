"""What a model's code does besides returning tensors, collected while it runs symbolically."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pynet.graph.leaves import Variable
    from pynet.graph.tensor import Tensor
    from pynet.random import SeedGenerator

_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Trace:
    """Within `with Trace(...)`, assignments and extra losses are recorded, not carried out."""

    def __init__(self, training: bool = False, generator: SeedGenerator | None = None) -> None:
        self.training = training
        self.generator = generator
        """The source of the random numbers that name no seed."""
        self.draws = 0
        self.updates: dict[Variable, Tensor] = {}
        self.increments: dict[Variable, Tensor] = {}
        """What is added to each running total."""
        self.copied: set[Variable] = set()
        """The variables whose values the code took as arrays."""
        self.losses: list[Tensor] = []
        self.layer_inputs: list[tuple[Any, Any]] = []
        """Each layer that was called, with its first argument."""
        self.layer_outputs: list[tuple[str, Tensor]] = []

    def results(self) -> list[tuple[str, Tensor]]:
        """Return all that was recorded, each with words for the code that made it."""
        outputs = [(f'layer "{name}"', output) for name, output in self.layer_outputs]
        others = [*self.losses, *self.updates.values(), *self.increments.values()]
        return outputs + [("a loss, a metric or an update", x) for x in others]

    def __enter__(self) -> Self:
        self._token = _active.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _active.reset(self._token)


class Untraced:
    """Within `with Untraced()`, assignments take effect at once even inside a trace."""

    def __enter__(self) -> None:
        self._token = _active.set(None)

    def __exit__(self, *error: object) -> None:
        _active.reset(self._token)


current = _active.get
"""Returns the trace that is being recorded in this thread, or None."""

revision = 0
"""Moves with any change that could make tracing give another graph. While it stands, none has."""


def note_change() -> int:
    """Move `revision` on, and return it."""
    global revision
    revision += 1
    return revision
