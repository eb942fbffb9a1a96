"""Estimators that take the place of scikit-learn's, with its parameters and fitted attributes."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "pynet.estimators needs scikit-learn: pip install scikit-learn", name=error.name
    ) from error

from pynet.estimators.mlp import MLPClassifier, MLPRegressor
from pynet.estimators.sgd import Perceptron, SGDClassifier, SGDRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron", "SGDClassifier", "SGDRegressor"]
