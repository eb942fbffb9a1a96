"""Names: how those of classes are spelled elsewhere, and which ones a package offers."""

import re
from collections.abc import Mapping
from typing import Any


def snake_case(name: str) -> str:
    """Spell a class's name as Keras does for its objects: MaxPooling2D → max_pooling2d."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", name).lower()


def exported(namespace: Mapping[str, Any]) -> list[str]:
    """Return the `__all__` of a package that gathers the `__all__` of its modules."""
    own = (name for name, x in namespace.items() if callable(x) and "pynet" in x.__module__)
    return sorted(name for name in own if name[0] != "_")
