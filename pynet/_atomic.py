"""Changes that a reader, or whoever comes after a crash or Ctrl-C, finds whole or not at all."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a readable, seekable file that takes the place of `path` if the block ends well.

    A symbolic link is followed. The file keeps the permissions of the one that it replaces.
    """
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        mode = _mode_to_keep(target)
        with open(draft, "x+b") as file:
            if mode is not None:
                with contextlib.suppress(OSError):  # some file systems have no permissions
                    os.chmod(draft, mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
    _sync_folder(folder)


def check_replaceable(path: str) -> None:
    """Raise the error that `replacing` would, as far as can be told without writing."""
    target = os.path.realpath(path)
    try:
        _mode_to_keep(target)
        if not os.access(os.path.dirname(target), os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error


def _mode_to_keep(target: str) -> int | None:
    """Return the permissions of an existing file. Refuse what `open` would, and any device."""
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return stat.S_IMODE(mode)


def _sync_folder(folder: str) -> None:
    """Make the new name last through a power cut, where the file system allows that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def despite_interrupt(change: Callable[[], None]) -> None:
    """Make a change that can be made twice. Ctrl-C takes effect only once it is complete."""
    try:
        change()
    except KeyboardInterrupt:
        despite_interrupt(change)
        raise
