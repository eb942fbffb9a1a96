"""The built-in optimizers, with Keras's formulas and defaults."""

from typing import Any

from pynet import ops
from pynet._typing import override
from pynet.config import check_range
from pynet.graph import Tensor, Updates, Variable
from pynet.optimizers.base import Optimizer


class SGD(Optimizer):
    """Gradient descent, with optional classical or Nesterov momentum."""

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.momentum = check_range("momentum", momentum, 0, 1)
        self.nesterov = nesterov

    @override
    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        if not self.momentum:
            return {weight: weight - rate * gradient}
        velocity = self.slot(weight, "velocity")
        new_velocity = self.momentum * velocity - rate * gradient
        move = self.momentum * new_velocity - rate * gradient if self.nesterov else new_velocity
        return {velocity: new_velocity, weight: weight + move}


class Adam(Optimizer):
    """Divides a running mean of each gradient by the root of a running mean of its square."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = check_range("beta_1", beta_1, 0, 1, below=True)
        self.beta_2 = check_range("beta_2", beta_2, 0, 1, below=True)
        self.epsilon = check_range("epsilon", epsilon, 0)
        self.amsgrad = amsgrad

    @override
    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        mean, square = self.slot(weight, "mean"), self.slot(weight, "square")
        updates = {
            mean: mean + (1 - self.beta_1) * (gradient - mean),
            square: square + (1 - self.beta_2) * (gradient**2 - square),
        }
        size = updates[square]
        if self.amsgrad:
            peak = self.slot(weight, "peak")
            size = updates[peak] = ops.maximum(peak, size)
        debiased = rate * ops.sqrt(1 - self.beta_2**self.step) / (1 - self.beta_1**self.step)
        return updates | {
            weight: weight - debiased * (updates[mean] / (ops.sqrt(size) + self.epsilon))
        }


class AdamW(Adam):
    """Adam with weight decay that is applied to the weights directly, not through the gradient."""

    def __init__(
        self, learning_rate: Any = 0.001, weight_decay: float = 0.004, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, *args, weight_decay=weight_decay, **kwargs)


class RMSprop(Optimizer):
    """Divides each gradient by a running average of its recent size."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rho = check_range("rho", rho, 0, 1)
        self.momentum = check_range("momentum", momentum, 0, 1)
        self.epsilon = check_range("epsilon", epsilon, 0)
        self.centered = centered

    @override
    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        square = self.slot(weight, "square")
        updates = {square: self.rho * square + (1 - self.rho) * gradient**2}
        size = updates[square]
        if self.centered:
            mean = self.slot(weight, "mean")
            updates[mean] = self.rho * mean + (1 - self.rho) * gradient
            size = ops.relu(size - updates[mean] ** 2)  # rounding could make it negative
        move = rate * gradient / ops.sqrt(size + self.epsilon)
        if self.momentum:
            velocity = self.slot(weight, "velocity")
            move = updates[velocity] = self.momentum * velocity + move
        return updates | {weight: weight - move}


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.initial_accumulator_value = check_range(
            "initial_accumulator_value", initial_accumulator_value, 0
        )
        self.epsilon = check_range("epsilon", epsilon, 0)

    @override
    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        squares = self.slot(weight, "squares", self.initial_accumulator_value)
        total = squares + gradient**2
        return {squares: total, weight: weight - rate * (gradient / ops.sqrt(total + self.epsilon))}
