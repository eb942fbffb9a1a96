"""Metrics. Each keeps running totals inside the native step, so it is exact over an epoch."""

from typing import Any

from pynet import _names, config, losses
from pynet.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    categorical_hinge,
    hinge,
    huber,
    kl_divergence,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
    sparse_categorical_crossentropy,
    squared_hinge,
)
from pynet.metrics.accuracy import *
from pynet.metrics.base import *
from pynet.metrics.confusion import *
from pynet.metrics.errors import *

__all__ = [*_names.exported(globals()), "get"]

_BY_NAME = {
    **config.public(vars(losses), "Loss"),
    **config.public(globals(), "Metric", "MeanMetricWrapper"),
    "cosine_similarity": CosineSimilarity,  # the loss of this name has the other sign
    "rmse": RootMeanSquaredError,
}


def get(identifier: Any) -> Metric:
    """Return the Metric for a name, a config, a loss or a function of (y_true, y_pred)."""
    found = config.resolve("metric", identifier, _BY_NAME)
    config.check_kind("metric", found, Metric, losses.Loss)
    metric = found if isinstance(found, Metric) else MeanMetricWrapper(found)
    if isinstance(identifier, str):
        metric.name = identifier
    return metric
