import random

import numpy as np
import pytest

import pynet
from pynet import backend, layers
from pynet.utils import set_random_seed, to_categorical


@pytest.mark.parametrize("labels", [[1, 0], [[1], [0]], [1.0, 0.0], [True, False]])
def test_to_categorical(labels):
    assert to_categorical(labels).tolist() == [[0, 1], [1, 0]]
    assert to_categorical(labels, 3).tolist() == [[0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("label", [-1, 1.5, 2, np.nan])
def test_to_categorical_names_a_bad_label_and_the_range(label):
    with pytest.raises(ValueError, match=rf"label {label} is not a whole number in 0\.\.1"):
        to_categorical([1, label], 2)


def test_one_seed_serves_pynet_numpy_and_python():
    def draws(seed):
        set_random_seed(seed)
        return float(pynet.random.normal(())), np.random.rand(), random.random()  # noqa: NPY002

    assert draws(1) == draws(1)
    assert not set(draws(1)) & set(draws(2))


def test_global_settings_reach_new_layers():
    backend.set_floatx("float64")
    backend.set_image_data_format("channels_first")
    try:
        model = pynet.Sequential([pynet.Input((1, 5, 5)), layers.Conv2D(2, 3)])
    finally:
        backend.set_floatx("float32")
        backend.set_image_data_format("channels_last")
    result = model.predict(np.ones((1, 1, 5, 5)))
    assert (result.shape, result.dtype) == ((1, 2, 3, 3), "float64")


def test_clear_session_starts_the_names_again():
    layers.Dense(1)
    backend.clear_session()
    assert [layers.Dense(1).name, layers.Dense(1).name] == ["dense", "dense_1"]
