"""Small conveniences for scripts."""

import random as python_random
from typing import Any

import numpy as np

from pynet import config, random
from pynet._typing import Array, TensorLike
from pynet.config import custom_object_scope, register_keras_serializable
from pynet.data.padding import pad_sequences
from pynet.data.streams import PyDataset, pack_x_y_sample_weight, unpack_x_y_sample_weight
from pynet.data.windows import timeseries_dataset_from_array
from pynet.ir import dtypes
from pynet.ir.numeric import to_numbers

__all__ = [
    "PyDataset", "Sequence", "custom_object_scope", "pack_x_y_sample_weight", "pad_sequences",
    "register_keras_serializable", "set_random_seed", "timeseries_dataset_from_array",
    "to_categorical", "unpack_x_y_sample_weight",
]  # fmt: skip

Sequence = PyDataset


def set_random_seed(seed: int) -> None:
    """Seed pynet, Python's `random` and NumPy's global generator.

    Models that are built afterwards get the same weights, shuffles and dropout on every run.
    """
    seed = config.check_count("seed", seed, 0)
    random.reseed(seed)
    python_random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def to_categorical(x: TensorLike, num_classes: int | None = None, dtype: Any = None) -> Array:
    """Turn class numbers into one-hot vectors. A trailing axis of size 1 is replaced by them.

    >>> pynet.utils.to_categorical([2, 0]).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    labels = to_numbers(x, "to_categorical: x")
    if labels.ndim > 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    labels = labels.view(np.uint8) if labels.dtype == bool else labels
    valid = np.isfinite(labels) & (labels >= 0) & (labels == np.floor(labels))
    if num_classes is None:
        num_classes = int(labels[valid].max(initial=0)) + 1
    num_classes = config.check_count("num_classes", num_classes)
    valid &= labels < num_classes
    if not valid.all():
        label, last = labels[~valid].flat[0], num_classes - 1
        raise ValueError(f"to_categorical: label {label} is not a whole number in 0..{last}")
    result = np.zeros((*labels.shape, num_classes), dtypes.standardize(dtype))
    np.put_along_axis(result, labels.astype(np.intp)[..., None], 1, -1)
    return result
