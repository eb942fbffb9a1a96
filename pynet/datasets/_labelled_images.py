"""Loads a data set that is laid out as MNIST is: four IDX files of small images and labels."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from pynet._typing import Array
from pynet.datasets._download import Download
from pynet.datasets._idx import read_idx

Folder: TypeAlias = str | os.PathLike[str]
Split: TypeAlias = tuple[Array, Array]

_IMAGE_SHAPE = (28, 28)
_CLASSES = 10


def load(download: Download, folder: Folder | None) -> tuple[Split, Split]:
    """Return the training and test splits from the folder or, with none, from the download."""
    locate = download.fetch if folder is None else functools.partial(_find, Path(folder))
    return _read_split(locate, "train"), _read_split(locate, "t10k")


def _read_split(locate: Callable[[str], Path], split: str) -> Split:
    image_file = locate(f"{split}-images-idx3-ubyte.gz")
    label_file = locate(f"{split}-labels-idx1-ubyte.gz")
    images, labels = read_idx(image_file, _IMAGE_SHAPE), read_idx(label_file, ())
    if len(images) != len(labels):
        raise ValueError(
            f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels"
        )
    if (largest := labels.max(initial=0)) >= _CLASSES:
        raise ValueError(f"{label_file}: label {largest} is outside 0..{_CLASSES - 1}")
    return images, labels


def _find(folder: Path, name: str) -> Path:
    """Return the file with this published name, or with one that unpacking tools make of it."""
    folder = folder.expanduser()
    if not folder.is_dir():
        raise NotADirectoryError(
            f"load_data: path must be the folder that holds the four IDX files, not {str(folder)!r}"
        )
    plain = name.removesuffix(".gz")
    dotted = plain.replace("-idx", ".idx")  # the name that is stored inside MNIST's archives
    for spelling in plain, dotted:
        for place in spelling, f"{spelling}.gz", f"{plain}/{spelling}":
            if (folder / place).is_file():
                return folder / place
    raise FileNotFoundError(f"load_data: {folder} has no {name}, {plain} or {dotted}")
