"""Reads IDX files of unsigned bytes, gzipped or not."""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from pynet._typing import Array

_GZIP_MAGIC = b"\x1f\x8b"
_BYTES_MAGIC = b"\0\0\x08"  # then the number of axes, and each one's size in 32 big-endian bits
_GREATEST_COMPRESSION = 1032  # the limit of the deflate format
_CHUNK_BYTES = 1 << 20


def read_idx(path: Path, item_shape: tuple[int, ...]) -> Array:
    """Return the file's items, which must have the given shape."""
    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            if not file.peek().startswith(_GZIP_MAGIC):
                return _parse(file, item_shape, capacity=size)
            with gzip.GzipFile(fileobj=file) as unpacked:
                return _parse(unpacked, item_shape, capacity=size * _GREATEST_COMPRESSION)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}: the gzip data is cut short or damaged ({error})") from error
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _parse(file: io.BufferedIOBase, item_shape: tuple[int, ...], capacity: int) -> Array:
    shape = _read_header(file)
    if len(shape) != 1 + len(item_shape) or shape[1:] != item_shape:
        raise ValueError(f"it holds an array of shape {shape}, not items of shape {item_shape}")
    declared = math.prod(shape)
    if declared > capacity:
        raise ValueError(f"it is cut short: too small for the shape {shape} that it declares")
    # Memory grows only with the data that is really there. One byte more shows up an excess.
    data = bytearray()
    while chunk := file.read(min(_CHUNK_BYTES, declared + 1 - len(data))):
        data += chunk
    if len(data) < declared:
        raise ValueError(f"it is cut short: shape {shape} takes {declared} bytes, not {len(data)}")
    if len(data) > declared:
        raise ValueError(f"it holds more data than the shape {shape} that it declares")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _read_header(file: io.BufferedIOBase) -> tuple[int, ...]:
    magic = file.read(4)
    if not _BYTES_MAGIC.startswith(magic[:3]):
        raise ValueError(f"it is not an IDX file of unsigned bytes: it starts with {magic!r}")
    if len(magic) < 4 or len(sizes := file.read(4 * magic[3])) < 4 * magic[3]:
        raise ValueError("it is cut short within its header")
    return struct.unpack(f">{magic[3]}I", sizes)
