"""Chooses a file's format by the ending of its name, and imports its code on first use."""

from __future__ import annotations

import errno
import importlib
import os
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from pynet import config

if TYPE_CHECKING:
    from pynet.models.model import Model

Path: TypeAlias = "str | os.PathLike[str]"
_PYNET, _KERAS = "pynet.saving.pynet_files", "pynet.interop.keras_files"
_MODELS = {".pynet": _PYNET, ".keras": _KERAS}
_WEIGHTS = {".pynet": _PYNET, ".weights.h5": _KERAS}


def writer(caller: str, path: Path, weights_only: bool = False) -> ModuleType:
    """Return the module that writes a model, or its weights, to a file of this name."""
    formats = _WEIGHTS if weights_only else _MODELS
    for ending, module in formats.items():
        if os.fspath(path).endswith(ending):
            return importlib.import_module(module)
    raise ValueError(
        f"{caller}: the name of a file of {'weights' if weights_only else 'a model'} must end in "
        f"{' or '.join(formats)}, but is {os.fspath(path)!r}"
    )


def _reader(path: Path, *keras_endings: str) -> ModuleType:
    """Any other name is tried as pynet's format, which can tell what else a file is."""
    return importlib.import_module(_KERAS if os.fspath(path).endswith(keras_endings) else _PYNET)


def _check_free(path: Path, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(path):
        raise OSError(errno.EEXIST, "File exists, and overwrite is False", os.fspath(path))


def save_model(
    model: Model, filepath: Path, overwrite: bool = True, *, include_optimizer: bool = True
) -> None:
    """Write a model to a `.pynet` or `.keras` file, as `model.save` does."""
    module = writer("save", filepath)
    _check_free(filepath, overwrite)
    module.save(model, os.fspath(filepath), include_optimizer)


def load_model(
    filepath: Path,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Model:
    """Return the model in a `.pynet` or `.keras` file, compiled as it was unless `compile` is off.

    `custom_objects` gives your own classes and functions by name. No file ever brings code along,
    whatever `safe_mode` says.

    >>> pynet.Sequential([pynet.Input((4,)), pynet.layers.Dense(2)]).save("model.pynet")
    >>> pynet.models.load_model("model.pynet").output_shape
    (None, 2)
    """
    module = _reader(filepath, ".keras")
    model: Model = module.load(os.fspath(filepath), custom_objects, compile)
    return model


def save_weights(model: Model, path: Path, overwrite: bool) -> None:
    """See `Model.save_weights`."""
    module = writer("save_weights", path, weights_only=True)
    _check_free(path, overwrite)
    if not model.built and not model.weights:
        raise ValueError(
            f'save_weights: model "{model.name}" has no weights yet. Build it first, or run it on '
            "some data."
        )
    module.save_weights(model, os.fspath(path))


def load_weights(model: Model, path: Path) -> None:
    """See `Model.load_weights`."""
    _reader(path, ".keras", ".h5").load_weights(model, os.fspath(path))


def export(model: Model, path: Path, format: str | None) -> None:
    """See `Model.export`."""
    if format is None and not os.fspath(path).endswith(".onnx"):
        raise ValueError(f"export: the file's name must end in .onnx, but is {os.fspath(path)!r}")
    config.check_choice("export: format", format or "onnx", "onnx")
    importlib.import_module("pynet.interop.onnx_export").export(model, os.fspath(path))
