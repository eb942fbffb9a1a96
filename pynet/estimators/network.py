"""What the two multi-layer estimators share: from scikit-learn's parameters to a `Sequential`."""

import contextlib
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from pynet import config, layers, losses, optimizers, random, regularizers
from pynet._typing import Array
from pynet.estimators import inputs, lbfgs
from pynet.estimators.inputs import Matrix
from pynet.estimators.monitor import Monitor, RateRule
from pynet.estimators.plateau import Plateau, warn_unconverged
from pynet.layers.feature_names import own_feature_names
from pynet.models import Sequential

_ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}
_AUTO_BATCH = 200
_CACHED_BYTES = 32 << 20


class Head(NamedTuple):
    """The last layer, and how its outputs are judged."""

    units: int
    activation: str
    loss: losses.Loss
    loss_weight: float = 1.0


class Samples(NamedTuple):
    """Rows, their targets as the loss takes them, and their weights if they have any."""

    x: Matrix
    y: Array
    weights: Array | None

    def take(self, rows: Array) -> "Samples":
        """Return some of the rows."""
        weights = None if self.weights is None else self.weights[rows]
        return Samples(self.x[rows], self.y[rows], weights)


@dataclass(eq=False, repr=False, kw_only=True)
class _Parameters:
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 0.0001
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-08
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0


class NetworkEstimator(_Parameters, BaseEstimator):  # type: ignore[misc]
    """A stack of dense layers."""

    model_: Sequential
    classes_: Array
    _head: Head
    _monitor: Monitor
    _mean_weight: float
    _built_with: dict[str, Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def coefs_(self) -> list[Array]:
        """Read-only copies of each layer's weights. Assign a whole list to change them."""
        return _read_only(self.model_.get_weights()[0::2])

    @coefs_.setter
    def coefs_(self, values: list[Array]) -> None:
        self.model_.set_weights(_interleave(values, self.intercepts_))

    @property
    def intercepts_(self) -> list[Array]:
        """Read-only copies of each layer's biases. Assign a whole list to change them."""
        return _read_only(self.model_.get_weights()[1::2])

    @intercepts_.setter
    def intercepts_(self, values: list[Array]) -> None:
        self.model_.set_weights(_interleave(self.coefs_, values))

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        rows = inputs.read(self, x, reset=False)
        outputs: Array = self.model_.predict(rows, verbose=0).astype(rows.dtype, copy=False)
        return outputs

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        config.check_choice("activation", self.activation, *_ACTIVATIONS)
        config.check_choice("solver", self.solver, "adam", "sgd", "lbfgs")
        rules = "constant", "invscaling", "adaptive"
        config.check_choice("learning_rate", self.learning_rate, *rules)
        for name in "shuffle", "warm_start", "nesterovs_momentum", "early_stopping":
            config.check_choice(name, getattr(self, name), True, False)
        for name in "alpha", "learning_rate_init", "power_t", "tol":
            config.check_range(name, getattr(self, name), 0)
        for name in "dropout", "validation_fraction":
            config.check_range(name, getattr(self, name), 0, 1, below=True)
        for name in "max_iter", "max_fun":
            config.check_count(name, getattr(self, name))
        if self.n_iter_no_change != math.inf:
            config.check_count("n_iter_no_change", self.n_iter_no_change)
        if self.batch_size != "auto":
            config.check_count("batch_size", self.batch_size)
        if self.learning_rate_init == 0:
            raise ValueError("learning_rate_init must be above 0")
        if self.dropout and self.solver == "lbfgs":
            raise ValueError('dropout makes the loss random, so it needs solver="adam" or "sgd"')

    def _fit(self, head: Head, data: Samples, held: Samples | None, strata: Array | None) -> None:
        """Train a new model: from random weights or, with `warm_start`, from the last one's."""
        generator = check_random_state(self.random_state)
        self._start(head, data, generator, inputs.starts_warm(self))
        if self.early_stopping and held is None:
            parts = inputs.hold_out(len(data.y), self.validation_fraction, strata, generator)
            data, held = map(data.take, parts)
        monitor = self._monitor
        monitor.score = None if held is None else lambda: self._score(held)
        if self.solver == "lbfgs":
            self._run_lbfgs(data)
        else:
            self._run_epochs(data, self.max_iter)
            if not self.model_.stop_training:
                warn_unconverged(f"max_iter={self.max_iter} was reached. Raise it.")
        monitor.finish()
        self._report()

    def _partial_fit(self, head: Head, data: Samples) -> None:
        """Train for one more epoch."""
        if self.early_stopping:
            raise ValueError("partial_fit makes one pass, so early_stopping must be False")
        if not self.__sklearn_is_fitted__():
            self._start(head, data, check_random_state(self.random_state), False)
        elif self._built_with != self._settings():
            self._start(head, data, check_random_state(self.random_state), True)
        self._run_epochs(data, 1)
        self._report()

    def _settings(self) -> dict[str, Any]:
        """Return the parameters that are built into a model, its optimizer or its monitor."""
        free = "alpha", "batch_size", "class_weight", "max_iter", "random_state", "shuffle"
        settings = {name: x for name, x in self.get_params(deep=False).items() if name not in free}
        return settings | {"hidden_layer_sizes": self._hidden_sizes(), "warm_start": None}

    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        listed = sizes if hasattr(sizes, "__iter__") else [sizes]
        return [config.check_count("each of hidden_layer_sizes", size) for size in listed]

    def _start(self, head: Head, data: Samples, generator: Any, warm: bool) -> None:
        sizes = [data.x.shape[1], *self._hidden_sizes(), head.units]
        if warm and sizes != (known := [self.n_features_in_, *map(len, self.intercepts_)]):
            raise ValueError(f"training cannot go on: the layers have sizes {known}, not {sizes}")
        weights = self.model_.get_weights() if warm else self._draw_weights(sizes, generator)
        model = self._stack(sizes, head, generator.randint(1 << 31))
        model.set_weights(weights)
        if hasattr(self, "feature_names_in_"):
            for store in own_feature_names(model, 0):
                store.keep(list(self.feature_names_in_))
        model.compile(self._optimizer(), head.loss, [head.loss_weight])

        # scikit-learn waits one epoch longer here than in its linear models.
        plateau = Plateau(self.tol, float(self.n_iter_no_change) + 1)
        if self.solver == "lbfgs" and not self.early_stopping:  # it has its own test
            plateau = Plateau(self.tol, math.inf)
        kind = self.learning_rate if self.solver == "sgd" else "constant"
        rule = RateRule(kind, self.learning_rate_init, self.power_t)
        monitor = Monitor(plateau, rule, self.early_stopping, self.verbose)
        if warm:
            monitor.losses += self._monitor.losses
            monitor.rows_seen = self._monitor.rows_seen
        self.model_, self._head, self._monitor = model, head, monitor
        self._built_with = self._settings()
        self._mean_weight = 1.0 if data.weights is None else float(data.weights.mean()) or 1.0
        self.n_layers_, self.n_outputs_ = len(sizes), head.units
        names = {"linear": "identity", "sigmoid": "logistic", "exponential": "exp"}
        self.out_activation_ = names.get(head.activation, head.activation)

    def _draw_weights(self, sizes: list[int], generator: Any) -> list[Array]:
        """Return Glorot's uniform weights. Biases come from the same range."""
        weights, gain = [], 2 if self.activation == "logistic" else 6
        for below, above in itertools.pairwise(sizes):
            bound = math.sqrt(gain / (below + above))
            weights += [generator.uniform(-bound, bound, size) for size in [(below, above), above]]
        return weights

    def _stack(self, sizes: list[int], head: Head, seed: int) -> Sequential:
        dtype = "float64" if self.solver == "lbfgs" else "float32"  # line searches need the digits

        def dense(units: int, activation: str) -> layers.Dense:
            return layers.Dense(
                units,
                activation,
                kernel_initializer="zeros",
                kernel_regularizer=regularizers.L2(0.0),
                dtype=dtype,
            )

        stack: list[Any] = [layers.Input(sizes[:1], dtype=dtype)]
        for units in sizes[1:-1]:
            stack.append(dense(units, _ACTIVATIONS[self.activation]))
            if self.dropout:
                stack.append(layers.Dropout(self.dropout))
        stack.append(dense(head.units, head.activation))
        with random.seeded(seed):  # of its shuffling and dropout
            return Sequential(stack)

    def _optimizer(self) -> optimizers.Optimizer:
        if self.solver == "sgd":
            return optimizers.SGD(self.learning_rate_init, self.momentum, self.nesterovs_momentum)
        return optimizers.Adam(self.learning_rate_init, self.beta_1, self.beta_2, self.epsilon)

    def _weigh(self, data: Samples, batch: int) -> Samples:
        """Divide the loss and the penalty by a batch's usual total weight, as scikit-learn does."""
        strength = self.alpha / (2 * batch * self._mean_weight)
        for layer in self.model_.layers:
            if isinstance(layer, layers.Dense):
                penalty: Any = layer.kernel.regularizer
                if penalty.l2 != strength:
                    penalty.l2 = strength
        if data.weights is None and self._mean_weight == 1:
            return data
        weights = np.ones(len(data.y)) if data.weights is None else data.weights
        return data._replace(weights=weights / self._mean_weight)

    def _run_epochs(self, data: Samples, epochs: int) -> None:
        rows = len(data.y)
        batch = min(rows, _AUTO_BATCH if self.batch_size == "auto" else int(self.batch_size))
        x, y, weights = self._weigh(data, batch)
        self._monitor.begin(self.model_, rows)
        options: dict[str, Any] = {"shuffle": self.shuffle, "sample_weight": weights}
        self.model_.fit(_narrowed(x), y, batch, epochs, 0, [self._monitor], **options)

    def _run_lbfgs(self, data: Samples) -> None:
        model, head, monitor = self.model_, self._head, self._monitor
        monitor.begin(model, len(data.y))
        model.compile(lbfgs.GradientRecorder(), head.loss, [head.loss_weight])
        limits = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        lbfgs.minimize(model, self._weigh(data, len(data.y)), limits, monitor)
        model.compile(self._optimizer(), head.loss, [head.loss_weight])

    def _score(self, held: Samples) -> float:
        return self._score_outputs(self.model_.predict(held.x, verbose=0), held.y, held.weights)

    def _report(self) -> None:
        """Set the fitted attributes that describe the course of training."""
        monitor = self._monitor
        self.n_iter_, self.t_ = monitor.epochs, monitor.rows_seen
        self.loss_curve_, self.loss_ = list(monitor.losses), monitor.losses[-1]
        self.best_loss_ = None if self.early_stopping else min(monitor.losses)
        self.validation_scores_ = list(monitor.scores) or None
        self.best_validation_score_ = max(monitor.scores, default=None)


def _narrowed(x: Matrix) -> Matrix:
    """Return small data as float32, so that more of it stays in cache from epoch to epoch."""
    if isinstance(x, np.ndarray) and x.nbytes <= _CACHED_BYTES:
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
            return x.astype("float32", copy=False)
    return x  # `fit` explains an overflow


def _read_only(arrays: list[Array]) -> list[Array]:
    for array in arrays:
        array.flags.writeable = False
    return arrays


def _interleave(kernels: list[Array], biases: list[Array]) -> list[Array]:
    return [array for pair in zip(kernels, biases, strict=True) for array in pair]
