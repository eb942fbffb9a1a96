"""The reference is complete and current, and the docstrings' examples print what they show."""

import doctest
import importlib
import inspect
from functools import cached_property
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest

import pynet
from docs import make_reference

PACKAGE = Path(pynet.__file__).parent


def module_of(file):
    parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def examples_in(file):
    found = doctest.DocTestFinder().find(module_of(file), globs={"np": np, "pynet": pynet})
    return [docstring for docstring in found if docstring.examples]


DOCSTRINGS = [
    docstring
    for file in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in file.read_text("utf-8")
    for docstring in examples_in(file)
]


def test_the_reference_is_what_the_docstrings_give():
    is_current = make_reference.PAGE.read_text("utf-8") == make_reference.page()
    assert is_current, "docs/reference.md is out of date: run `make reference`"


def test_the_reference_has_every_public_module():
    offered = [getattr(pynet, name) for name in [*pynet.__all__, *pynet._LOADED_ON_FIRST_USE]]
    offered += [
        getattr(module, name)
        for module in make_reference.MODULES
        for name in getattr(module, "__all__", [])
    ]
    assert set(filter(inspect.ismodule, offered)) <= set(make_reference.MODULES)


def test_the_reference_refuses_a_name_without_a_docstring():
    class Undocumented(pynet.Layer):
        pass

    with pytest.raises(ValueError, match=r"Undocumented.* has no docstring"):
        list(make_reference.entries({"Undocumented": Undocumented}))


def test_every_example_of_the_reference_is_run():
    shown = make_reference.page().count(">>> ")
    assert 0 < shown <= sum(len(docstring.examples) for docstring in DOCSTRINGS)


@pytest.mark.parametrize("docstring", DOCSTRINGS, ids=lambda docstring: docstring.name)
def test_an_example_prints_what_it_shows(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pynet.utils.set_random_seed(0)
    assert doctest.DocTestRunner().run(docstring).failed == 0


def undocumented_methods(cls):
    kinds = FunctionType, property, cached_property, classmethod, staticmethod
    names = [name for name, x in vars(cls).items() if name[0] != "_" and isinstance(x, kinds)]
    return [n for n in names if not any(vars(b)[n].__doc__ for b in cls.__mro__ if n in vars(b))]


def test_each_public_method_has_a_docstring_or_inherits_one():
    class Careless(pynet.Layer):
        def call(self, x): ...
        def novel(self): ...

    assert undocumented_methods(Careless) == ["novel"]
    for file in PACKAGE.rglob("[!_]*.py"):
        module = module_of(file)
        for name, cls in inspect.getmembers(module, inspect.isclass):
            if cls.__module__ == module.__name__ and name[0] != "_":
                assert not undocumented_methods(cls), cls
