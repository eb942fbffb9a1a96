"""A tiny data set in MNIST's layout."""

import gzip

import numpy as np

_rng = np.random.default_rng(0)
ARRAYS = {
    "train-images-idx3-ubyte": _rng.integers(256, size=(5, 28, 28), dtype=np.uint8),
    "train-labels-idx1-ubyte": np.array([9, 0, 3, 3, 7], np.uint8),
    "t10k-images-idx3-ubyte": _rng.integers(256, size=(2, 28, 28), dtype=np.uint8),
    "t10k-labels-idx1-ubyte": np.array([1, 8], np.uint8),
}


def header(*shape):
    return bytes([0, 0, 8, len(shape)]) + b"".join(size.to_bytes(4, "big") for size in shape)


def idx(array):
    return header(*array.shape) + array.tobytes()


PUBLISHED = {f"{name}.gz": gzip.compress(idx(array)) for name, array in ARRAYS.items()}


def assert_is_the_data_set(loaded):
    (x_train, y_train), (x_test, y_test) = loaded
    for actual, expected in zip([x_train, y_train, x_test, y_test], ARRAYS.values(), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.flags.writeable
