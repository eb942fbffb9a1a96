"""Reads and writes the `.keras` and `.weights.h5` files of Keras 3, without importing it."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from pynet import _restoring, config
from pynet._atomic import replacing
from pynet.interop.keras_files import archive, hdf5, optimizer_state, unconfigured, weights
from pynet.interop.keras_files.masks import warn_of_lost_masks
from pynet.interop.keras_files.reading import Reader
from pynet.interop.keras_files.writing import Writer
from pynet.models import Model
from pynet.optimizers import Optimizer
from pynet.saving import pynet_files
from pynet.training.step import has_own_steps

Path = str | os.PathLike[str]


def check_saveable(model: Model) -> None:
    """Raise what `save` would raise for this model, without writing anything."""
    _contents(model, include_optimizer=True)


def _describe(model: Model, layout: weights.Layout, include_optimizer: bool) -> dict[str, Any]:
    description = Writer().describe_model(model, include_optimizer)
    unconfigured.refuse_own_state(model)
    unconfigured.refuse_changes(model, include_optimizer)
    description["pynet_frozen"] = unconfigured.frozen(layout)
    if "compile_config" in description:
        optimizer_state.refuse_own(model.optimizer)
        description["pynet_undecayed"] = unconfigured.undecayed(model)
    return description


def save(model: Model, path: Path, include_optimizer: bool = True) -> None:
    """Write a `.keras` file: the architecture, the weights, and what `compile` and `fit` left."""
    description, content = _contents(model, include_optimizer)
    warn_of_lost_masks(model)
    with replacing(path) as file:
        archive.write(file, description, content)


def _contents(model: Model, include_optimizer: bool) -> tuple[dict[str, Any], bytes]:
    """Return the description and the weights of a file, having made sure that it would load."""
    if (
        include_optimizer
        and has_own_steps(model)
        and any(x._members(Optimizer) for x in model.walk())
    ):
        raise ValueError(
            f'a .keras file holds only the optimizer of compile, but "{model.name}" has others. '
            "Save it as .pynet, from which training resumes, or use save_weights."
        )
    layout = weights.Layout(model)
    description, groups = _describe(model, layout, include_optimizer), layout.groups()
    if "compile_config" in description:
        groups |= optimizer_state.groups(model, layout.trainable())
    content = hdf5.write(groups, checksums=False)  # the archive has its own
    known = pynet_files.custom_objects_of(model, include_optimizer)
    # Within `Restoring`, the twin uses up no seed and no name. The reader sets its own limit.
    with _rehearsing(model), config.custom_object_scope(known), _restoring.Restoring(sys.maxsize):
        _rebuild(archive.as_read(description, content), compile=True)
    return description, content


def load(
    path: Path, custom_objects: Mapping[str, Any] | None = None, compile: bool = True
) -> Model:
    """Return the model in a `.keras` file. Names refer to pynet's objects or `custom_objects`."""
    with _reading(path) as file, config.custom_object_scope(custom_objects):
        model = _rebuild(archive.read(file), compile)
    warn_of_lost_masks(model)
    return model


def _rebuild(members: archive.Archive, compile: bool) -> Model:
    minor_version, description, content = members
    with hdf5.Store(io.BytesIO(content)) as store:
        reader = Reader(minor_version)
        model = reader.model(description, store.elements)
        layout = weights.Layout(model, reader.orders)
        layout.fill(store)
        if "pynet_frozen" in description:
            unconfigured.freeze(layout, description["pynet_frozen"])
        if compile and description.get("compile_config"):
            reader.compile(model, description["compile_config"])
            optimizer_state.restore(model, layout.trainable(), store)
            if "pynet_undecayed" in description:
                unconfigured.spare(model, description["pynet_undecayed"])
    return model


def save_weights(model: Model, path: Path) -> None:
    """Write a `.weights.h5` file."""
    unconfigured.refuse_own_state(model)
    content = hdf5.write(weights.Layout(model).groups(), checksums=True)
    with _rehearsing(model), hdf5.Store(io.BytesIO(content)):
        pass  # opening checks the layout
    with replacing(path) as file:
        file.write(content)


def load_weights(model: Model, path: Path) -> None:
    """Set the weights from a `.weights.h5` or `.keras` file. On an error, none is changed."""
    with _reading(path) as file:
        is_archive = os.fspath(path).endswith(".keras")
        with hdf5.Store(io.BytesIO(archive.read(file).weights) if is_archive else file) as store:
            weights.Layout(model).fill(store)


@contextlib.contextmanager
def _rehearsing(model: Model) -> Iterator[None]:
    """Turn whatever the loader raises into the reason for not saving."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f'cannot save model "{model.name}" in Keras\'s format, as it would not load again: '
            f"{error}"
        ) from error


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and turn whatever its content causes into a ValueError that names it."""
    hdf5.import_h5py()
    with open(path, "rb") as file:
        try:
            yield file
        except Exception as error:
            plain = type(error) in (ValueError, TypeError)
            cause = error if plain else f"it may be damaged ({type(error).__name__}: {error})"
            raise ValueError(f"cannot load {os.fspath(path)}: {cause}") from error
