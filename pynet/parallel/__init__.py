"""Strategies for `fit` that divide its work among threads or machines."""

from pynet import _missing
from pynet.parallel.hogwild import Hogwild
from pynet.parallel.mpi import MPI

__all__ = ["MPI", "Hogwild"]

_missing.explain_in(__name__)
