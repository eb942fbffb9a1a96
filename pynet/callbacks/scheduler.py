"""A learning rate that is a function of the epoch."""

import inspect
from collections.abc import Callable

from pynet.callbacks.base import Callback, Logs


class LearningRateScheduler(Callback):
    """Before each epoch, sets the learning rate to `schedule(epoch, rate)` or `schedule(epoch)`."""

    _acts_on_optimizer = True

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose
        try:
            inspect.signature(schedule).bind(0, 0.0)
            self._takes_rate = True
        except TypeError:
            self._takes_rate = False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        optimizer = self.model.optimizer
        arguments = (epoch, float(optimizer.learning_rate)) if self._takes_rate else (epoch,)
        rate = self.schedule(*arguments)
        optimizer.adjust_learning_rate(rate)
        if self.verbose:
            self._say(f"The learning rate of epoch {epoch + 1} is {float(rate):g}.")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)
