"""A safetensors file that holds named arrays, a JSON description, a version and a checksum."""

import json
import mmap
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors

from pynet._atomic import replacing
from pynet._typing import Array

VERSION = 2
_TYPES = {
    "bool": "BOOL", "float16": "F16", "float32": "F32", "float64": "F64",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
    "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64",
}  # fmt: skip
_STORED = {code: np.dtype(name).newbyteorder("<") for name, code in _TYPES.items()}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive. If Keras wrote it, its name must end in .keras",
    b"\x89HDF": "an HDF5 file. Of those, only load_weights reads one, named .weights.h5",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
}
_MAX_HEADER_BYTES = 100_000_000  # safetensors opens no file with more
_CHUNK_BYTES = 1 << 19  # stays in the cache between the checksum and the write


def can_hold(array: Array) -> bool:
    """Say whether a file can hold an array of this type."""
    return array.dtype.name in _TYPES


def to_text(description: Any) -> str:
    """Return plain data as the JSON that a file holds."""
    return json.dumps(description, separators=(",", ":"), allow_nan=False)


def from_text(text: str | bytes, what: str = "its description", deepest: int = 64) -> Any:
    """Undo `to_text`, unless the data is nested so deeply that walking it could overflow."""
    too_deep = ValueError(f"{what} is nested more than {deepest} levels deep")
    try:
        data = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ValueError(f"{what} is not JSON: {error}") from None
    level: list[Any] = [data] if type(data) in (list, dict) else []
    for _ in range(deepest):
        groups = [x.values() if type(x) is dict else x for x in level]
        level = [x for group in groups for x in group if type(x) in (list, dict)]
    if level:
        raise too_deep
    if not isinstance(data, dict):
        raise ValueError(f"{what} holds no JSON object")
    return data


def check_size(text: str, arrays: Mapping[str, Array]) -> None:
    """Raise what `write` would for a description that is too long."""
    _header(text, _in_order(arrays), 0)


def write(path: str, text: str, arrays: Mapping[str, Array]) -> None:
    """Replace a file atomically.

    The safetensors package would first copy all the arrays twice, or else write a file of its own.
    """
    ordered, checksum = _in_order(arrays), zlib.crc32(text.encode())
    with replacing(path) as file:
        file.seek(len(_header(text, ordered, 0)))
        for name, array in ordered.items():
            checksum = zlib.crc32(_label(name, array), checksum)
            for chunk in _chunks(array):
                checksum = zlib.crc32(chunk, checksum)
                file.write(chunk)
        file.seek(0)
        file.write(_header(text, ordered, checksum))


def _in_order(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Put the widest types first, which aligns them all."""
    return dict(sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])))


def _label(name: str, array: Array) -> bytes:
    return f"{name} {_TYPES[array.dtype.name]} {','.join(map(str, array.shape))}\n".encode()


def _chunks(array: Array) -> Iterator[bytes]:
    """Yield copies, so that the checksum is of what is written even if a thread is training."""
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    step = _CHUNK_BYTES // flat.itemsize
    return (flat[start : start + step].tobytes() for start in range(0, flat.size, step))


def _header(text: str, arrays: Mapping[str, Array], checksum: int) -> bytes:
    metadata = {"format": "pynet", "version": str(VERSION), "checksum": f"{checksum:08x}"}
    entries: dict[str, Any] = {"__metadata__": metadata | {"description": text}}
    end = 0
    for name, array in arrays.items():
        offsets = [end, end := end + array.nbytes]
        kind = _TYPES[array.dtype.name]
        entries[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _MAX_HEADER_BYTES:
        raise ValueError(
            f"its description takes {len(header):,} bytes, and safetensors reads at most "
            f"{_MAX_HEADER_BYTES:,}. Keep long lists of numbers in arrays, and long texts outside "
            "the model."
        )
    return len(header).to_bytes(8, "little") + header


def read(path: str) -> tuple[str, dict[str, Array], int]:
    """Return the description, the arrays and the version of a file that is whole and known.

    The arrays are views of the file, so that a weight is copied only once.
    """
    with open(path, "rb") as file:
        start = file.read(9)
        _check_start(start, os.fstat(file.fileno()).st_size)
        contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    _check_layout(path)
    data_start = 8 + int.from_bytes(start[:8], "little")
    entries = json.loads(contents[8:data_start].tobytes())
    metadata = entries.pop("__metadata__", None) or {}
    _check_version(metadata)
    arrays = {name: _view(entry, contents[data_start:]) for name, entry in entries.items()}
    text = metadata.get("description", "")
    checksum = zlib.crc32(text.encode())
    for name, array in _in_order(arrays).items():
        checksum = zlib.crc32(array.data, zlib.crc32(_label(name, array), checksum))
    if metadata.get("checksum") != f"{checksum:08x}":
        raise ValueError("it is damaged: the checksum doesn't match the contents")
    return text, arrays, int(metadata["version"])


def _view(entry: Mapping[str, Any], data: memoryview) -> Array:
    if entry["dtype"] not in _STORED:
        raise ValueError(f"it is damaged: pynet never writes an array of type {entry['dtype']}")
    start, stop = entry["data_offsets"]
    return np.frombuffer(data[start:stop], _STORED[entry["dtype"]]).reshape(entry["shape"])


def _check_layout(path: str) -> None:
    """Raise unless the header is valid, and its arrays fill the rest of the file exactly."""
    try:
        with safetensors.safe_open(path, "np"):
            pass
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut short or damaged ({error})") from error


def _check_start(start: bytes, size: int) -> None:
    """Explain a file that doesn't begin with the length of a header, and then that header."""
    if size < len(b"12345678{}"):
        raise ValueError(f"it is cut short: it has only {size} bytes")
    if not start.endswith(b"{"):
        kinds = (kind for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic))
        raise ValueError(f"it is not a pynet file, but {next(kinds, 'another format, or damaged')}")
    if (length := int.from_bytes(start[:8], "little")) > size - 8:
        raise ValueError(f"it is cut short or damaged: {size} bytes, with a header of {length}")


def _check_version(metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != "pynet":
        raise ValueError("it is not a pynet file, but another program's safetensors, or damaged")
    version = metadata.get("version", "")
    if not version.isdecimal() or int(version) < 1:
        raise ValueError(f"it is damaged: its version is {version!r}")
    if int(version) > VERSION:
        raise ValueError(
            f"it has version {version} of the format, and this release reads up to version "
            f"{VERSION}. Use a newer pynet."
        )
