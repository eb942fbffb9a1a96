"""Checks the arguments of the calls that save and load, and hands them to a format."""

import errno
import os

from pynet import config
from pynet._formats import Path, module_for, reader, writer
from pynet._tracebacks import hides_frames
from pynet.layers.base import Layer


def _check_free(path: Path, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(path):
        raise OSError(errno.EEXIST, "File exists, and overwrite is False", os.fspath(path))


@hides_frames
def save_model(
    model: Layer, filepath: Path, overwrite: bool = True, *, include_optimizer: bool = True
) -> None:
    """Write a model to a `.pynet` or `.keras` file, as `model.save` does."""
    module = writer("save", filepath)
    _check_free(filepath, overwrite)
    module.save(model, os.fspath(filepath), include_optimizer)


def save_weights(model: Layer, path: Path, overwrite: bool) -> None:
    """See `Model.save_weights`."""
    module = writer("save_weights", path, weights_only=True)
    _check_free(path, overwrite)
    if not model.built and not model.weights:
        raise ValueError(
            f'save_weights: model "{model.name}" has no weights yet. Build it first, or run it on '
            "some data."
        )
    module.save_weights(model, os.fspath(path))


def load_weights(model: Layer, path: Path) -> None:
    """See `Model.load_weights`."""
    reader(path, ".keras", ".h5").load_weights(model, os.fspath(path))


def export(model: Layer, path: Path, format: str | None) -> None:
    """See `Model.export`."""
    if format is None and not os.fspath(path).endswith(".onnx"):
        raise ValueError(f"export: the file's name must end in .onnx, but is {os.fspath(path)!r}")
    config.check_choice("export: format", format or "onnx", "onnx")
    module_for("onnx").export(model, os.fspath(path))
