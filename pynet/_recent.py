"""A bounded cache, for where the key is not simply a function's arguments."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Value = TypeVar("_Value")

_BYTES = 32 << 20


class Recent(dict[Hashable, _Value]):
    """The latest `count` entries that were given to `keep`. Threads may share it.

    Given a way to find an entry's bytes, it keeps older ones too, up to 32 MB in all.
    """

    def __init__(self, count: int, bytes_of: Callable[[_Value], int] | None = None) -> None:
        self._count, self._bytes_of = count, bytes_of

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._count, self._bytes_of)  # a copy starts empty

    def keep(self, key: Hashable, value: _Value) -> _Value:
        """Add an entry, and return its value."""
        self.pop(key, None)
        self[key], total = value, 0
        for age, (old_key, old) in enumerate(reversed(list(self.items()))):
            total += self._bytes_of(old) if self._bytes_of else _BYTES
            if age >= self._count and total > _BYTES:
                self.pop(old_key, None)
        return value
