"""Multi-layer perceptrons for classification and regression."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel, unique_labels

from pynet import losses
from pynet._typing import Array
from pynet.estimators import decisions, inputs
from pynet.estimators.network import Head, NetworkEstimator, Samples
from pynet.losses.targets import Targets


def _takes_steps(estimator: NetworkEstimator) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError('partial_fit needs solver="adam" or "sgd", not "lbfgs"')
    return True


def _gives_probabilities(classifier: Any) -> bool:
    if classifier.loss != "log_loss":
        loss = losses.get(classifier.loss)
        if loss.meaning.takes_scores and not getattr(loss, "from_logits", False):
            raise AttributeError(f'loss {loss.name!r} gives no probabilities: use "log_loss"')
    return True


def _has_validation_set(x: Any, y: Any, weights: Any) -> bool:
    if (x is None) != (y is None) or (x is None and weights is not None):
        raise ValueError("a validation set needs both X_val and y_val")
    return x is not None


def _flattened(y: Any) -> Array:
    """Return targets as an array, and a single column as a vector, with scikit-learn's warning."""
    array: Array = y.toarray() if sparse.issparse(y) else y
    return column_or_1d(array, warn=True) if array.shape[1:] == (1,) else array


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, NetworkEstimator):  # type: ignore[misc]
    """A dense network with scikit-learn's parameters. `model_` is the trained `Sequential`.

    `dropout` follows each hidden layer. `loss` is "log_loss" or any pynet loss, and the last layer
    is made to suit it. `class_weight` is a dict by label, or "balanced".

    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["even", "odd", "odd", "even"]
    >>> network = pynet.estimators.MLPClassifier(solver="lbfgs", random_state=0).fit(x, y)
    >>> network.predict([[0, 1], [1, 1]]).tolist()
    ['odd', 'even']
    """

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "relu"
    _: KW_ONLY
    loss: Any = "log_loss"
    class_weight: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train until there is no more gain. `X_val` and `y_val` are scored after each epoch."""
        self._check_parameters()
        warm = inputs.starts_warm(self)
        with inputs.all_or_nothing(self):
            x, labels = self._read(X, y, reset=not warm)
            classes = unique_labels(labels)
            if warm:
                inputs.check_same_classes(self.classes_, classes)
            self.classes_, self._multilabel = classes, labels.ndim == 2
            head, held = self._choose_head(), None
            if _has_validation_set(X_val, y_val, sample_weight_val):
                held = self._samples(head, *self._read(X_val, y_val), sample_weight_val)
            data = self._weigh_classes(self._samples(head, x, labels, sample_weight), labels, False)
            self._fit(head, data, held, None if self._multilabel else labels)
        return self

    @available_if(_takes_steps)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Make one more pass, over these rows. The first call must name all the `classes`."""
        self._check_parameters()
        first = not self.__sklearn_is_fitted__()
        with inputs.all_or_nothing(self):
            x, labels = self._read(X, y, reset=first)
            self.classes_ = inputs.declared_classes(None if first else self.classes_, classes)
            self._multilabel = labels.ndim == 2 if first else self._multilabel
            head = self._choose_head()
            data = self._samples(head, x, labels, sample_weight)
            self._partial_fit(head, self._weigh_classes(data, labels, True))
        return self

    def _read(self, x: Any, y: Any, reset: bool = False) -> tuple[Any, Array]:
        x, y = inputs.read(self, x, y, reset=reset, multi_output=True)
        labels = _flattened(y)
        check_classification_targets(labels)
        if labels.ndim == 2 and not is_multilabel(labels):
            raise ValueError("y with several columns must hold 0 or 1 for each label")
        return x, labels

    def _choose_head(self) -> Head:
        classes = len(self.classes_)
        independent = self._multilabel or classes <= 2
        if self.loss == "log_loss":
            name = "binary_crossentropy" if independent else "sparse_categorical_crossentropy"
            loss = losses.get(name)
        else:
            loss = losses.get(self.loss)
        if loss.meaning.targets in (Targets.CLASS_NUMBERS, Targets.DISTRIBUTIONS):
            if self._multilabel:
                raise ValueError(f"loss {loss.name!r} takes one label a row, but y has several")
            units, activation = classes, "softmax"
        else:
            units = classes if self._multilabel or classes > 2 else 1
            sigmoid = independent or loss.meaning.targets is Targets.PROBABILITIES
            activation = "sigmoid" if sigmoid else "softmax"
        if loss.meaning.takes_scores:
            activation = "linear"
        # pynet's losses average over the labels, where scikit-learn's sums.
        return Head(units, activation, loss, units if self._multilabel else 1)

    def _samples(self, head: Head, x: Any, labels: Array, sample_weight: Any) -> Samples:
        wanted = (head.units,) if self._multilabel else ()
        if labels.shape[1:] != wanted:
            raise ValueError(f"y has shape {labels.shape}, but needs {(len(labels), *wanted)}")
        if self._multilabel:
            targets = labels > 0
        elif head.loss.meaning.targets is Targets.CLASS_NUMBERS:
            targets = inputs.encode(labels, self.classes_)
        else:
            positives = np.arange(head.units) if head.units > 1 else 1
            targets = inputs.encode(labels, self.classes_)[:, None] == positives
        return Samples(x, targets, inputs.read_weights(sample_weight, len(labels)))

    def _weigh_classes(self, data: Samples, labels: Array, incremental: bool) -> Samples:
        if self.class_weight is None:
            return data
        if self._multilabel:
            raise ValueError("class_weight needs one label a row: use sample_weight")
        by_class = inputs.weigh_classes(self.class_weight, self.classes_, labels, incremental)
        weights = by_class[inputs.encode(labels, self.classes_)]
        combined = weights if data.weights is None else weights * data.weights
        if not incremental and not combined.any():
            raise ValueError("class_weight leaves every row with a weight of zero")
        return data._replace(weights=combined)

    def _decide(self, outputs: Array) -> Array:
        threshold = 0.5 if self._head.activation == "sigmoid" else 0.0
        if self._multilabel:
            return (outputs > threshold).astype(int)
        return decisions.winners(outputs, threshold).clip(max=len(self.classes_) - 1)

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        if self._multilabel:
            right = (self._decide(outputs) == targets).all(axis=1)
        else:
            wanted = targets if targets.ndim == 1 else decisions.winners(targets)
            right = self._decide(outputs) == wanted
        return float(np.average(right, weights=weights))

    def predict(self, X: Any) -> Array:
        """Return each row's class or, if training had several labels a row, 0 or 1 for each."""
        decided = self._decide(self._outputs(X))
        return decided if self._multilabel else self.classes_[decided]

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class."""
        shares = self._outputs(X)
        if self._head.activation == "linear":
            separate = self._head.loss.meaning.targets is Targets.PROBABILITIES
            shares = special.expit(shares) if separate else special.softmax(shares, axis=1)
        if self._multilabel:
            return shares
        if shares.shape[1] == 1:
            return np.hstack([1 - shares, shares])[:, : len(self.classes_)]
        shares = np.maximum(shares, np.finfo(shares.dtype).tiny)  # sigmoids may all be 0
        probabilities: Array = shares / shares.sum(axis=1, keepdims=True)
        return probabilities

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        return decisions.logarithm(self.predict_proba(X))


@dataclass(eq=False, repr=False)
class MLPRegressor(MultiOutputMixin, RegressorMixin, NetworkEstimator):  # type: ignore[misc]
    """A dense network with scikit-learn's parameters. `model_` is the trained `Sequential`.

    `dropout` follows each hidden layer. `loss` is "squared_error" or any pynet loss.
    """

    loss: Any = "squared_error"
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "relu"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train until there is no more gain. `X_val` and `y_val` are scored after each epoch."""
        self._check_parameters()
        warm = inputs.starts_warm(self)
        with inputs.all_or_nothing(self):
            data, held = self._samples(X, y, sample_weight, reset=not warm), None
            if _has_validation_set(X_val, y_val, sample_weight_val):
                held = self._samples(X_val, y_val, sample_weight_val)
            self._fit(self._choose_head(data.y), data, held, None)
        return self

    @available_if(_takes_steps)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one more pass, over these rows."""
        self._check_parameters()
        with inputs.all_or_nothing(self):
            data = self._samples(X, y, sample_weight, reset=not self.__sklearn_is_fitted__())
            self._partial_fit(self._choose_head(data.y), data)
        return self

    def _samples(self, x: Any, y: Any, sample_weight: Any, reset: bool = False) -> Samples:
        x, y = inputs.read(self, x, y, reset=reset, multi_output=True, y_numeric=True)
        targets = _flattened(y).reshape(x.shape[0], -1)
        return Samples(x, targets, inputs.read_weights(sample_weight, len(targets)))

    def _choose_head(self, targets: Array) -> Head:
        units = targets.shape[1]
        if self.loss == "squared_error":  # half the sum over the outputs
            return Head(units, "linear", losses.get("mse"), units / 2)
        loss = losses.get(self.loss)
        if isinstance(loss, losses.Poisson) or getattr(loss, "fn", None) is losses.poisson:
            if targets.min() < 0:
                raise ValueError(f"the Poisson loss needs y >= 0, but y holds {targets.min()}")
            return Head(units, "exponential", loss, units)
        return Head(units, "linear", loss)

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        return float(r2_score(targets, outputs, sample_weight=weights))

    def predict(self, X: Any) -> Array:
        """Return the predicted targets of each row."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
