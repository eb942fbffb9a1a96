"""Imports optional packages, on first use."""

import importlib
from typing import Any


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Return an optional module, or raise an error that names the package that holds it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        package = package or module
        message = f"pynet needs the package {package} to {purpose}: pip install {package}"
        raise ModuleNotFoundError(message, name=module) from None
