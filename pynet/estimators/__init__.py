"""Estimators that take the place of scikit-learn's, with its parameters and fitted attributes."""

# ruff: noqa: E402
from pynet import _missing
from pynet._extras import require

require("sklearn", "make estimators", package="scikit-learn")

from pynet.estimators.mlp import MLPClassifier, MLPRegressor
from pynet.estimators.sgd import Perceptron, SGDClassifier, SGDRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron", "SGDClassifier", "SGDRegressor"]

_missing.explain_in(__name__)
