"""The HDF5 file that holds Keras's weights: groups named `vars`, with arrays numbered from 0."""

import io
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from pynet._extras import require
from pynet._typing import Array

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MAX_DEPTH = 100
_COLUMNS, _CHECKSUM = "pynet_columns", "pynet_crc32"


class Group(NamedTuple):
    """The arrays of one layer or optimizer."""

    name: str
    arrays: Sequence[Array]
    columns: Sequence[Any] = ()
    """The record of the tables that it learned from, which Keras ignores."""


def import_h5py() -> Any:
    """Return the package, or raise an error that names it."""
    return require("h5py", "read and write Keras's files")


def write(groups: Mapping[str, Group], checksums: bool) -> bytes:
    """Return a file with groups at their paths. `checksums` then cover all that a reader uses.

    HDF5 checks its headers, and for any reader the arrays too. But its Fletcher sum takes a zeroed
    chunk for sound, and 0xFFFF for 0, so each group's header also holds a CRC.
    """
    content = io.BytesIO()  # HDF5 doesn't recover from a write that fails
    with import_h5py().File(content, "w", libver=("v110", "v110")) as root:
        for path, (name, arrays, columns) in groups.items():
            group = root.create_group(f"{path}/vars")
            group.attrs["name"] = np.bytes_(name.encode())
            if columns:
                group.attrs[_COLUMNS] = np.bytes_(json.dumps(columns))
            if checksums:  # of copies, which no thread that is training can change
                arrays = [array.copy() for array in arrays]
                group.attrs[_CHECKSUM] = np.uint32(_checksum(group, arrays))
            for number, array in enumerate(arrays):
                _add_dataset(group, str(number), array, checksums)
    return content.getvalue()


def _attribute(group: Any, name: str, default: Any) -> Any:
    """Unlike `attrs.get`, don't take a damaged attribute for a missing one."""
    return group.attrs[name] if name in list(group.attrs) else default


def _checksum(group: Any, arrays: Sequence[Array]) -> int:
    checksum = zlib.crc32(_attribute(group, _COLUMNS, b""))
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _add_dataset(group: Any, key: str, array: Array, checksum: bool) -> None:
    if checksum and array.ndim and array.size:
        group.create_dataset(key, data=array, fletcher32=True)
        return
    h5py = import_h5py()
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_obj_track_times(False)
    if checksum:  # a scalar can have none of its own, but a header has one
        settings.set_layout(h5py.h5d.COMPACT)
    kind = h5py.h5t.py_create(array.dtype, logical=True)
    space = h5py.h5s.create_simple(array.shape)
    dataset = h5py.h5d.create(group.id, key.encode(), kind, space, settings)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.asarray(array, order="C"))


class Store:
    """An open file that has been checked to hold plain numbers, and no more than it has room for.

    Nothing outside the file is touched: no link is followed, and no filter is loaded.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._h5py = import_h5py()
        if file.read(len(SIGNATURE)) != SIGNATURE:
            raise ValueError("the weights are not in HDF5 format")
        self._room = file.seek(0, os.SEEK_END)
        self._root = self._h5py.File(file, "r")
        self._groups: dict[str, Any] = {}
        self.datasets: dict[str, list[Any]] = {}
        """The arrays of each `vars` group, not yet read, by the path of the group around it."""
        self.elements = 0
        try:
            self._index(self._root, "", set())
        except BaseException:
            self._root.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._root.close()

    def arrays_at(self, path: str) -> list[Array]:
        """Read the arrays of the layer at a path, and check them if pynet wrote a checksum."""
        if path not in self._groups:
            return []
        group, arrays = self._groups[path], [dataset[...] for dataset in self.datasets[path]]
        saved = _attribute(group, _CHECKSUM, None)
        if saved is not None and saved != _checksum(group, arrays):
            raise ValueError(
                f"it is damaged: {group.name} doesn't match its checksum. If you have edited that "
                f"group, delete its attribute {_CHECKSUM}."
            )
        return arrays

    def columns_at(self, path: str) -> Any:
        """Return the record of the tables that the layer at a path learned from."""
        if path not in self._groups:
            return []
        return json.loads(_attribute(self._groups[path], _COLUMNS, "[]"))

    def _open(self, group: Any, key: str, kind: type) -> Any:
        where = f"{group.name.rstrip('/')}/{key}"
        link = group.get(key, getlink=True)
        if link is not None and not isinstance(link, self._h5py.HardLink):
            raise ValueError(f"{where} is a link, which pynet doesn't follow")
        if link is None or not isinstance(member := group[key], kind):
            raise ValueError(f"the weights are not laid out as Keras 3 does it, at {where}")
        return member

    def _index(self, group: Any, path: str, seen: set[Any]) -> None:
        if group in seen or path.count("/") > _MAX_DEPTH:
            raise ValueError(f"the groups are nested in a circle, or more than {_MAX_DEPTH} deep")
        seen.add(group)
        for key in group:
            inner = self._open(group, key, self._h5py.Group)
            if key == "vars":
                self._groups[path] = inner
                self.datasets[path] = [self._dataset(inner, str(i)) for i in range(len(inner))]
            else:
                self._index(inner, f"{path}/{key}", seen)

    def _dataset(self, group: Any, key: str) -> Any:
        dataset = self._open(group, key, self._h5py.Dataset)
        settings = dataset.id.get_create_plist()
        if dataset.is_virtual or settings.get_external_count():
            raise ValueError(f"{dataset.name} refers to another file, which pynet doesn't open")
        filters = {settings.get_filter(i)[0] for i in range(settings.get_nfilters())}
        if filters - {self._h5py.h5z.FILTER_FLETCHER32}:
            raise ValueError(f"{dataset.name} is compressed, which Keras's weights are not")
        if dataset.dtype.kind not in "biuf":
            raise ValueError(f"{dataset.name} is of type {dataset.dtype}, which pynet lacks")
        self._room -= dataset.nbytes
        self.elements += dataset.size
        if self._room < 0:
            raise ValueError(f"{dataset.name} claims shape {dataset.shape}, too large for the file")
        return dataset
