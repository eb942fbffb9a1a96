"""Chooses a file's format by the ending of its name, and imports its code on first use."""

import importlib
import os
from types import ModuleType
from typing import TypeAlias

Path: TypeAlias = "str | os.PathLike[str]"

MODULES: dict[str, str] = {}
"""The module of each format. Formats are built on models, so the root package enters them."""

_MODELS = {".pynet": "pynet", ".keras": "keras"}
_WEIGHTS = {".pynet": "pynet", ".weights.h5": "keras"}


def module_for(format: str) -> ModuleType:
    """Return the module that reads and writes a format."""
    return importlib.import_module(MODULES[format])


def writer(caller: str, path: Path, weights_only: bool = False) -> ModuleType:
    """Return the module that writes a model, or its weights, to a file of this name."""
    formats = _WEIGHTS if weights_only else _MODELS
    for ending, name in formats.items():
        if os.fspath(path).endswith(ending):
            return module_for(name)
    raise ValueError(
        f"{caller}: the name of a file of {'weights' if weights_only else 'a model'} must end in "
        f"{' or '.join(formats)}, but is {os.fspath(path)!r}"
    )


def reader(path: Path, *keras_endings: str) -> ModuleType:
    """Return the module that reads a file. pynet's own format can tell what else a file is."""
    return module_for("keras" if os.fspath(path).endswith(keras_endings) else "pynet")
