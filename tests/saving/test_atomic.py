"""A save either replaces the earlier file or leaves it whole."""

import errno
import os
import signal
import stat
import subprocess
import sys
import threading

import pytest

import pynet
from pynet._atomic import replacing
from tests.saving import models

# The limit on a file's size stops the save halfway: by a signal that kills or, if that is ignored,
# by an error from `write`, as a full disk does.
INTERRUPTED = """
import resource, signal, sys
import pynet

model = pynet.Sequential([pynet.Input((500,)), pynet.layers.Dense(1000)])
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
model.save(sys.argv[1])
"""


def interrupted_save(path, handler):
    models.stack()[0].save(path)
    before, command = path.read_bytes(), [sys.executable, "-c", INTERRUPTED, path, handler]
    result = subprocess.run(command, capture_output=True, text=True)
    assert path.read_bytes() == before
    return result


def test_a_kill_in_the_middle_of_a_save_leaves_the_earlier_file(path):
    assert interrupted_save(path, "SIG_DFL").returncode == -signal.SIGXFSZ


def test_a_write_that_fails_leaves_the_earlier_file_and_nothing_else(path):
    assert f"File too large: '{path}'" in interrupted_save(path, "SIG_IGN").stderr
    assert list(path.parent.iterdir()) == [path]


def test_a_disk_that_turns_out_to_be_full_when_it_is_flushed(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.pynet"), replacing(path) as file:
        file.write(b"new")
    assert [other.read_bytes() for other in path.parent.iterdir()] == [b"old"]


def test_permissions_are_the_usual_ones_or_the_earlier_ones_and_links_are_followed(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    link.symlink_to(path)
    for mode in plain.stat().st_mode, stat.S_IFREG | 0o640:
        with replacing(link) as file:
            file.write(b"new")
        assert (path.stat().st_mode, path.read_bytes(), link.is_symlink()) == (mode, b"new", True)
        path.chmod(0o640)


def test_a_missing_folder_and_a_folder_in_the_way_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/file'"):
        replacing(tmp_path / "missing/file").__enter__()
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        replacing(tmp_path).__enter__()


def test_a_file_saved_while_another_thread_trains_is_sound(path):
    model, x, y = models.trained(models.stack, 1)
    options = {"epochs": 10**6, "batch_size": 2, "verbose": 0}
    thread = threading.Thread(
        target=model.fit, args=(x.repeat(99, 0), y.repeat(99)), kwargs=options
    )
    thread.start()
    try:
        for _ in range(5):
            model.save(path)
            assert pynet.models.load_model(path).count_params() == model.count_params()
    finally:
        while thread.is_alive():
            model.stop_training = True
            thread.join(0.01)
