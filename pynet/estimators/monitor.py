"""Follows a network's training as scikit-learn does: its curves, its rate, and when to stop."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pynet._typing import Array
from pynet.callbacks.base import Callback, Logs
from pynet.estimators.plateau import Plateau, lowered_rate
from pynet.models import Model


class RateRule(NamedTuple):
    """The parameters `learning_rate`, `learning_rate_init` and `power_t`."""

    kind: str
    first: float
    power: float


class Monitor(Callback):
    """Stops at a plateau of the loss or, if `stops_early`, of the validation score."""

    def __init__(self, plateau: Plateau, rule: RateRule, stops_early: bool, verbose: bool) -> None:
        self._plateau, self._rule = plateau, rule
        self._stops_early, self._verbose = stops_early, verbose
        self._best_weights: list[Array] | None = None
        self.score: Callable[[], float] | None = None
        """Returns the model's score on the validation set."""
        self.losses: list[float] = []
        self.scores: list[float] = []
        self.epochs = self.rows_seen = self._rows = 0

    def begin(self, model: Model, rows: int) -> None:
        """Prepare for epochs of that many rows."""
        self.model, self._rows, self.epochs = model, rows, 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.epochs, self.rows_seen = epoch + 1, self.rows_seen + self._rows
        self.losses.append(float(logs["loss"]))
        if self.score is not None:
            self._validate(self.score())
        if self._verbose:
            score = f", validation score {self.scores[-1]:.6f}" if self.score else ""
            print(f"Iteration {self.epochs}: loss {self.losses[-1]:.6f}{score}")
        kind, first, power = self._rule
        if kind == "invscaling":
            self.model.optimizer.adjust_learning_rate(first / (self.rows_seen + 1) ** power)
        if self._plateau.is_reached(-self.scores[-1] if self._stops_early else self.losses[-1]):
            optimizer = self.model.optimizer
            if rate := lowered_rate(kind, float(optimizer.learning_rate)):
                optimizer.adjust_learning_rate(rate)
            else:
                self.model.stop_training = True

    def _validate(self, score: float) -> None:
        if self._stops_early and score >= max(self.scores, default=-math.inf):
            self._best_weights = self.model.get_weights()
        self.scores.append(score)

    def finish(self) -> None:
        """Give the model the weights that scored best, and let go of the validation set."""
        if self._best_weights is not None:
            self.model.set_weights(self._best_weights)
        self.score = self._best_weights = None
