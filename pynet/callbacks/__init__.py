"""Code that runs between epochs or batches of `fit`.

Only a callback that defines a method for batches makes the native loop return after each one.
"""

from pynet.callbacks.averages import SwapEMAWeights
from pynet.callbacks.base import Callback, History, LambdaCallback, TerminateOnNaN
from pynet.callbacks.checkpoint import ModelCheckpoint
from pynet.callbacks.csv_logger import CSVLogger
from pynet.callbacks.monitors import EarlyStopping, ReduceLROnPlateau
from pynet.callbacks.scheduler import LearningRateScheduler

__all__ = [
    "CSVLogger", "Callback", "EarlyStopping", "History", "LambdaCallback", "LearningRateScheduler",
    "ModelCheckpoint", "ReduceLROnPlateau", "SwapEMAWeights", "TerminateOnNaN",
]  # fmt: skip
