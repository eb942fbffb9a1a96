"""Linear classifiers and regressors, trained by stochastic gradient descent."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from pynet._typing import Array
from pynet.estimators import decisions, inputs
from pynet.estimators._loop import LOSSES
from pynet.estimators.descent import Task
from pynet.estimators.inputs import Matrix
from pynet.estimators.linear import LinearEstimator


class _LinearClassifier(ClassifierMixin, LinearEstimator):  # type: ignore[misc]
    """Sets each class against the rest. Two classes need one output only."""

    _losses = LOSSES
    classes_: Array

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Task]:
        x, labels = inputs.read(self, X, y, reset=not inputs.starts_warm(self))
        check_classification_targets(labels)
        classes = np.unique(labels)
        if inputs.starts_warm(self):
            inputs.check_same_classes(self.classes_, classes)
        self.classes_ = classes
        return x, self._task(labels, sample_weight, False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one more pass, over these rows. The first call must name all the `classes`."""
        self._check_parameters()
        with inputs.all_or_nothing(self):
            x, labels = inputs.read(self, X, y, reset=not self.__sklearn_is_fitted__())
            self.classes_ = inputs.declared_classes(getattr(self, "classes_", None), classes)
            self._partial_fit(x, self._task(labels, sample_weight, True))
        return self

    def _task(self, labels: Array, sample_weight: Any, incremental: bool) -> Task:
        classes = self.classes_
        if len(classes) < 2:
            raise ValueError(f"training needs two classes or more, but got one class: {classes}")
        codes = inputs.encode(labels, classes)
        weights = inputs.read_weights(sample_weight, len(labels))
        by_class = inputs.weigh_classes(self.class_weight, classes, labels, incremental)
        if len(classes) > 2:
            return Task(self.loss, self.epsilon, codes, weights, by_class)
        if self.class_weight is not None:
            weights = by_class[codes] * (1 if weights is None else weights)
        return Task(self.loss, self.epsilon, 2 * codes - 1, weights)

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        right = decisions.winners(outputs) == np.maximum(targets, 0)
        return float(np.average(right, weights=weights))

    def decision_function(self, X: Any) -> Array:
        """Return each class's score or, for two classes, the second one's."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score, for each row."""
        winners = decisions.winners(self._outputs(X))
        return self.classes_[winners]


@dataclass(eq=False, repr=False)
class Perceptron(_LinearClassifier):
    """The perceptron rule: for each row, `w -= eta0 / 2 * (sign(x·w) - y) * x`, with labels ±1.

    Without a penalty, the intercept is the weight of a constant input of 1. The parameters are
    scikit-learn's.
    """

    loss, learning_rate, epsilon, power_t = "perceptron", "constant", 0.0, 0.0
    average = hogwild = False
    _is_classical = True

    _: KW_ONLY
    penalty: str | None = None
    eta0: float = 1.0
    random_state: int | np.random.RandomState | None = 0
    class_weight: Any = None


def _gives_probabilities(classifier: Any) -> bool:
    if classifier.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f'loss={classifier.loss!r} gives no probabilities: use "log_loss"')
    return True


@dataclass(eq=False, repr=False)
class SGDClassifier(_LinearClassifier):
    """A linear SVM, logistic regression or their kin, with scikit-learn's parameters.

    With `hogwild=True`, up to `n_jobs` threads update the weights with no locks. That is for large
    sparse data, and its result differs a little from run to run.

    >>> x, y = [[-2], [-1], [1], [2]], ["low", "low", "high", "high"]
    >>> pynet.estimators.SGDClassifier(random_state=0).fit(x, y).predict([[3]]).tolist()
    ['high']
    """

    loss: str = "hinge"
    _: KW_ONLY
    penalty: str | None = "l2"
    epsilon: float = 0.1
    random_state: int | np.random.RandomState | None = None
    learning_rate: str = "optimal"
    eta0: float = 0.01
    power_t: float = 0.5
    class_weight: Any = None
    average: bool | int = False
    hogwild: bool = False

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, for the losses "log_loss" and "modified_huber"."""
        outputs = self._outputs(X)
        if outputs.shape[1] == 1:
            outputs = np.hstack([-outputs, outputs])
        if self.loss == "log_loss":  # through logarithms, for rows where every class is unlikely
            shares = special.softmax(special.log_expit(outputs), axis=1)
        else:
            shares = np.clip(outputs, -1, 1) + 1
            shares[~shares.any(axis=1)] = 1
        probabilities: Array = shares / shares.sum(axis=1, keepdims=True)
        return probabilities

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        return decisions.logarithm(self.predict_proba(X))


@dataclass(eq=False, repr=False)
class SGDRegressor(RegressorMixin, LinearEstimator):  # type: ignore[misc]
    """Linear regression, with scikit-learn's parameters. See `SGDClassifier` for `hogwild`."""

    _losses = LOSSES[LOSSES.index("squared_error") :]

    loss: str = "squared_error"
    _: KW_ONLY
    penalty: str | None = "l2"
    epsilon: float = 0.1
    random_state: int | np.random.RandomState | None = None
    learning_rate: str = "invscaling"
    eta0: float = 0.01
    power_t: float = 0.25
    average: bool | int = False
    hogwild: bool = False

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Task]:
        x, targets = inputs.read(self, X, y, reset=not inputs.starts_warm(self), y_numeric=True)
        return x, self._task(targets, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one more pass, over these rows."""
        self._check_parameters()
        with inputs.all_or_nothing(self):
            first = not self.__sklearn_is_fitted__()
            x, targets = inputs.read(self, X, y, reset=first, y_numeric=True)
            self._partial_fit(x, self._task(targets, sample_weight))
        return self

    def _task(self, targets: Array, sample_weight: Any) -> Task:
        weights = inputs.read_weights(sample_weight, len(targets))
        return Task(self.loss, self.epsilon, targets, weights)

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        return float(r2_score(targets, outputs[:, 0], sample_weight=weights))

    def predict(self, X: Any) -> Array:
        """Return the predicted target of each row."""
        return self._outputs(X)
