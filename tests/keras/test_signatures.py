"""An argument means what it means in Keras, by position, by name and by default."""

import inspect
from operator import attrgetter

import keras
import pytest

import pynet
from pynet.config.objects import _positional_names

FAMILIES = [
    "activations", "constraints", "initializers", "layers", "losses", "metrics", "optimizers",
    "optimizers.schedules", "regularizers",
]  # fmt: skip
REQUIRED = {
    "activation": "relu", "axes": 1, "boundaries": [1], "decay_rate": 0.5, "decay_steps": 5,
    "dims": (1,), "filters": 2, "first_decay_steps": 5, "fn": max, "function": abs,
    "height_factor": 0.1, "initial_learning_rate": 0.1, "input_dim": 3, "kernel_size": 3,
    "learning_rate": 0.1, "n": 2, "output_dim": 2, "pool_size": 2, "rate": 0.5, "scale": 2.0,
    "shape": (3,), "stddev": 0.1, "target_shape": (2,), "units": 2, "values": [1, 2],
    "width_factor": 0.1, "factor": 0.1, "cell": (CELL := pynet.layers.GRUCell(2)), "cells": [CELL],
    "layer": pynet.layers.GRU(2), "equation": "ab,bc->ac", "output_shape": 2, "num_heads": 2,
    "key_dim": 2, "head_dim": 2, "num_query_heads": 2, "num_key_value_heads": 1,
}  # fmt: skip
SHARED = [
    f"{family}.{name}"
    for family in FAMILIES
    for name in attrgetter(family)(pynet).__all__
    if callable(getattr(attrgetter(family)(keras), name, None)) and name != "get"
]
CLASSES = [path for path in SHARED if inspect.isclass(attrgetter(path)(pynet))]


def parameters(path, library):
    thing = attrgetter(path)(library)
    found = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    return [p for p in found.values() if p.name != "self" and p.kind == p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("path", SHARED)
def test_positional_arguments_come_in_the_order_of_keras(path):
    ours, theirs = ([p.name for p in parameters(path, library)] for library in (pynet, keras))
    if path in CLASSES and issubclass(cls := attrgetter(path)(pynet), pynet.Layer):
        ours = _positional_names(cls)  # with those that it hands on
    common = min(len(ours), len(theirs))
    assert ours[:common] == theirs[:common]


@pytest.mark.parametrize("path", CLASSES)
def test_passing_the_defaults_of_keras_changes_nothing(path):
    theirs = parameters(path, keras)
    required = {p.name: REQUIRED[p.name] for p in theirs if p.default is p.empty}
    required |= {"shape": (3,)} if path == "layers.InputLayer" else {}
    defaults = {p.name: p.default for p in theirs if p.name not in required}
    cls = attrgetter(path)(pynet)
    plain, spelled_out = cls(**required), cls(**required, **defaults)
    assert settings(plain).items() <= settings(spelled_out).items()


def settings(thing):
    """Return the config, with (1, 1) and ((1, 1), (1, 1)) as the 1 that they spell out."""

    def shortest(value):
        uniform = isinstance(value, tuple) and len(set(value)) == 1
        return shortest(value[0]) if uniform else value

    return {key: shortest(value) for key, value in thing.get_config().items() if key != "name"}
