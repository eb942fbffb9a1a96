"""Losses, as functions that give one value for each sample and as classes that reduce them."""

from typing import Any

from pynet import _names, config
from pynet.losses import base
from pynet.losses.base import *
from pynet.losses.classification import *
from pynet.losses.regression import *

mse = MSE = mean_squared_error
mae = MAE = mean_absolute_error
mape = MAPE = mean_absolute_percentage_error
msle = MSLE = mean_squared_logarithmic_error
kld = KLD = kl_divergence

__all__ = [*_names.exported(globals()), "get"]

_BY_NAME = config.public(globals(), "Loss") | {"bce": binary_crossentropy}


def get(identifier: Any) -> Loss:
    """Return the Loss that a name, a config or a function of (y_true, y_pred) stands for."""
    found = config.resolve("loss", identifier, _BY_NAME)
    return found if isinstance(found, Loss) else base.FunctionLoss(config.check_kind("loss", found))
