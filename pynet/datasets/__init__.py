"""Well-known data sets, downloaded once or read from a folder."""

from pynet.datasets import fashion_mnist, mnist

__all__ = ["fashion_mnist", "mnist"]
