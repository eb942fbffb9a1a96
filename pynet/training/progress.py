"""Shows how a run is going: a live bar where someone is watching, and a line for each epoch."""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from pynet import config

VERBOSITIES = "auto", 0, 1, 2

_REFRESH_SECONDS = 0.1
_NOTEBOOK_COLUMNS = 100
_BAR = "{desc}{n}/{total} |{bar}| {remaining} left{postfix}"
_COUNTER = "{desc}{n} done in {elapsed}{postfix}"


def format_logs(logs: Mapping[str, Any]) -> str:
    """Return "loss: 0.1234 - accuracy: 0.9876"."""
    return " - ".join(f"{name}: {_number(value)}" for name, value in logs.items())


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.4e}"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.01 else f"{seconds * 1e3:.2f} ms"


def _columns() -> int | None:
    """Return the width of a line that can be redrawn, or None if the output goes to a log."""
    if sys.stdout is not None and sys.stdout.isatty():
        import shutil

        return shutil.get_terminal_size().columns - 1
    return _NOTEBOOK_COLUMNS if sys.stdout is not None and "ipykernel" in sys.modules else None


class Progress:
    """`verbose` is 0 for silence, 2 for lines only, and 1 or "auto" for a bar as well.

    The bar appears once a pass has lasted `patience` seconds, so a quick one costs nothing.
    """

    def __init__(self, verbose: Any, total: int | None, patience: float = _REFRESH_SECONDS) -> None:
        self._verbose = config.check_choice("verbose", verbose, *VERBOSITIES)
        self._live = verbose in ("auto", 1)
        self._total, self._patience = total, patience
        self._drawn = 0  # the width of the bar that is showing
        self.start()

    def start(self, epoch: tuple[int, int] | None = None) -> None:
        """Begin a pass, which may be an epoch: (its number, the last number)."""
        self._epoch, self._done = epoch, 0
        self._started = time.perf_counter()
        self._next_refresh = self._started + self._patience

    def _title(self) -> str:
        return "Epoch {}/{} - ".format(*self._epoch) if self._epoch else ""

    def advance(self, count: int, logs: Callable[[], Mapping[str, Any]] = dict) -> None:
        """Note finished work. `logs` is called only when the bar is drawn."""
        self._done += count
        if self._live and (now := time.perf_counter()) >= self._next_refresh:
            self._next_refresh = now + _REFRESH_SECONDS
            if (columns := _columns()) is None:
                self._live = False
            else:
                self._draw(columns, now - self._started, format_logs(logs()))

    def _draw(self, columns: int, seconds: float, figures: str) -> None:
        from tqdm import tqdm

        total = self._total if self._total and self._done <= self._total else 0
        encoding = getattr(sys.stdout, "encoding", None) or ""
        text = tqdm.format_meter(
            self._done,
            total,
            seconds,
            ncols=columns,
            prefix=self._title(),
            ascii=not encoding.lower().startswith("utf"),
            bar_format=_BAR if total else _COUNTER,
            postfix=figures,
        )
        print("\r" + text.ljust(self._drawn), end="", flush=True)
        self._drawn = len(text)

    def clear(self) -> None:
        """Erase the bar, so that whatever is printed next starts on a clean line."""
        if self._drawn:
            print("\r" + " " * self._drawn + "\r", end="", flush=True)
            self._drawn = 0

    def line(self, logs: Mapping[str, Any]) -> None:
        """Print the epoch, the time that the pass took, and the logs."""
        if self._verbose:
            self.clear()
            duration = _duration(time.perf_counter() - self._started)
            print(f"{self._title()}{duration} - {format_logs(logs)}", flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()
