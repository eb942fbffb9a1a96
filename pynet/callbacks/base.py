"""The base class of callbacks, and how the loop finds the methods that they define."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from pynet import config

Logs: TypeAlias = Any
"""A dict from names to figures. The loop always passes one; a subclass's `super()` call may not."""


class Callback:
    """The base class. Override any of the `on_` methods; `self.model` and `self.params` are set."""

    model: Any
    params: dict[str, Any]
    leads = True
    """False on all MPI ranks but the first, which alone should print and write files."""
    _fit_validates = False
    _acts_on_optimizer = False
    _users_may_log = False
    """Whether a callback of the user's runs before this one, and so may add to the logs."""

    def set_model(self, model: Any) -> None:
        """Note the model that is about to run."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Note the run's `epochs`, `steps` and `verbose`."""
        self.params = params

    def _say(self, text: str) -> None:
        if self.leads:
            print(text)

    def _validation_was_skipped(self, logs: Logs) -> bool:
        """Say whether `validation_freq` left out this epoch's validation."""
        return self._fit_validates and "val_loss" not in logs

    def on_train_begin(self, logs: Logs = None) -> None:
        """Run before the first epoch."""

    def on_train_end(self, logs: Logs = None) -> None:
        """Run after the last epoch, with its logs."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Run before each epoch, counted from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Run after each epoch and its validation. Entries added to `logs` reach the history."""

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Run before each training batch."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Run after each training batch, with the epoch's logs so far."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Stand in for `on_train_batch_begin`, under its older name."""

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Stand in for `on_train_batch_end`, under its older name."""

    def on_test_begin(self, logs: Logs = None) -> None:
        """Run before an evaluation or validation."""

    def on_test_end(self, logs: Logs = None) -> None:
        """Run after an evaluation or validation."""

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Run before each evaluation batch."""

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Run after each evaluation batch."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """Run before `predict`."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """Run after `predict`."""

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Run before each batch of `predict`."""

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Run after each batch of `predict`, with its "outputs" in the logs."""


Callbacks: TypeAlias = Iterable[Callback] | Callback | None
Hooks: TypeAlias = list[Callable[..., None]]

_DEFAULTS = {name: method for name, method in vars(Callback).items() if name.startswith("on_")}
_NEWER_NAMES = {"on_batch_begin": "on_train_batch_begin", "on_batch_end": "on_train_batch_end"}


def as_list(callbacks: Callbacks) -> list[Callback]:
    """Return the `callbacks` argument of a model's method as a list."""
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks] * bool(callbacks)
    checked = []
    for callback in listed:
        if not isinstance(callback, Callback):
            raise TypeError(
                f"callbacks must be instances of pynet.callbacks.Callback, not {callback!r}"
            )
        checked.append(callback)
    return checked


def _defined_events(callback: Callback) -> set[str]:
    return {
        _NEWER_NAMES.get(event, event)
        for event, default in _DEFAULTS.items()
        if getattr(getattr(callback, event), "__func__", None) is not default
    }


class CallbackList:
    """The methods that some callbacks really define, by event."""

    def __init__(
        self,
        callbacks: list[Callback],
        model: Any,
        params: dict[str, Any],
        validates: bool | None = None,
        leads: bool = True,
    ) -> None:
        """Only `fit` says whether it `validates`, and whether this process `leads`."""
        self.params = params
        self.ends_on_nan = any(isinstance(x, TerminateOnNaN) for x in callbacks)
        self.on_optimizer = [type(x).__name__ for x in callbacks if x._acts_on_optimizer]
        """The names of those that work on `model.optimizer`."""
        hooks: dict[str, Hooks] = {}
        users_may_log = False
        for callback in callbacks:
            if validates is not None:
                callback._fit_validates, callback.leads = validates, leads
            callback._users_may_log = users_may_log
            users_may_log |= isinstance(callback, LambdaCallback) or not config.is_built_in(
                callback
            )
            callback.set_model(model)
            callback.set_params(params)
            for event in _defined_events(callback):
                hooks.setdefault(event, []).append(getattr(callback, event))
        self._hooks = hooks
        self.train_batch, self.test_batch = self._around("train"), self._around("test")
        """The methods for before each batch, and those for after it."""

    def _around(self, mode: str) -> tuple[Hooks, Hooks]:
        stem = f"on_{mode}_batch"
        return self._hooks.get(f"{stem}_begin", []), self._hooks.get(f"{stem}_end", [])

    def call(self, event: str, *args: Any) -> None:
        """Run each callback's method for an event."""
        for hook in self._hooks.get(event, ()):
            hook(*args)


class History(Callback):
    """What `fit` returns: `history` maps each name in the logs to its value in each of `epoch`."""

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        self.validation_epoch: list[int] = []
        """The epochs that the `val_` names have values for, which `validation_freq` may thin."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.epoch.append(epoch)
        if any(str(name).startswith("val_") for name in logs):
            self.validation_epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)


class TerminateOnNaN(Callback):
    """Makes a `fit` that diverges print why and return, where it would otherwise raise."""


class LambdaCallback(Callback):
    """A callback made of functions: `LambdaCallback(on_epoch_end=lambda epoch, logs: ...)`."""

    def __init__(self, **hooks: Callable[..., Any] | None) -> None:
        for event, hook in hooks.items():
            config.check_choice("LambdaCallback: an event", event, *_DEFAULTS)
            if hook is not None:
                setattr(self, event, hook)
