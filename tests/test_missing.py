"""A name that a public module lacks is an error that points to the nearest thing."""

import importlib
import inspect
import operator
import pickle
import re

import pytest

import pynet
from docs.make_reference import MODULES
from pynet import _missing
from tests.robustness.common import run_python

NEAREST = {
    "layers.TextVectorization": "a subclass of pynet.layers.Layer",
    "losses.Dice": "a subclass of pynet.losses.Loss",
    "optimizers.Ftrl": "a subclass of pynet.optimizers.Optimizer",
    "layers.Dens": "is pynet.layers.Dense",
    "optimizers.sgd": "is pynet.optimizers.SGD",
    "plots": "is pynet.plot",
    "ops.nanargmax": "pynet.ops.argmax",
    "Dense": "is pynet.layers.Dense",
    "config.floatx": "is pynet.backend.floatx",
    "ops.nn.binary_crossentropy": "is pynet.losses.binary_crossentropy",
    "utils.plot_model": "is pynet.plot.diagram",
    "KerasTensor": "is pynet.graph.Tensor",
    "applications": "is pynet.models.load_model",
    "callbacks.TensorBoard": "is pynet.callbacks.CSVLogger",
    "datasets.cifar10": "nothing like it",
}


@pytest.mark.parametrize(("path", "advice"), NEAREST.items(), ids=NEAREST)
def test_an_attribute_and_an_import_name_the_nearest_thing(path, advice):
    module, _, name = f"pynet.{path}".rpartition(".")
    message = rf"'{module}' has no attribute '{name}'\. .*{re.escape(advice)}\b.*Keras"
    with pytest.raises(AttributeError, match=message):
        operator.attrgetter(path)(pynet)
    with pytest.raises(ImportError, match=message):
        exec(f"from {module} import {name}")


def test_each_counterpart_exists():
    assert all(operator.attrgetter(*_missing._COUNTERPARTS.values())(pynet))


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_module_explains_and_is_otherwise_ordinary(module):
    with pytest.raises(AttributeError, match="Keras"):
        _ = module.Unheard
    with pytest.raises(AttributeError, match=r"'__wrapped__'$"):
        _ = module.__wrapped__
    assert not hasattr(module, "Unheard")
    exec(f"from {module.__name__} import *", names := {})
    assert names.keys() >= set(getattr(module, "__all__", ()))
    classes = [x for x in names.values() if isinstance(x, type)]
    assert pickle.loads(pickle.dumps(classes)) == classes


def test_submodules_and_difflib_are_loaded_only_when_they_are_needed():
    code = """if True:
        import sys, pynet
        print({"difflib", "pynet.image", "pynet.optimize", "pynet.interop"} & sys.modules.keys())
        from pynet import image, interop
        print(image.__name__, interop.__name__, pynet.optimize.__name__)
    """
    assert run_python("-c", code) == "set()\npynet.image pynet.interop pynet.optimize\n"


def test_a_submodule_can_be_named_while_it_is_being_imported(monkeypatch):
    expected = importlib.import_module("pynet.layers.core")
    monkeypatch.delattr(pynet.layers, "core")  # which Python sets only afterwards
    from pynet.layers import core

    assert core is expected


def test_a_type_checker_sees_no_catch_all():
    """It would accept any name of a module whose source defines `__getattr__` unconditionally."""
    for module in MODULES:
        assert not re.search(r"(?m)^(def )?__getattr__", inspect.getsource(module)), module
