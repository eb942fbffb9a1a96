"""The zip archive that a `.keras` file is: a version, a description and the weights."""

import json
import os
import re
import zipfile
from typing import Any, BinaryIO, NamedTuple

from pynet import runtime
from pynet.interop.keras_files.hdf5 import SIGNATURE
from pynet.saving.container import from_text

_METADATA, _DESCRIPTION, _WEIGHTS = "metadata.json", "config.json", "model.weights.h5"
_MINOR_VERSION = 16  # of the release of Keras 3 whose files these imitate
_MAX_DEPTH = 100
_MAX_EXPANSION = 200  # Keras compresses nothing, but someone may have packed the file again


class Archive(NamedTuple):
    """The content of a `.keras` file."""

    minor_version: int
    description: dict[str, Any]
    weights: bytes


def as_read(description: dict[str, Any], weights: bytes) -> Archive:
    """Return what `read` would find after `write`, or raise what it would."""
    text = json.dumps(description)
    return Archive(_MINOR_VERSION, from_text(text, _DESCRIPTION, _MAX_DEPTH), weights)


def write(file: BinaryIO, description: dict[str, Any], weights: bytes) -> None:
    """Write an archive."""
    metadata = {"keras_version": f"3.{_MINOR_VERSION}.0", "pynet_version": runtime.VERSION}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_METADATA, json.dumps(metadata))
        archive.writestr(_DESCRIPTION, json.dumps(description))
        archive.writestr(_WEIGHTS, weights)


def read(file: BinaryIO) -> Archive:
    """Return an archive's members, each checked against its CRC."""
    start, size = file.read(len(SIGNATURE)), file.seek(0, os.SEEK_END)
    if start == SIGNATURE:
        raise ValueError("it is an HDF5 file, as Keras 2 wrote them. Save it with Keras 3.")
    if not start.startswith(b"PK"):
        raise ValueError("it is not a .keras file, which is a zip archive")
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut short or damaged: the zip archive has no directory")
    with zipfile.ZipFile(file) as archive:
        metadata, description, weights = (
            _member(archive, name, size) for name in (_METADATA, _DESCRIPTION, _WEIGHTS)
        )
    version = str(from_text(metadata, _METADATA, _MAX_DEPTH).get("keras_version"))
    if (release := re.match(r"3\.(\d+)", version)) is None:
        raise ValueError(f"it is from Keras {version}, and pynet reads the files of Keras 3")
    return Archive(int(release[1]), from_text(description, _DESCRIPTION, _MAX_DEPTH), weights)


def _member(archive: zipfile.ZipFile, name: str, archive_size: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"the archive has no {name}")
    entry = archive.getinfo(name)
    packed = entry.compress_type == zipfile.ZIP_DEFLATED
    if not packed and entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed by a method other than deflate")
    if max(entry.file_size, entry.compress_size) > archive_size * (_MAX_EXPANSION if packed else 1):
        raise ValueError(f"{name} claims {entry.file_size} bytes in a file of {archive_size}")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)  # reaching the end checks the CRC
