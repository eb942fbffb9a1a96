"""The classic multi-layer network, as a thin layer over `Sequential`."""

from collections.abc import Sequence

import numpy as np

from pynet import config, initializers, layers, ops, optimizers
from pynet._typing import Array, TensorLike
from pynet.graph import Tensor
from pynet.ir.tables import shape_of
from pynet.losses.base import compares
from pynet.losses.targets import Targets
from pynet.models import Sequential

_ACTIVATIONS = {"logistic": "sigmoid", "tanh": "tanh"}


@compares(Targets.VALUES)
def half_squared_error(targets: Tensor, outputs: Tensor) -> Tensor:
    """Return half of each row's summed squared error."""
    return ops.sum((outputs - targets) ** 2, axis=-1) / 2


def error_norm(targets: Tensor, outputs: Tensor) -> Tensor:
    """Return the Euclidean norm of each row's error."""
    return ops.norm(outputs - targets, axis=-1)


class NeuralNetwork:
    """Dense layers with one activation, "logistic" or "tanh", trained by full-batch descent.

    `architecture` gives the number of inputs and then the width of each layer. Weights and biases
    start uniform in [0, 1).
    """

    def __init__(self, architecture: Sequence[int], activation: str = "logistic") -> None:
        if activation not in _ACTIVATIONS:
            raise ValueError(
                f'NeuralNetwork: activation must be "logistic" or "tanh", not {activation!r}'
            )
        sizes = [config.check_count("NeuralNetwork: a layer's size", n) for n in architecture]
        if len(sizes) < 2:
            raise ValueError(
                f"NeuralNetwork: architecture needs an input and an output size, but is {sizes}"
            )
        self.architecture, self.activation = sizes, activation
        self.model = Sequential([layers.Input((sizes[0],)), *map(self._layer, sizes[1:])])
        """The model that does the work."""
        self.model.compile(optimizers.SGD(), half_squared_error, metrics=[error_norm])

    def _layer(self, units: int) -> layers.Dense:
        activation, uniform = _ACTIVATIONS[self.activation], initializers.RandomUniform(0, 1)
        return layers.Dense(units, activation, kernel_initializer=uniform, bias_initializer=uniform)

    def fit(
        self, X: TensorLike, Y: TensorLike, num_iterations: int = 3000, alpha: float = 0.25
    ) -> Array:
        """Descend from the current weights, at rate `alpha`, towards the one-hot targets `Y`.

        Returns the cost before each step: the mean Euclidean norm of the rows' errors.
        """
        steps = config.check_count("fit: num_iterations", num_iterations, 0)
        self._check_targets(tuple(shape_of(Y)) or np.shape(Y))
        self.model.optimizer.learning_rate = config.check_range("fit: alpha", alpha, 0)
        rows = max(len(Y), 1)  # the model has its own error for no rows
        x, y = self._converted(X), self._converted(Y)
        history = self.model.fit(x, y, batch_size=rows, epochs=steps, shuffle=False, verbose=0)
        return np.array(history.history.get(error_norm.__name__, []))

    def _converted(self, data: TensorLike) -> TensorLike:
        """Convert an array of floats once, since every iteration reads all of it."""
        is_floats = isinstance(data, np.ndarray) and data.dtype.kind == "f"
        return np.ascontiguousarray(data, self.model.dtype) if is_floats else data

    def _check_targets(self, shape: tuple[int, ...]) -> None:
        outputs = self.architecture[-1]
        if not shape or (shape[1:] or (1,)) != (outputs,):
            raise ValueError(
                f"fit: Y must have shape (rows, {outputs}), but has {shape}. "
                "utils.to_categorical turns labels into one-hot rows."
            )

    def decision_function(self, X: TensorLike) -> Array:
        """Return the output units' values for each row."""
        outputs: Array = self.model.predict(X, verbose=0)
        return outputs

    def predict(self, X: TensorLike) -> Array:
        """Return the number of the largest output for each row. A lone output is cut at 0.5."""
        outputs = self.decision_function(X)
        if outputs.shape[1] == 1:
            return (outputs[:, 0] > 0.5).astype(np.intp)
        classes: Array = outputs.argmax(axis=-1)
        return classes
