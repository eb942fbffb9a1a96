"""Imports the optional packages that a file format needs."""

import importlib
from typing import Any


def require(package: str, purpose: str) -> Any:
    """Return an optional package, or raise an error that names it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        message = f"pynet needs the package {package} to {purpose}: pip install {package}"
        raise ModuleNotFoundError(message, name=package) from None
