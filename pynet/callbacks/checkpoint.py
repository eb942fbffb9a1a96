"""Saves the model during training."""

import os
import string
from typing import Any

from pynet import _formats, config
from pynet._atomic import check_replaceable
from pynet._numbers import takes_numbers
from pynet.callbacks.base import Logs
from pynet.callbacks.monitors import Monitor


class ModelCheckpoint(Monitor):
    """Saves the model, or its weights, after each epoch or after every `save_freq` batches.

    `filepath` may hold `{epoch}`, `{batch}` and names from the logs, as in "{val_loss:.2f}.pynet".
    With `save_best_only`, it saves when `monitor` beats its best value, also of earlier calls of
    `fit`. A model or a folder that cannot take a save is refused before the first step.
    """

    @takes_numbers
    def __init__(
        self,
        filepath: _formats.Path,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: int | str = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, 0, 0, verbose)
        self.filepath, self.best = os.fspath(filepath), initial_value_threshold
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self._writer()
        self.save_freq, self._epoch, self._batches = save_freq, 0, 0
        if save_freq != "epoch":
            self._period = config.check_count('save_freq, unless "epoch",', save_freq)
            # Only a callback with this method makes the loop return after each batch.
            vars(self)["on_train_batch_end"] = self._after_batch

    def _writer(self) -> Any:
        return _formats.writer("ModelCheckpoint", self.filepath, self.save_weights_only)

    def on_train_begin(self, logs: Logs = None) -> None:
        if not self.save_weights_only:
            self._writer().check_saveable(self.model)
        fields = [field for _, field, _, _ in string.Formatter().parse(self.filepath) if field]
        wanted = [*fields, self.monitor] if self.save_best_only else fields
        validated = self._fit_validates and self.save_freq == "epoch"
        # Another callback may add any name to the logs, but a metric of validation needs data.
        missing = {f"val_{name}" for name in self.model.metrics_names}.intersection(wanted)
        if missing and not validated:
            raise ValueError(
                f'ModelCheckpoint: {min(missing)!r} needs validation data, and save_freq="epoch"'
            )
        if not self.leads:
            return
        folder = os.path.dirname(self.filepath.partition("{")[0])
        os.makedirs(folder or ".", exist_ok=True)
        check_replaceable(os.path.join(folder, "checkpoint") if fields else self.filepath)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.save_freq == "epoch":
            self._save(logs, epoch=epoch + 1)

    def _after_batch(self, batch: int, logs: Logs = None) -> None:
        self._batches += 1
        if self._batches % self._period == 0:
            self._save(logs, epoch=self._epoch + 1, batch=batch + 1)

    def _save(self, logs: Logs, **position: int) -> None:
        value = self._read(logs) if self.save_best_only else None
        if self.save_best_only and (value is None or not self._beats(value, self.best)):
            return
        if (path := self._path(logs, position)) is None:
            return
        if self.leads:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self.best = self.best if value is None else value
        if self.verbose:
            reason = "" if value is None else f", with the best {self.monitor} so far, {value:.5g}"
            self._say(f"Saved {path} in epoch {position['epoch']}{reason}.")

    def _path(self, logs: Logs, position: dict[str, int]) -> str | None:
        """Return the file's name, or None if it needs a validation that this epoch left out."""
        fields = logs | position
        try:
            return self.filepath.format_map(fields)
        except KeyError as error:
            if error.args[0].startswith("val_") and self._validation_was_skipped(logs):
                return None
            raise ValueError(
                f"ModelCheckpoint: {self.filepath!r} names {error}, which is not among "
                f"{list(fields)}"
            ) from None
