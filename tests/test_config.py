"""Objects as plain data, and back."""

import pytest

from pynet import config, layers


class Scaled(layers.Layer):
    def __init__(self, inner, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.inner, self.factor = inner, factor


def test_a_shared_layer_stays_shared():
    dense = layers.Dense(2)
    first, second = config.deserialize(config.serialize([dense, Scaled(dense, 3.0)]))
    assert first is second.inner is not dense
    assert (first.units, second.factor) == (2, 3.0)


def test_a_name_reaches_only_built_in_classes_and_custom_objects():
    entry = {"class_name": "Scaled", "config": {"inner": None}}
    with pytest.raises(ValueError, match=r"unknown class 'Scaled'.*custom_objects"):
        config.deserialize(entry)
    with config.custom_object_scope({"Scaled": Scaled}):
        assert isinstance(config.deserialize(entry), Scaled)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, "1", None])
def test_a_range_holds_finite_numbers_only(value):
    with pytest.raises(ValueError, match=r"rate must be a number in \[0, inf\)"):
        config.check_range("rate", value, 0)
