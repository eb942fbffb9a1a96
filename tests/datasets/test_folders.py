import gzip
import tracemalloc

import numpy as np
import pytest

from pynet.datasets import fashion_mnist, mnist
from tests.datasets.files import ARRAYS, PUBLISHED, assert_is_the_data_set, header, idx

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
PACKED = PUBLISHED[IMAGES]
PLAIN = gzip.decompress(PACKED)


@pytest.fixture
def folder(tmp_path):
    for name, content in PUBLISHED.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "pattern", ["{name}", "{name}.gz", "{dotted}", "{dotted}.gz", "{name}/{dotted}"]
)
def test_files_are_read_under_their_usual_names_packed_or_not(tmp_path, pattern, packed):
    for name, array in ARRAYS.items():
        file = tmp_path / pattern.format(name=name, dotted=name.replace("-idx", ".idx"))
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(gzip.compress(idx(array)) if packed else idx(array))
    assert_is_the_data_set(mnist.load_data(tmp_path))


def test_the_path_may_start_at_home(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    assert_is_the_data_set(fashion_mnist.load_data(path=f"~/{folder.name}"))


def test_blank_images_pass_the_size_check_however_well_they_compress(folder):
    (folder / IMAGES).write_bytes(gzip.compress(idx(np.zeros((10_000, 28, 28), np.uint8))))
    (folder / LABELS).write_bytes(gzip.compress(idx(np.zeros(10_000, np.uint8))))
    (images, _), _ = mnist.load_data(folder)
    assert images.shape == (10_000, 28, 28)


BAD_FILES = {
    "empty": (IMAGES, b"", "cut short"),
    "cut header": (IMAGES, PLAIN[:9], "cut short"),
    "cut in half": (IMAGES, PLAIN[:2000], "cut short"),
    "last byte missing": (IMAGES, PLAIN[:-1], "cut short"),
    "cut, then packed": (IMAGES, gzip.compress(PLAIN[:-1]), "cut short"),
    "packed, then cut": (IMAGES, PACKED[:2000], "cut short"),
    "gzip trailer missing": (IMAGES, PACKED[:-4], "cut short"),
    "flipped bit": (IMAGES, PACKED[:99] + bytes([PACKED[99] ^ 1]) + PACKED[100:], "damaged"),
    "garbled stream": (IMAGES, PACKED[:10] + b"\xff" * 99, "damaged"),
    "extra byte": (IMAGES, PLAIN + b"\0", "more data"),
    "web page": (IMAGES, b"<html>Not found</html>", "not an IDX file"),
    "floats": (IMAGES, b"\0\0\x0d" + PLAIN[3:], "not an IDX file of unsigned bytes"),
    "labels for images": (IMAGES, PUBLISHED[LABELS], r"shape \(5,\)"),
    "images for labels": (LABELS, PACKED, r"shape \(5, 28, 28\)"),
    "no axes": (LABELS, header() + b"\1", r"shape \(\)"),
    "other image size": (IMAGES, idx(np.zeros((5, 8, 8), np.uint8)), r"shape \(5, 8, 8\)"),
    "too few labels": (LABELS, header(4) + bytes(4), "5 images, but .* 4 labels"),
    "other classes": (LABELS, header(5) + bytes([0, 1, 26, 3, 4]), "label 26"),
}


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(folder, name, content, cause):
    (folder / name).write_bytes(content)
    with pytest.raises(ValueError, match=cause) as error:
        mnist.load_data(folder)
    assert str(folder / name) in str(error.value)


@pytest.mark.parametrize(("rows", "cause"), [(2**32 - 1, "too small"), (5, "more data")])
def test_a_false_size_is_refused_without_unpacking_the_file(folder, rows, cause):
    (folder / IMAGES).write_bytes(gzip.compress(header(rows, 28, 28) + bytes(20_000_000)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            mnist.load_data(folder)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000


def test_a_missing_file_is_named(folder):
    (folder / LABELS).unlink()
    with pytest.raises(FileNotFoundError, match=LABELS):
        mnist.load_data(folder)


@pytest.mark.parametrize("name", [IMAGES, "absent"])
def test_the_path_must_be_a_folder(folder, name):
    with pytest.raises(NotADirectoryError, match=f"folder .*{name}"):
        mnist.load_data(folder / name)
