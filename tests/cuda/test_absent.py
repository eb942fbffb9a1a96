"""Asking for CUDA where it cannot be used is an error that says why."""

import ctypes.util
import os
import sys

import pytest

from pynet import graph
from tests.training.common import regressor

REQUESTS = {
    "compile": lambda model, device: model.compile("sgd", "mse", device=device),
    "attribute": lambda model, device: setattr(model, "device", device),
    "function": lambda model, device: graph.function([], graph.constant(1), device=device),
}
each_request = pytest.mark.parametrize("ask", REQUESTS.values(), ids=REQUESTS)


@each_request
def test_without_the_build(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynet._cuda", None)
    with pytest.raises(RuntimeError, match="PYNET_CUDA=ON"):
        ask(model := regressor(), "cuda")
    assert model.device == "cpu"


@each_request
def test_without_a_driver(ask):
    if not os.environ.get("PYNET_BUILD", "").endswith("nvcc") or ctypes.util.find_library("cuda"):
        pytest.skip("it needs `make test-cuda`, on a machine without NVIDIA's driver")
    with pytest.raises(RuntimeError, match="needs NVIDIA's driver"):
        ask(regressor(), "cuda")


@each_request
def test_an_unknown_device(ask):
    with pytest.raises(ValueError, match="""must be "cpu" or "cuda", not 'gpu'"""):
        ask(regressor(), "gpu")
