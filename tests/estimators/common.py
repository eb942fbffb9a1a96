"""Data and tables that the estimators' tests share."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_classifier

from pynet.estimators import MLPClassifier, MLPRegressor, Perceptron, SGDClassifier, SGDRegressor

LINEAR = [Perceptron, SGDClassifier, SGDRegressor]
NETWORKS = [MLPClassifier, MLPRegressor]
ALL = LINEAR + NETWORKS

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def problem(estimator, classes=3, rows=120, features=8, density=1.0):
    """Return x and y of a noisy linear problem that suits the estimator."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)
    scores = x @ rng.normal(size=(features, classes)) + 0.3 * rng.normal(size=(rows, classes))
    return x, scores.argmax(axis=1) if is_classifier(estimator) else scores[:, 0] + 1


def parameters(estimator):
    """Return all that an estimator has learned, as one vector."""
    if hasattr(estimator, "coef_"):
        return np.append(estimator.coef_, estimator.intercept_)
    return np.concatenate([array.ravel() for array in estimator.coefs_ + estimator.intercepts_])


def partial_fit(estimator, x, y, **options):
    if is_classifier(estimator) and not hasattr(estimator, "classes_"):
        options["classes"] = np.unique(y)
    return estimator.partial_fit(x, y, **options)


def made_up_text(rows=30_000, features=2**16, words=20):
    """Return rows of unit length whose words have Zipf's frequencies, and noisy binary labels."""
    rng = np.random.default_rng(0)
    columns = (features ** rng.random(rows * words)).astype(np.int32) - 1
    starts = np.arange(rows + 1, dtype=np.int32) * words
    x = sparse.csr_array((np.full(rows * words, words**-0.5), columns, starts), (rows, features))
    return x, x @ rng.normal(size=features) + 0.3 * rng.normal(size=rows) > 0
