"""Well-known data sets, downloaded once or read from a folder, and a generated one."""

from pynet import _missing
from pynet.datasets import fashion_mnist, mnist
from pynet.datasets._slashes import make_slashes

__all__ = ["fashion_mnist", "make_slashes", "mnist"]

_missing.explain_in(__name__)
