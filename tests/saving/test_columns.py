"""Weights bring along the names of the columns that they were learned from."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import pynet
from pynet import layers

NUMBERS = np.random.default_rng(0).normal(size=(8, 5))
X = pd.DataFrame(NUMBERS[:, :3], columns=["age", 7, pd.Interval(0, 1)])
Y = pd.DataFrame(NUMBERS[:, 3:], columns=["low", "high"])
FILES = [
    ("save", "m.pynet"),
    ("save_weights", "m.pynet"),
    ("save", "m.keras"),
    ("save_weights", "m.weights.h5"),
]
files = pytest.mark.parametrize(("method", "name"), FILES)


def flipped(table):
    return table.iloc[:, ::-1]


def make(*tail):
    encoder = pynet.Sequential([layers.Dropout(0.1), layers.Dense(4)])
    model = pynet.Sequential([pynet.Input((3,)), encoder, layers.Dense(2), *tail])
    model.compile("sgd", "mse")
    return model


def saved(method, path):
    model = make()
    model.fit(X, Y, verbose=0)
    getattr(model, method)(path)
    return model


@files
@pytest.mark.parametrize("trained_before", [False, True])
def test_loaded_weights_take_columns_by_name(method, name, trained_before, tmp_path):
    model, other = saved(method, tmp_path / name), make()
    if trained_before:
        other.fit(flipped(X), flipped(Y), verbose=0)
    other.load_weights(tmp_path / name)
    assert_array_equal(other.predict(flipped(X)), model.predict(X.to_numpy()))
    assert_array_equal(other.layers[0](flipped(X)), model.layers[0](X.to_numpy()))
    assert other.test_on_batch(flipped(X), flipped(Y)) == model.test_on_batch(X, Y)
    with pytest.raises(ValueError, match=r"lacks \['age'\]"):
        other.predict(X.rename(columns={"age": "year"}))


@files
def test_the_names_reach_a_model_with_further_layers_that_have_no_weights(method, name, tmp_path):
    model, other = saved(method, tmp_path / name), make(layers.Identity())
    other.load_weights(tmp_path / name)
    assert_array_equal(other.predict(flipped(X)), model.predict(X.to_numpy()))


@pytest.mark.parametrize("name", ["m.pynet", "m.keras"])
def test_a_whole_model_keeps_them(name, tmp_path):
    model = saved("save", tmp_path / name)
    loaded = pynet.models.load_model(tmp_path / name)
    assert loaded.test_on_batch(flipped(X), flipped(Y)) == model.test_on_batch(X, Y)


def test_hdf5_has_room_for_the_names_of_a_wide_table(tmp_path):
    table = pd.DataFrame(np.eye(2, 5000), columns=[f"a long name, {n}" for n in range(5000)])
    model, other = (pynet.Sequential([pynet.Input((5000,)), layers.Dense(1)]) for _ in range(2))
    model.compile("sgd", "mse")
    model.fit(table, np.ones(2), verbose=0)
    model.save_weights(tmp_path / "m.weights.h5")
    other.load_weights(tmp_path / "m.weights.h5")
    assert_array_equal(other.predict(flipped(table)), model.predict(table.to_numpy()))
