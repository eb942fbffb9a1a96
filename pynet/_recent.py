"""A bounded cache, for where the key is not simply a function's arguments."""

from collections.abc import Hashable
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class Recent(dict[Hashable, _Value]):
    """The latest `most` entries that were given to `keep`. Threads may share it."""

    def __init__(self, most: int) -> None:
        self._most = most

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._most,)  # a copy starts empty

    def keep(self, key: Hashable, value: _Value) -> _Value:
        """Add an entry, and return its value."""
        self[key] = value
        for old in list(self)[: -self._most]:
            self.pop(old, None)
        return value
