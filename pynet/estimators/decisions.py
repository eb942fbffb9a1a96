"""From a classifier's outputs to what it reports."""

import numpy as np

from pynet._typing import Array


def winners(outputs: Array, threshold: float = 0.0) -> Array:
    """Return the number of each row's class. A single output stands for the second of two."""
    if outputs.shape[1] == 1:
        return (outputs[:, 0] > threshold).astype(int)
    best: Array = outputs.argmax(axis=1)
    return best


def logarithm(probabilities: Array) -> Array:
    """Return logarithms, with no warning for a probability of 0."""
    with np.errstate(divide="ignore"):
        logarithms: Array = np.log(probabilities)
    return logarithms
