"""The default names of layers: dense, dense_1, dense_2 and so on."""

import re
from collections import Counter

from pynet import _restoring, config

_names_given: Counter[str] = Counter()


def reset_names() -> None:
    """Start the numbering in default names again."""
    _names_given.clear()


def default_name(kind: type) -> str:
    """Return the next name for a layer of this class."""
    stem, restoring = config.snake_case(kind.__name__), _restoring.current()
    given = _names_given if restoring is None else restoring.names_given
    given[stem] += 1
    return stem if given[stem] == 1 else f"{stem}_{given[stem] - 1}"


def reserve_name(kind: type, name: str) -> None:
    """Keep the default name of a layer that was made elsewhere from being given out again."""
    stem = config.snake_case(kind.__name__)
    if match := re.fullmatch(rf"{stem}(?:_(\d{{1,9}}))?", name):
        _names_given[stem] = max(_names_given[stem], int(match[1] or 0) + 1)
