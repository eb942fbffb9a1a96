"""Finds out whether all ranks hold the same data. Unless it differs, only checksums travel."""

import math
import zlib
from collections.abc import Iterator

import numpy as np

from pynet._typing import Array
from pynet.compiler.sparse import SparseRows
from pynet.parallel.world import World
from pynet.training.adapters import Examples

_BLOCK_SIZE = 1 << 16
_MOST_SIZE = 1 << 26  # of each array, which may be on disk
_TOLERANCE = 1e-4  # hosts with different processors may round their preprocessing differently


def blocks(feed: Array | SparseRows) -> Iterator[Array]:
    """Yield a feed in blocks of rows: all of them or, if it is huge, an even sample."""
    if isinstance(feed, SparseRows):
        for array in feed.starts - feed.starts[0], *map(feed.stored, (feed.columns, feed.values)):
            yield from blocks(array)
        return
    rows = max(_BLOCK_SIZE * len(feed) // max(feed.size, 1), 1)
    stride = max(math.ceil(feed.size / _MOST_SIZE), 1)
    for start in range(0, len(feed), rows * stride):
        yield np.ascontiguousarray(feed[start : start + rows])


def _checksum(feed: Array | SparseRows) -> int:
    checksum = 0
    for block in blocks(feed):
        checksum = zlib.crc32(block.data, checksum)
    return checksum


def _are_alike(first: Array | None, own: Array | None) -> bool:
    if first is None or own is None or first.shape != own.shape:
        return False
    if first.dtype.kind != "f":
        return np.array_equal(first, own)
    # Near zero, the rounding is that of the larger numbers that were subtracted.
    scale = min(float(np.abs(first[np.isfinite(first)]).max(initial=0)), 1)
    return np.allclose(own, first, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)


def _matches_first(world: World, feed: Array | SparseRows) -> bool:
    """Compare a feed with rank 0's, whose blocks it sends until some rank finds a difference."""
    own_blocks = blocks(feed)
    while True:
        own = next(own_blocks, None)
        first = world.tell(own)
        matches = own is first or _are_alike(first, own)
        if world.anyone(not matches) or first is None:
            return matches


def difference(world: World, examples: Examples) -> str | None:
    """Describe a way in which some rank's examples differ from rank 0's by more than rounding.

    All ranks must have as many feeds.
    """
    checksums = world.gather(list(map(_checksum, examples.feeds)))
    for number, sums in enumerate(zip(*checksums, strict=True)):
        if len(set(sums)) > 1:
            matches = world.gather(_matches_first(world, examples.feeds[number]))
            if not all(matches):
                name = examples.signature.fields[number].what.removeprefix("fit: ").rstrip(",")
                return f"{name} has other values on rank {matches.index(False)} than on rank 0"
    return None
