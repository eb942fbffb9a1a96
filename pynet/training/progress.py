"""Shows how a run is going: a live bar where someone is watching, and a line for each epoch."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from pynet import config

_QUICK_SECONDS = 0.1  # a run that ends sooner shows no bar
_REFRESH_SECONDS = 0.1


def format_logs(logs: Mapping[str, Any]) -> str:
    """Return "loss: 0.1234 - accuracy: 0.9876"."""

    def number(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.4e}"

    return " - ".join(f"{name}: {number(value)}" for name, value in logs.items())


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.01 else f"{seconds * 1e3:.2f} ms"


class Progress:
    """`verbose` is 0 for silence, 2 for lines only, and 1 or "auto" for a bar as well."""

    def __init__(
        self, verbose: Any, total: int | None, unit: str = "step", patience: float = _QUICK_SECONDS
    ) -> None:
        self.verbose = config.check_choice("verbose", verbose, "auto", 0, 1, 2)
        watched = "ipykernel" in sys.modules or (sys.stdout is not None and sys.stdout.isatty())
        self._live = watched and verbose in ("auto", 1)
        self._total, self._unit = total, unit
        self._done = 0
        self._bar: Any = None
        self._line_start = time.perf_counter()
        self._next_refresh = self._line_start + patience
        self.title = ""

    def advance(self, count: int, logs: Callable[[], Mapping[str, Any]] = dict) -> None:
        """Note finished work. `logs` is called only when the bar is drawn."""
        self._done += count
        if not self._live or (now := time.perf_counter()) < self._next_refresh:
            return
        self._next_refresh = now + _REFRESH_SECONDS
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self.title,
                total=self._total,
                initial=self._done,
                unit=self._unit,
                file=sys.stdout,
                leave=False,
                dynamic_ncols=True,
            )
        self._bar.n = self._done
        self._bar.set_description_str(self.title, refresh=False)
        self._bar.set_postfix_str(format_logs(logs()))

    def line(self, logs: Mapping[str, Any]) -> None:
        """Print the title, the time since the last line, and the logs."""
        if not self.verbose:
            return
        now = time.perf_counter()
        text = " - ".join(
            filter(None, [self.title, _duration(now - self._line_start), format_logs(logs)])
        )
        if self._bar is None:
            print(text, flush=True)
        else:
            self._bar.write(text, file=sys.stdout)
        self._line_start = now

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
