"""Files of each version of the format, which every later release must open.

Never change a sample or its .json, and never write one again: they stand for the files that users
have. A new version of the format gets a new sample.

Each model was trained for two epochs on `samples.data`, in batches of four, and saved. The same
process then predicted, trained two more epochs and predicted again, which gave the .json.

version_1             Written by commit ce0ec67 or before. A table and two arrays as inputs, two
                      outputs, a shared and nested Sequential model, a subclass, a frozen layer,
                      plain operations, seeded and unseeded dropout, batch normalization, a changed
                      attribute, and AdamW with a schedule.
version_1_operations  Written by commit ce0ec67 from the function of that name in samples.py, with
                      SGD and momentum.
version_2             Written by the first code to write version 2, from the function of that name,
                      with AdamW, a schedule, clipping, weighted losses and a metric.
"""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet.ir.dispatch import OPERATIONS
from pynet.saving import container, version_1
from pynet.saving.values import Decoder
from tests.saving import samples

FOLDER = Path(__file__).parent
SCRIPTED = ["version_1_operations", "version_2"]
SAMPLES = ["version_1", *SCRIPTED]
CLOSE = {"rtol": 1e-4, "atol": 1e-5}  # the last bits depend on the instruction set


def expected_of(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.fixture
def expected(name):
    return expected_of(name)


@pytest.fixture(params=["as stored", "saved again"])
def model(name, request, reloaded):
    model = pynet.models.load_model(FOLDER / f"{name}.pynet", samples.CUSTOM_OBJECTS)
    if request.param == "as stored":
        return model
    return reloaded(model, *samples.CUSTOM_OBJECTS.values())


def predict(model):
    """Give the columns in another order, which only their saved names can put right."""
    x, _ = samples.data(model)
    return model.predict(x | {"table": x["table"][["width", "height"]]})


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_allclose(actual[name], expected[name], err_msg=name, **CLOSE)


def assert_same_order(model, expected):
    assert [layer.name for layer in model.layers] == expected["layers"].split()
    weights = np.concatenate([weight.ravel() for weight in model.get_weights()])
    assert_allclose(weights, expected["weights"], **CLOSE)


@pytest.mark.parametrize("name", SAMPLES)
def test_it_predicts_and_resumes_training_as_it_did(model, expected, isa):
    assert_close(predict(model), expected["predictions"])
    resumed = model.fit(*samples.data(model), batch_size=4, initial_epoch=2, epochs=4, verbose=0)
    assert_close(resumed.history, expected["history"])
    assert_close(predict(model), expected["predictions after training"])


@pytest.mark.parametrize("name", SCRIPTED)
def test_its_layers_and_weights_keep_their_order(model, expected):
    assert_same_order(model, expected)


@pytest.mark.parametrize("suffix", [".pynet", ".weights.pynet"])
@pytest.mark.parametrize("name", SCRIPTED)
def test_its_weights_load_into_the_model_of_the_same_script(name, suffix, expected):
    model = getattr(samples, name)()
    model.load_weights(FOLDER / f"{name}{suffix}")
    assert_same_order(model, expected)
    # The noise is left out, because weights don't include the state of random operations.
    assert_allclose(predict(model)["size"], expected["predictions"]["size"], **CLOSE)


def test_every_version_has_samples_and_none_was_written_again():
    versions = {file.name: container.read(file)[2] for file in FOLDER.glob("version_*.pynet")}
    assert set(versions.values()) == set(range(1, container.VERSION + 1))
    for name, version in versions.items():
        assert name.startswith(f"version_{version}")


def test_every_step_of_version_1_is_in_a_sample_and_is_still_known():
    text, _, _ = container.read(FOLDER / "version_1_operations.pynet")
    steps = json.loads(text)["objects"][-2]["config"]["steps"]
    names = set(expected_of("version_1")["operations"].split())
    assert names == {step["op"] for step in steps if "op" in step}
    assert names <= version_1.VOCABULARY.keys() | OPERATIONS.keys()


def test_every_call_that_version_2_may_hold_still_means_the_same():
    """A file has a call as it was typed, so names, positions and defaults must all stay."""
    for name, signature in expected_of("version_2")["signatures"].items():
        pinned, parameters = signature.split(), inspect.signature(OPERATIONS[name]).parameters
        current = [str(p.replace(annotation=p.empty)) for p in parameters.values()]
        assert current[: len(pinned)] == pinned, name
        assert all("=" in added or added.startswith("*") for added in current[len(pinned) :]), name


@pytest.mark.parametrize("name", ["version_1", "version_2"])
def test_every_class_and_function_that_a_version_added_is_still_known(expected):
    for family, names in expected["built in"].items():
        for name in names.split():
            assert callable(Decoder([], {}).decode({"$built_in": f"{family}.{name}"}))
