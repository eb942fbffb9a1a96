"""Objects as plain data, and back."""

import functools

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


def test_positional_arguments_are_named_through_a_decorator_and_through_args():
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    class Wide(layers.Dense):
        @logged
        def __init__(self, gain, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.gain = gain

    copy = Wide.from_config(Wide(3.0, 4, "relu").get_config())
    assert (copy.gain, copy.units, copy.activation.__name__) == (3.0, 4, "relu")


def test_arguments_without_names_are_refused_unless_get_config_is_ones_own():
    class Sizes(layers.Layer):
        def __init__(self, *sizes):
            super().__init__()
            self.sizes = sizes

    class Described(Sizes):
        def get_config(self):
            return super().get_config() | {"sizes": self.sizes}

    with pytest.raises(ValueError, match=r"Sizes was given \(4, 5\).*Define get_config"):
        Sizes(4, 5).get_config()
    assert Described(4, 5).get_config() == {"sizes": (4, 5)}


def test_a_config_from_keras_is_explained():
    with pytest.raises(ValueError, match=r"'Dense' is Keras's.*\.keras file"):
        config.deserialize({"module": "keras.layers", "class_name": "Dense", "config": {}})
