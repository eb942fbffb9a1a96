"""Code that runs between epochs or batches of `fit`.

Only a callback that defines a method for batches makes the native loop return after each one.
"""

from __future__ import annotations

import csv
import inspect
import math
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pynet import config
from pynet._typing import Array, override

if TYPE_CHECKING:
    from pynet.models.model import Model

__all__ = [
    "CSVLogger", "Callback", "EarlyStopping", "History", "LambdaCallback", "LearningRateScheduler",
    "ReduceLROnPlateau",
]  # fmt: skip

Logs = dict[str, Any]


class Callback:
    """The base class. Override any of the `on_` methods; `self.model` and `self.params` are set."""

    model: Model
    params: dict[str, Any]

    def set_model(self, model: Model) -> None:
        """Note the model that is about to run."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Note the run's `epochs`, `steps` and `verbose`."""
        self.params = params

    def on_train_begin(self, logs: Logs) -> None:
        """Run before the first epoch."""

    def on_train_end(self, logs: Logs) -> None:
        """Run after the last epoch, with its logs."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Run before each epoch, counted from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Run after each epoch and its validation. Entries added to `logs` reach the history."""

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Run before each training batch. `on_batch_begin` is another name for it."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """Run after each training batch, with the epoch's logs so far. Also `on_batch_end`."""

    def on_test_begin(self, logs: Logs) -> None:
        """Run before an evaluation or validation."""

    def on_test_end(self, logs: Logs) -> None:
        """Run after an evaluation or validation."""

    def on_test_batch_begin(self, batch: int, logs: Logs) -> None:
        """Run before each evaluation batch."""

    def on_test_batch_end(self, batch: int, logs: Logs) -> None:
        """Run after each evaluation batch."""

    def on_predict_begin(self, logs: Logs) -> None:
        """Run before `predict`."""

    def on_predict_end(self, logs: Logs) -> None:
        """Run after `predict`."""

    def on_predict_batch_begin(self, batch: int, logs: Logs) -> None:
        """Run before each batch of `predict`."""

    def on_predict_batch_end(self, batch: int, logs: Logs) -> None:
        """Run after each batch of `predict`, with its "outputs" in the logs."""


_EVENTS = [name for name in vars(Callback) if name.startswith("on_")]


class CallbackList:
    """The methods that some callbacks really define, by event."""

    def __init__(
        self, callbacks: Iterable[Callback] | Callback | None, model: Model, **params: Any
    ) -> None:
        self._hooks: dict[str, list[Callable[..., None]]] = {}
        for callback in [callbacks] if isinstance(callbacks, Callback) else callbacks or ():
            if not isinstance(callback, Callback):
                raise TypeError(
                    f"callbacks must be instances of pynet.callbacks.Callback, not {callback!r}"
                )
            callback.set_model(model)
            callback.set_params(params)
            for event in _EVENTS:
                hook = getattr(callback, event)
                if getattr(hook, "__func__", None) is getattr(Callback, event):
                    hook = (
                        getattr(callback, event.replace("train_", ""), None)
                        if "train_batch" in event
                        else None
                    )
                if hook is not None:
                    self._hooks.setdefault(event, []).append(hook)

    def call(self, event: str, *args: Any) -> None:
        """Run each callback's method for an event."""
        for hook in self._hooks.get(event, ()):
            hook(*args)

    def batch_hooks(self, mode: str) -> tuple[list[Callable[..., None]], list[Callable[..., None]]]:
        """Return the methods for before and after each "train", "test" or "predict" batch."""
        return self._hooks.get(f"on_{mode}_batch_begin", []), self._hooks.get(
            f"on_{mode}_batch_end", []
        )


class History(Callback):
    """What `fit` returns: `history` maps each name in the logs to its value in each of `epoch`."""

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []

    @override
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)


class LambdaCallback(Callback):
    """A callback made of functions: `LambdaCallback(on_epoch_end=lambda epoch, logs: ...)`."""

    def __init__(self, **hooks: Callable[..., Any] | None) -> None:
        for event, hook in hooks.items():
            config.check_choice("an event", event, *_EVENTS, "on_batch_begin", "on_batch_end")
            if hook is not None:
                setattr(self, event, hook)


class _Monitor(Callback):
    """Follows one figure in the logs, and knows whether higher or lower is better."""

    _RISING = "acc", "auc", "precision", "recall", "r2", "f1", "true_positives", "true_negatives"
    _FALLING = (
        "loss",
        "error",
        "mae",
        "mse",
        "mape",
        "entropy",
        "hinge",
        "divergence",
        "poisson",
        "huber",
        "false_",
    )

    def __init__(self, monitor: str, mode: str, min_delta: float) -> None:
        self.monitor, self.min_delta = monitor, abs(min_delta)
        self.mode = config.check_choice("mode", mode, "auto", "min", "max")
        self.best: float | None = None

    def _direction(self) -> int:
        if self.mode != "auto":
            return 1 if self.mode == "max" else -1
        # A metric may have any name, so ask for its class first.
        metric = self.model.named_metrics.get(self.monitor.removeprefix("val_"))
        known = config.snake_case(type(metric).__name__) if config.is_built_in(type(metric)) else ""
        for name in (known, self.monitor.lower()):
            rises, falls = (
                any(word in name for word in words) for words in (self._RISING, self._FALLING)
            )
            if rises != falls or name.endswith("loss"):
                return -1 if falls else 1
        raise ValueError(
            f'{type(self).__name__}: say whether {self.monitor!r} should rise or fall, with mode="max" or "min"'
        )

    def _read(self, logs: Logs) -> float | None:
        """Return the figure, or None after an epoch that `validation_freq` skipped."""
        if self.monitor in logs:
            return float(logs[self.monitor])
        if (
            self.params.get("validates")
            and self.monitor.startswith("val_")
            and not any(n.startswith("val_") for n in logs)
        ):
            return None
        advice = (
            "" if self.params.get("validates") else " For val_ figures, give fit validation data."
        )
        raise ValueError(
            f"{type(self).__name__}: monitor={self.monitor!r} is not among {list(logs)}.{advice}"
        )

    def _beats(self, value: float, reference: float | None) -> bool:
        if reference is None:
            return not math.isnan(value)
        return self._direction() * (value - reference) > self.min_delta

    @override
    def on_train_begin(self, logs: Logs) -> None:
        self.best = None
        self.wait = 0


class EarlyStopping(_Monitor):
    """Ends training once a figure has not improved by `min_delta` for `patience` epochs."""

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience, self.verbose, self.baseline = patience, verbose, baseline
        self.restore_best_weights, self.start_from_epoch = restore_best_weights, start_from_epoch
        self.stopped_epoch = self.best_epoch = 0
        self.best_weights: list[Array] | None = None

    @override
    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self.stopped_epoch = self.best_epoch = 0
        self.best_weights = None

    @override
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        value = self._read(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._beats(value, self.best):
            self.best, self.best_epoch = value, epoch
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
            if self._beats(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    @override
    def on_train_end(self, logs: Logs) -> None:
        if self.verbose and self.stopped_epoch:
            print(
                f"Stopped early after epoch {self.stopped_epoch + 1}; the best was {self.best_epoch + 1}."
            )
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)


class ReduceLROnPlateau(_Monitor):
    """Multiplies the learning rate by `factor` once a figure has stalled for `patience` epochs."""

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.factor = config.check_range("factor", factor, 0, 1, below=True)
        self.patience, self.verbose, self.cooldown, self.min_lr = (
            patience,
            verbose,
            cooldown,
            min_lr,
        )

    @override
    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self._resting = 0
        optimizer = self.model.optimizer
        optimizer.adjust_learning_rate(float(optimizer.learning_rate))  # fails now on a schedule

    @override
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        rate = logs["learning_rate"] = float(self.model.optimizer.learning_rate)
        value = self._read(logs)
        if value is None:
            return
        self._resting = max(self._resting - 1, 0)
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self._resting:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                rate = max(rate * self.factor, self.min_lr)
                self.model.optimizer.adjust_learning_rate(rate)
                self._resting, self.wait = self.cooldown, 0
                if self.verbose:
                    print(f"Lowered the learning rate to {rate:g} after epoch {epoch + 1}.")


class LearningRateScheduler(Callback):
    """Before each epoch, sets the learning rate to `schedule(epoch, rate)` or `schedule(epoch)`."""

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose
        self._takes_rate = len(inspect.signature(schedule).parameters) > 1

    @override
    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        optimizer = self.model.optimizer
        rate = (
            self.schedule(epoch, float(optimizer.learning_rate))
            if self._takes_rate
            else self.schedule(epoch)
        )
        optimizer.adjust_learning_rate(rate)
        if self.verbose:
            print(f"The learning rate of epoch {epoch + 1} is {float(rate):g}.")

    @override
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)


class CSVLogger(Callback):
    """Writes each epoch's logs to a CSV file as soon as the epoch ends."""

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        self.filename, self.separator, self.append = filename, separator, append

    @override
    def on_train_begin(self, logs: Logs) -> None:
        with open(
            self.filename, "a+" if self.append else "w+", newline="", encoding="utf-8"
        ) as file:
            file.seek(0)
            self._header = next(csv.reader(file, delimiter=self.separator), [])

    @override
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        row = {"epoch": epoch} | {_as_text(name): logs[name] for name in sorted(logs)}
        with open(self.filename, "a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=self.separator)
            if not self._header:
                skipped = self.params.get("validates") and not any(
                    n.startswith("val_") for n in logs
                )
                later = (
                    [f"val_{name}" for name in sorted(self.model.named_metrics)] if skipped else []
                )
                self._header = [*row, *later]
                writer.writerow(self._header)
            if unknown := [name for name in row if name not in self._header]:
                raise ValueError(
                    f"CSVLogger: {os.fspath(self.filename)} has no columns for {unknown}"
                )
            writer.writerow([_as_text(row.get(name, "NA")) for name in self._header])


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name or a note as a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        else cell
    )
