"""Strategies for `fit` that divide an epoch's batches among several workers."""

from pynet.parallel.hogwild import Hogwild

__all__ = ["Hogwild"]
