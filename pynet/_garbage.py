"""Steers Python's collector of cycles, which counts objects and knows nothing of native bytes."""

import contextlib
import gc
from collections.abc import Iterator

_BYTES_PER_COLLECTION = 64 << 20
_allocated = 0


def collect_before(size: int) -> None:
    """Free any dropped models, which are in cycles, before much more memory is taken."""
    global _allocated
    earlier, _allocated = _allocated, _allocated + size
    if earlier // _BYTES_PER_COLLECTION != _allocated // _BYTES_PER_COLLECTION:
        gc.collect()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Within this `with` block, don't scan a growing graph again and again for cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
