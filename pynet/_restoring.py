"""What changes while a model is rebuilt from a file.

Weights skip their initializers, since their values follow. No seed and no default name is used up.
Whoever makes an array whose size the file declares must `claim` it first.
"""

from collections import Counter
from contextvars import ContextVar
from typing import Self

_active: ContextVar["Restoring | None"] = ContextVar("restoring", default=None)
_SPARE_NUMBERS = 1 << 24  # for tables that follow from settings, and so are not in the file


class Restoring:
    """Within `with Restoring(numbers)`, a model is rebuilt from a file with that many numbers."""

    def __init__(self, numbers: int) -> None:
        self.numbers_left = numbers + _SPARE_NUMBERS
        self.names_given: Counter[str] = Counter()

    def __enter__(self) -> Self:
        self._token = _active.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _active.reset(self._token)


current = _active.get
"""Returns the `Restoring` of this thread, or None."""


def claim(count: int, what: str) -> None:
    """Refuse an array that is too large for the file from which a model is being rebuilt."""
    if (restoring := current()) is not None:
        restoring.numbers_left -= max(count, 0)
        if restoring.numbers_left < 0:
            raise ValueError(f"{what} would take {count} numbers, more than the file holds")
