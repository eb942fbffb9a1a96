"""The built-in optimizers, with Keras's formulas and defaults."""

import functools
from typing import Any

from pynet import ops
from pynet.config import check_range
from pynet.graph import Tensor, Updates, Variable
from pynet.ir import tracing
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

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        if not self.momentum:
            return {weight: weight - rate * gradient}
        velocity = self.slot(weight, "velocity")
        new_velocity = self.momentum * velocity - rate * gradient
        move = self.momentum * new_velocity - rate * gradient if self.nesterov else new_velocity
        return {velocity: new_velocity, weight: weight + move}


class _Moments(Optimizer):
    """An optimizer with running means of each gradient and of its size."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = check_range("beta_1", beta_1, 0, 1, below=True)
        self.beta_2 = check_range("beta_2", beta_2, 0, 1, below=True)
        self.epsilon = check_range("epsilon", epsilon, 0)


def _towards(average: Tensor, value: Tensor, keep: float) -> Tensor:
    """Return the next value of a running mean."""
    return average + (1 - keep) * (value - average)


@functools.lru_cache(1)  # all the weights of a step ask for the same
def _debiasing(step: Tensor, beta_1: float, beta_2: float) -> Tensor:
    """Return the factor that makes up for the start of both of Adam's means at zero."""
    return ops.sqrt(1 - beta_2**step) / (1 - beta_1**step)


class Adam(_Moments):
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
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **kwargs)
        self.amsgrad = amsgrad

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        mean, square = self.slot(weight, "mean"), self.slot(weight, "square")
        updates = {
            mean: _towards(mean, gradient, self.beta_1),
            square: _towards(square, gradient**2, self.beta_2),
        }
        size = updates[square]
        if self.amsgrad:
            peak = self.slot(weight, "peak")
            size = updates[peak] = ops.maximum(peak, size)
        debiasing = tracing.effect(_debiasing, self.step, self.beta_1, self.beta_2)
        move = rate * debiasing * (updates[mean] / (ops.sqrt(size) + self.epsilon))
        return updates | {weight: weight - move}


class AdamW(Adam):
    """Adam with a decay that is applied to the weights directly, not through the gradient."""

    def __init__(
        self, learning_rate: Any = 0.001, weight_decay: float = 0.004, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, *args, weight_decay=weight_decay, **kwargs)


class Adamax(_Moments):
    """Divides a running mean of each gradient by its fading maximum."""

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        mean, peak = self.slot(weight, "mean"), self.slot(weight, "peak")
        new_mean = _towards(mean, gradient, self.beta_1)
        new_peak = ops.maximum(self.beta_2 * peak, ops.abs(gradient))
        move = rate / (1 - self.beta_1**self.step) * (new_mean / (new_peak + self.epsilon))
        return {mean: new_mean, peak: new_peak, weight: weight - move}


class Nadam(_Moments):
    """Adam with Nesterov momentum, which rises towards `beta_1` over the first steps."""

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        mean, square = self.slot(weight, "mean"), self.slot(weight, "square")
        product = self.slot(weight, "momentum_product", initial=1.0, shape=())
        now, ahead = (self.beta_1 * (1 - 0.5 * 0.96**t) for t in (self.step, self.step + 1))
        new_product = product * now
        new_mean = _towards(mean, gradient, self.beta_1)
        new_square = _towards(square, gradient**2, self.beta_2)
        direction = ahead / (1 - new_product * ahead) * new_mean
        direction += (1 - now) / (1 - new_product) * gradient
        size = ops.sqrt(new_square / (1 - self.beta_2**self.step))
        move = rate * (direction / (size + self.epsilon))
        return {mean: new_mean, square: new_square, product: new_product, weight: weight - move}


class Lamb(_Moments):
    """Adam's direction, scaled so that each weight moves by the rate times its own norm."""

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        mean, square = self.slot(weight, "mean"), self.slot(weight, "square")
        new_mean = _towards(mean, gradient, self.beta_1)
        new_square = _towards(square, gradient**2, self.beta_2)
        size = ops.sqrt(new_square / (1 - self.beta_2**self.step))
        direction = new_mean / (1 - self.beta_1**self.step) / (size + self.epsilon)
        norm, length = (ops.sqrt(ops.sum(ops.square(x))) for x in (weight, direction))
        if self._decays(weight):  # Keras measures the weight after its decay
            norm *= ops.abs(1 - rate * self.weight_decay)
        trust = ops.where(ops.minimum(norm, length) > 0, norm / length, 1)
        return {mean: new_mean, square: new_square, weight: weight - rate * trust * direction}


class Lion(Optimizer):
    """Moves each element by the rate, against the sign of a blend of its gradient and momentum."""

    def __init__(
        self, learning_rate: Any = 0.001, beta_1: float = 0.9, beta_2: float = 0.99, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = check_range("beta_1", beta_1, 0, 1)
        self.beta_2 = check_range("beta_2", beta_2, 0, 1)
        if not beta_1:
            raise ValueError(f"beta_1 must be above 0, not {beta_1!r}: Lion would have no momentum")

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        mean = self.slot(weight, "mean")
        direction = ops.sign(self.beta_1 * mean + (1 - self.beta_1) * gradient)
        return {mean: _towards(mean, gradient, self.beta_2), weight: weight - rate * direction}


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
        initial = check_range("initial_accumulator_value", initial_accumulator_value, 0)
        self.initial_accumulator_value = initial
        self.epsilon = check_range("epsilon", epsilon, 0)

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        squares = self.slot(weight, "squares", self.initial_accumulator_value, shared=True)
        total = squares + gradient**2
        return {squares: total, weight: weight - rate * (gradient / ops.sqrt(total + self.epsilon))}


class Adadelta(Optimizer):
    """Scales each gradient by the recent size of its steps, over its own recent size."""

    def __init__(
        self, learning_rate: Any = 0.001, rho: float = 0.95, epsilon: float = 1e-7, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rho = check_range("rho", rho, 0, 1)
        self.epsilon = check_range("epsilon", epsilon, 0)

    def update(self, weight: Variable, gradient: Tensor, rate: Tensor) -> Updates:
        square, moves = self.slot(weight, "square"), self.slot(weight, "moves")
        new_square = _towards(square, gradient**2, self.rho)
        move = gradient * ops.sqrt((moves + self.epsilon) / (new_square + self.epsilon))
        new_moves = _towards(moves, move**2, self.rho)
        return {square: new_square, moves: new_moves, weight: weight - rate * move}
