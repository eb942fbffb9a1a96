"""Checks of single arguments, with errors that repeat the bad value."""

from typing import Any

import numpy as np

from pynet._numbers import plain, whole


def check_range(
    name: str, value: Any, low: float, high: float = float("inf"), *, below: bool = False
) -> float:
    """Return a setting as a float in [low, high], or in [low, high) if it must be `below`."""
    value = plain(value)
    number = not isinstance(value, str) and hasattr(value, "__float__")
    below = below or high == float("inf")
    if not number or not low <= float(value) <= high or (below and float(value) == high):
        end = ")" if below else "]"
        raise ValueError(f"{name} must be a number in [{low:g}, {high:g}{end}, not {value!r}")
    return float(value)


def check_choice(name: str, value: Any, *choices: Any) -> Any:
    """Return a setting that is one of the choices."""
    if (value := plain(value)) not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return a setting as an integer of at least `least`. A whole float counts as one."""
    value = value if type(value) is int else whole(value)
    is_integer = hasattr(value, "__index__") and not isinstance(value, bool | np.ndarray)
    if not is_integer or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_off(owner: str, name: str, value: Any, off: Any = None, advice: str = "") -> None:
    """Raise unless an argument that pynet lacks has the value that turns it off."""
    value = plain(value)
    unset = value is None or (value is False and not off)
    if not unset and not (isinstance(value, int | float | str) and value == off):
        raise ValueError(f"{owner}: {name}={value!r} is not supported. {advice}".rstrip())
