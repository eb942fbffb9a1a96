"""Lends the model the moving averages of its weights."""

from pynet._typing import Array
from pynet.callbacks.base import Callback, Logs
from pynet.graph import Variable
from pynet.ir.leaves import assign_all


class SwapEMAWeights(Callback):
    """Validates, evaluates and predicts with the averages that an optimizer with `use_ema` keeps.

    With `swap_on_epoch`, the model also has them from the end of each epoch to the start of the
    next, so that later callbacks in the list, such as `ModelCheckpoint`, see them.
    """

    _acts_on_optimizer = True

    def __init__(self, swap_on_epoch: bool = False) -> None:
        self.swap_on_epoch = swap_on_epoch
        self._set_aside: dict[Variable, Array] = {}
        self._between_epochs = False

    def _check(self) -> None:
        if not getattr(self.model.optimizer, "use_ema", False):
            raise ValueError("SwapEMAWeights needs a model whose optimizer has use_ema=True")

    def _swap_in(self) -> None:
        self._check()
        # The optimizer keeps its averages, so `fit` ends on them wherever it stops.
        weights = self.model.trainable_weights
        self._set_aside = {x: x.numpy() for x in weights} | self._set_aside
        self.model.optimizer.finalize_variable_values(weights)

    def _swap_out(self) -> None:
        if not self._between_epochs:
            assign_all(self._set_aside)
            self._set_aside = {}

    def on_train_begin(self, logs: Logs = None) -> None:
        self._check()
        self._set_aside, self._between_epochs = {}, False  # an earlier `fit` may have raised

    def on_train_end(self, logs: Logs = None) -> None:
        self._set_aside, self._between_epochs = {}, False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._between_epochs = False
        self._swap_out()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.swap_on_epoch:
            self._swap_in()
            self._between_epochs = True

    def on_test_begin(self, logs: Logs = None) -> None:
        self._swap_in()

    def on_test_end(self, logs: Logs = None) -> None:
        self._swap_out()

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._swap_in()

    def on_predict_end(self, logs: Logs = None) -> None:
        self._swap_out()
