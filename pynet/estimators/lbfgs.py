"""Trains a model with SciPy's L-BFGS. The loss and its gradient come from the compiled step."""

from typing import Any

from pynet._typing import Array
from pynet.callbacks import Callback
from pynet.estimators.plateau import warn_unconverged
from pynet.graph import Tensor, Updates, Variable
from pynet.models import Model
from pynet.optimize.lbfgs import run_scipy
from pynet.optimize.variables import assign, flatten
from pynet.optimizers import Optimizer


class GradientRecorder(Optimizer):
    """Leaves each weight as it is, and keeps its gradient in a slot."""

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        return {weight: weight, self.slot(weight, "gradient"): gradient}


def minimize(model: Model, data: Any, limits: dict[str, Any], callback: Callback) -> None:
    """Fit a model that is compiled with a `GradientRecorder` to (x, y, sample weights).

    Each iteration is an epoch to the callback, which may stop the search.
    """
    weights, losses = model.weights, list[float]()

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        assign(weights, point)
        loss = model.train_on_batch(*data)
        return loss, flatten([model.optimizer.slot(weight, "gradient") for weight in weights])

    def end_iteration(point: Array, loss: float) -> bool:
        assign(weights, point)
        callback.on_epoch_end(len(losses), {"loss": loss})
        losses.append(loss)
        return not model.stop_training

    result = run_scipy(loss_and_gradient, flatten(weights), limits, end_iteration)
    assign(weights, result.x)
    if not losses:
        callback.on_epoch_end(0, {"loss": result.fun})
    if not result.success and not model.stop_training:
        warn_unconverged(f"L-BFGS says {result.message!r}. Raise max_iter, or scale the data.")
