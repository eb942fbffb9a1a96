"""Trains a model with SciPy's L-BFGS. The loss and its gradient come from the compiled step."""

import functools
from typing import Any

import numpy as np
from scipy import optimize
from threadpoolctl import ThreadpoolController

from pynet._typing import Array
from pynet.callbacks import Callback
from pynet.estimators.plateau import warn_unconverged
from pynet.graph import Tensor, Updates, Variable
from pynet.models import Model
from pynet.optimizers import Optimizer


class GradientRecorder(Optimizer):
    """Leaves each weight as it is, and keeps its gradient in a slot."""

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        return {weight: weight, self.slot(weight, "gradient"): gradient}


_thread_pools = functools.cache(ThreadpoolController)  # finding them takes milliseconds


def minimize(model: Model, data: Any, limits: dict[str, Any], callback: Callback) -> None:
    """Fit a model that is compiled with a `GradientRecorder` to (x, y, sample weights).

    Each iteration is an epoch to the callback, which may stop the search.
    """
    weights, losses = model.weights, list[float]()
    cuts = np.cumsum([weight.array.size for weight in weights])[:-1]

    def assign(point: Array) -> None:
        for weight, values in zip(weights, np.split(point, cuts), strict=True):
            weight.assign(values.reshape(weight.array.shape))

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        assign(point)
        loss = model.train_on_batch(*data)
        return loss, _flatten([model.optimizer.slot(weight, "gradient") for weight in weights])

    def end_iteration(intermediate_result: Any) -> None:
        assign(intermediate_result.x)
        callback.on_epoch_end(len(losses), {"loss": intermediate_result.fun})
        losses.append(intermediate_result.fun)
        if model.stop_training:
            raise StopIteration

    # After SciPy's small products, BLAS's threads would spin on the cores that the step needs.
    with _thread_pools().limit(limits=1, user_api="blas"):
        result = optimize.minimize(
            loss_and_gradient,
            _flatten(weights),
            method="L-BFGS-B",
            jac=True,
            callback=end_iteration,
            options=limits,
        )
    assign(result.x)
    if not losses:
        callback.on_epoch_end(0, {"loss": result.fun})
    if not result.success and not model.stop_training:
        warn_unconverged(f"L-BFGS says {result.message!r}. Raise max_iter, or scale the data.")


def _flatten(variables: list[Variable]) -> Array:
    return np.concatenate([variable.array.ravel() for variable in variables])
