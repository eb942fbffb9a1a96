import random
import re

import numpy as np
import pytest

import pynet
from pynet import backend, layers
from pynet.utils import pad_sequences, set_random_seed, to_categorical


@pytest.mark.parametrize("labels", [[1, 0], [[1], [0]], [1.0, 0.0], [True, False]])
def test_to_categorical(labels):
    assert to_categorical(labels).tolist() == [[0, 1], [1, 0]]
    assert to_categorical(labels, 3).tolist() == [[0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("label", [-1, 1.5, 2, np.nan])
def test_to_categorical_names_a_bad_label_and_the_range(label):
    with pytest.raises(ValueError, match=rf"label {label} is not a whole number in 0\.\.1"):
        to_categorical([1, label], 2)


def test_pad_sequences_takes_any_kind_of_sequence_and_keeps_every_digit():
    assert pad_sequences([(1, 2.0), range(1), np.uint8([7]), []]).tolist() == [
        [1, 2], [0, 0], [0, 7], [0, 0],
    ]  # fmt: skip
    assert pad_sequences([[2**60 + 1], [1.0]], dtype="int64").tolist() == [[2**60 + 1], [1]]
    assert pad_sequences([[2**64 - 1, 1]], dtype="uint64").tolist() == [[2**64 - 1, 1]]
    assert pad_sequences([["a", "bcd"], []], dtype=str, value="-").tolist() == [
        ["a", "bcd"], ["-", "-"],
    ]  # fmt: skip
    assert pad_sequences([[0.5, 1]], 1).tolist() == [[1]]  # what is cut off doesn't count
    assert pad_sequences([]).shape == (0, 0)
    assert pad_sequences([[1]], 0).shape == (1, 0)


@pytest.mark.parametrize(
    ("item", "dtype", "cure"),
    [
        (0.5, "int32", "float32"),
        (np.nan, "int32", "float32"),
        (2**31, "int32", "int64"),
        (2**63, "int64", "uint64"),
        (2**70, "int64", "object"),
        (-1, "uint64", "int64"),
        (2, "bool", "int64"),
        (2**24 + 1, "float32", "int64"),
        (2**53 + 1, "float64", "int64"),
        (1e300, "float32", "float64"),
        ("12", "int32", "object"),
        ("word", "float32", "object"),
        ("word", "U3", "object"),
        (None, "int32", "object"),
    ],
)
def test_pad_sequences_names_a_value_that_would_change_and_a_type_that_holds_it(item, dtype, cure):
    for sequences, value in ([[1], [1, item, 0]], 0), ([[1], [1, 1, 0]], item):
        with pytest.raises(ValueError, match=re.escape(repr(item)) + f', .* dtype="{cure}"'):
            pad_sequences(sequences, dtype=dtype, value=value)
        pad_sequences(sequences, dtype=cure, value=value)


@pytest.mark.parametrize(
    ("sequences", "settings", "message"),
    [
        (3, {}, "list of sequences, not 3"),
        ([1, 2], {}, "row 0 is 1.* in a list"),
        ([[1], "text"], {}, "row 1 is 'text'.* ids"),
        ([[[1, 2]], [[3]]], {}, "unequal shape"),
        ([[[1, 2]], []], {"value": [1, 2, 3]}, r"value of shape \(3,\).* \(2,\)"),
        ([[1]], {"maxlen": -1}, "maxlen .* not -1"),
        ([[1]], {"padding": "left"}, "padding .* not 'left'"),
        ([[1]], {"truncating": "end"}, "truncating .* not 'end'"),
    ],
)
def test_pad_sequences_names_a_bad_argument(sequences, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pad_sequences(sequences, **settings)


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
