"""Imports the packages of the `plot` extra."""

import importlib
from typing import Any


def require(package: str) -> Any:
    """Return a package, or raise an error that says how to get it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(
            f"pynet.plot needs the package {package}: pip install {package}", name=package
        ) from None
