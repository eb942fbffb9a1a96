"""The history of a run as a file."""

import csv
import os
from typing import Any

from pynet.callbacks.base import Callback, Logs

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


class CSVLogger(Callback):
    """Writes each epoch's logs to a CSV file as soon as the epoch ends."""

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        self.filename, self.separator, self.append = filename, separator, append

    def on_train_begin(self, logs: Logs = None) -> None:
        if not self.leads:
            return
        mode = "a+" if self.append else "w+"
        with open(self.filename, mode, newline="", encoding="utf-8") as file:
            file.seek(0)
            self._header = next(csv.reader(file, delimiter=self.separator), [])

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if not self.leads:
            return
        row = {"epoch": epoch} | {_as_text(name): logs[name] for name in sorted(logs)}
        lines = []
        if not self._header:
            self._header = [*row, *self._columns_to_come(logs)]
            lines.append(self._header)
        if unknown := [name for name in row if name not in self._header]:
            raise ValueError(f"CSVLogger: {os.fspath(self.filename)} has no columns for {unknown}")
        lines.append([_as_text(row.get(name, "NA")) for name in self._header])
        with open(self.filename, "a", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=self.separator).writerows(lines)

    def _columns_to_come(self, logs: Logs) -> list[str]:
        if not self._validation_was_skipped(logs):
            return []
        return [f"val_{name}" for name in sorted(logs) if name != "learning_rate"]


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name or a note as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
