"""Callbacks that act when a figure in the logs stops improving."""

import math

from pynet import config, losses, metrics
from pynet._numbers import takes_numbers
from pynet._typing import Array
from pynet.callbacks.base import Callback, Logs
from pynet.graph import Variable
from pynet.ir import dtypes
from pynet.ir.leaves import assign_all

_RISING = (
    "acc", "auc", "precision", "recall", "r2", "f1", "true_positives", "true_negatives",
    "similarity",
)  # fmt: skip
_FALLING = (
    "loss", "error", "mae", "mse", "mape", "msle", "bce", "entropy", "hinge", "divergence", "kld",
    "poisson", "huber", "cosh", "false_",
)  # fmt: skip


def _direction_by_name(name: str) -> int:
    """Return 1 if a figure of that name should rise, -1 if it should fall, and 0 if in doubt."""
    if name.endswith("loss"):
        return -1
    return any(word in name for word in _RISING) - any(word in name for word in _FALLING)


def _is_a_loss(function: object) -> bool:
    return isinstance(function, losses.Loss) or function is losses.cosine_similarity


class Monitor(Callback):
    """Follows one figure in the logs, and knows whether higher or lower is better."""

    _has_seen = False
    _complaint: str | None = None

    @takes_numbers
    def __init__(
        self, monitor: str, mode: str, min_delta: float, patience: float, verbose: int
    ) -> None:
        self.monitor, self.min_delta, self.verbose = monitor, abs(min_delta), verbose
        self.mode = config.check_choice("mode", mode, "auto", "min", "max")
        self.patience = (
            patience if patience == math.inf else config.check_range("patience", patience, 0)
        )
        self._reset()

    def _reset(self) -> None:
        self.best: float | None = None
        self.wait = 0
        self._direction = {"auto": 0, "min": -1, "max": 1}[self.mode]

    def on_train_begin(self, logs: Logs = None) -> None:
        self._reset()

    def _read(self, logs: Logs) -> float | None:
        """Return the figure, or None if it is logged only now and then."""
        if self.monitor in logs:
            self._has_seen, self._complaint = True, None
            self._direction = self._direction or self._find_direction()
            return float(logs[self.monitor])
        of_validation = self.monitor.startswith("val_")
        if of_validation and self._validation_was_skipped(logs):
            return None
        advice = " Give fit validation data." if of_validation and not self._fit_validates else ""
        problem = (
            f"{type(self).__name__}: monitor={self.monitor!r} is not among {list(logs)}.{advice}"
        )
        if not self._users_may_log:
            raise ValueError(problem)
        self._complaint = None if self._has_seen else problem
        return None

    def on_train_end(self, logs: Logs = None) -> None:
        complaint, self._complaint = self._complaint, None
        if complaint is not None:
            raise ValueError(complaint)

    def _find_direction(self) -> int:
        # A metric may have any name, so ask its class first.
        metric = self.model.named_metrics.get(self.monitor.removeprefix("val_"))
        if isinstance(metric, metrics.MeanMetricWrapper) and _is_a_loss(metric.fn):
            return -1  # the loss "cosine_similarity" too, which is minus the metric
        kind = type(metric)
        class_name = config.snake_case(kind.__name__) if config.is_built_in(kind) else ""
        direction = _direction_by_name(class_name) or _direction_by_name(self.monitor.lower())
        if not direction:
            raise ValueError(
                f"{type(self).__name__}: say whether {self.monitor!r} should rise or fall, with "
                'mode="max" or "min"'
            )
        return direction

    def _beats(self, value: float, reference: float | None) -> bool:
        if reference is None:
            return not math.isnan(value)
        return self._direction * (value - reference) > self.min_delta


class EarlyStopping(Monitor):
    """Ends training once a figure has not improved by `min_delta` for `patience` epochs.

    >>> model = pynet.Sequential([pynet.layers.Dense(1)])
    >>> model.compile(pynet.optimizers.SGD(0.0), "mse")  # learns nothing
    >>> stop = pynet.callbacks.EarlyStopping("loss", patience=2)
    >>> model.fit([[1]], [2], epochs=100, callbacks=[stop], verbose=0).epoch
    [0, 1, 2]
    """

    @takes_numbers
    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: float = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: float = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.baseline, self.start_from_epoch = baseline, start_from_epoch
        self.restore_best_weights = restore_best_weights

    def _reset(self) -> None:
        super()._reset()
        self.stopped_epoch = self.best_epoch = 0
        self.best_weights: list[Array] | None = None
        self._best_state: dict[Variable, Array] = {}

    def _keep_weights(self) -> None:
        """Copy the weights with the state that goes with them, such as BatchNormalization's."""
        self.best_weights = self.model.get_weights()
        state = (x for layer in self.model.walk() for x in layer._state)
        # The integers are random generators, which go on from where they are.
        self._best_state = {x: x.numpy() for x in state if x.dtype in dtypes.FLOATS}

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        value = self._read(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._beats(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self._keep_weights()
            if self._beats(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    def on_train_end(self, logs: Logs = None) -> None:
        if self.verbose and self.stopped_epoch:
            last, best = self.stopped_epoch + 1, self.best_epoch + 1
            self._say(f"Stopped early after epoch {last}; the best was {best}.")
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            assign_all(self._best_state)
        super().on_train_end(logs)


class ReduceLROnPlateau(Monitor):
    """Multiplies the learning rate by `factor` once a figure has stalled for `patience` epochs."""

    _acts_on_optimizer = True

    @takes_numbers
    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: float = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: float = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.factor = config.check_range("factor", factor, 0, 1, below=True)
        self.cooldown, self.min_lr = cooldown, min_lr

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        self._resting = 0.0
        optimizer = self.model.optimizer
        optimizer.adjust_learning_rate(float(optimizer.learning_rate))  # fails now on a schedule

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        rate = logs["learning_rate"] = float(self.model.optimizer.learning_rate)
        if (value := self._read(logs)) is None:
            return
        self._resting = max(self._resting - 1, 0)
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self._resting:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                self._lower(max(rate * self.factor, self.min_lr), epoch)

    def _lower(self, rate: float, epoch: int) -> None:
        self.model.optimizer.adjust_learning_rate(rate)
        self._resting, self.wait = self.cooldown, 0
        if self.verbose:
            self._say(f"Lowered the learning rate to {rate:g} after epoch {epoch + 1}.")
