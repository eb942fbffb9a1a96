"""Hides pynet's frames in the traceback of an error that has passed through users' code."""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])

# What pynet itself calls, or is given data in. Any other module is the user's, installed or not.
_LIBRARIES = sys.stdlib_module_names | {
    "graphviz", "h5py", "matplotlib", "mpi4py", "numpy", "onnx", "pandas", "polars", "pyarrow",
    "safetensors", "scipy", "sklearn", "threadpoolctl", "tqdm",
}  # fmt: skip

_is_enabled = True


def disable_traceback_filtering() -> None:
    """Show pynet's own frames too, in errors that pass through your code."""
    global _is_enabled
    _is_enabled = False


def enable_traceback_filtering() -> None:
    """Hide pynet's own frames in errors that pass through your code. This is the default."""
    global _is_enabled
    _is_enabled = True


def is_traceback_filtering_enabled() -> bool:
    """Say whether errors that pass through your code leave out pynet's own frames."""
    return _is_enabled


def users_line() -> str:
    """Return the file and the line of the innermost code that is running and is the user's."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if (package := _package_of(frame)) != "pynet" and package not in _LIBRARIES:
            return f"{os.path.basename(frame.f_code.co_filename)}, line {number}"
    return "an unknown line"


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def hides_frames(function: _F) -> _F:
    """Declare a function that users call, and that may call their code in turn.

    One that takes only a microsecond or two calls `hide_frames` itself, which costs nothing.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            _on_error(error)
            raise  # a bare one adds no frame

    return cast(_F, wrapper)


def _on_error(error: BaseException) -> None:
    own = error.__traceback__
    hide_frames(error)
    if own is not None and error.__traceback__ is own:  # the wrapper's frame tells nothing
        error.__traceback__ = own.tb_next


def hide_frames(error: BaseException) -> None:
    """Filter the tracebacks of an error and of those that led to it."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending and _is_enabled:
        if (current := pending.pop()) is not None and id(current) not in seen:
            seen.add(id(current))
            current.__traceback__ = _filtered(current.__traceback__)
            pending += current.__cause__, current.__context__


def _filtered(first: TracebackType | None) -> TracebackType | None:
    """Return the entries of users' code and of the libraries that it called, if pynet called it."""
    kept, entry, in_pynet, calls_back = [], first, False, False
    while entry is not None:
        package = _package_of(entry.tb_frame)
        if package not in _LIBRARIES:  # a library's frame goes with its caller's
            calls_back |= in_pynet and package != "pynet"
            in_pynet = package == "pynet"
        if not in_pynet:
            kept.append(entry)
        entry = entry.tb_next
    if not calls_back:
        return first
    for entry, following in zip(kept, [*kept[1:], None], strict=True):
        entry.tb_next = following
    return kept[0]
