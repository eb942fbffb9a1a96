"""A file of version 1 of the format, which every later release must open.

Never change or write again version_1.pynet and version_1.json. The model in the file has a table
and two arrays as inputs, two outputs, a shared and nested Sequential model, a subclass, a frozen
layer, plain operations, seeded and unseeded dropout, batch normalization, a changed attribute,
and AdamW with a schedule, after two epochs on `data()`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import layers
from pynet.ir.dispatch import OPERATIONS
from pynet.saving import version_1
from pynet.saving.values import Decoder

FILE = Path(__file__).with_name("version_1.pynet")


class Head(pynet.Model):
    def __init__(self, sizes, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.gain = layers.Dense(sizes[0], use_bias=False), 1.0

    def call(self, inputs):
        return self.dense(inputs) * self.gain


def cubed(x):
    return x**3


def data():
    wave = np.sin(np.arange(12 * 20).reshape(12, 20) ** 2 % 97)
    x = {
        "table": pd.DataFrame(wave[:, :2], columns=["height", "width"]),
        "image": wave[:, 2:18].reshape(12, 4, 4, 1),
        "word": np.arange(12) % 3,
    }
    return x, {"kind": np.arange(12) % 2, "size": wave[:, 19]}


@pytest.fixture
def model():
    return pynet.models.load_model(FILE, {"Head": Head, "cubed": cubed})


@pytest.fixture
def expected():
    return json.loads(FILE.with_suffix(".json").read_text())


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:  # the last bits depend on the instruction set
        assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


def test_it_predicts_as_it_did(model, expected, isa):
    x, _ = data()
    x["table"] = x["table"][["width", "height"]]
    assert_close(model.predict(x), expected["predictions"])


def test_it_resumes_training_as_it_did(model, expected, isa):
    x, y = data()
    history = model.fit(x, y, batch_size=4, initial_epoch=2, epochs=4, verbose=0).history
    assert_close(history, expected["history"])
    assert_close(model.predict(x), expected["predictions after training"])


def test_every_name_that_such_a_file_may_hold_is_still_known(expected):
    assert set(expected["operations"].split()) <= version_1.VOCABULARY.keys() | OPERATIONS.keys()
    for family, names in expected["built in"].items():
        for name in names.split():
            assert callable(Decoder([], {}).decode({"$built_in": f"{family}.{name}"}))
