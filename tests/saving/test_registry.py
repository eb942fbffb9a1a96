"""Registered classes and functions load with no `custom_objects`."""

import numpy as np
import pytest

import pynet
from pynet import layers, saving
from pynet.config import registry

X = np.array([[1.0, 2.0]])
either_format = pytest.mark.parametrize("name", ["m.pynet", "m.keras"])


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def scaling(factor, package):
    @saving.register_keras_serializable(package)
    class Dense(pynet.Layer):
        def call(self, x):
            return factor * x

    return Dense


@either_format
def test_registered_parts_load_by_themselves_and_hide_no_others(name, tmp_path):
    @pynet.utils.register_keras_serializable(name="other")
    def cubed(x):
        return x**3

    @saving.register_keras_serializable()
    def gap(y_true, y_pred):
        return y_pred - y_true

    parts = [scaling(2, "a")(), scaling(5, "b")(), layers.Lambda(cubed)]
    model = pynet.Sequential([pynet.Input((2,)), *parts, layers.Dense(1, None, False, "ones")])
    model.compile("sgd", gap)
    saving.save_model(model, tmp_path / name)
    assert saving.load_model(tmp_path / name).evaluate(X, [1], verbose=0) == 8999


@either_format
def test_custom_objects_come_before_the_registry_and_can_replace_it(name, tmp_path):
    pynet.Sequential([pynet.Input((2,)), scaling(2, "a")()]).save(tmp_path / name)
    assert saving.load_model(tmp_path / name, {"Dense": scaling(3, "b")})(X).tolist() == [[3, 6]]
    registry._registered.clear()
    with pytest.raises(ValueError, match="custom_objects"):
        saving.load_model(tmp_path / name)


def test_a_decorator_without_brackets_is_refused():
    with pytest.raises(TypeError, match="brackets"):
        saving.register_keras_serializable(pynet.Layer)
