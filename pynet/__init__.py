"""pynet: the fast, light way to train small and mid-size neural networks, with Keras's API."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from pynet import (
    _affinity,  # noqa: F401  (it must see the cores before the native module loads OpenMP)
    _formats,
    _missing,
    activations,
    backend,
    callbacks,
    config,
    constraints,
    graph,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    random,
    regularizers,
    runtime,
    saving,
    utils,
)
from pynet.compiled import function
from pynet.graph import Variable
from pynet.graph.tape import GradientTape
from pynet.layers.base import Layer
from pynet.layers.core import Input
from pynet.losses.base import Loss
from pynet.metrics.base import Metric
from pynet.models import Model, Sequential
from pynet.neural_network import NeuralNetwork
from pynet.optimizers import Optimizer
from pynet.runtime import get_num_threads, set_num_threads, show_config

__version__ = runtime.VERSION
__all__ = [
    "GradientTape", "Input", "Layer", "Loss", "Metric", "Model", "NeuralNetwork", "Optimizer",
    "Sequential", "Variable", "activations", "backend", "callbacks", "constraints", "function",
    "get_num_threads", "graph", "initializers", "layers", "losses", "metrics", "models", "ops",
    "optimizers", "random", "regularizers", "saving", "set_num_threads", "show_config", "utils",
]  # fmt: skip

_formats.MODULES.update(
    pynet="pynet.saving.pynet_files",
    keras="pynet.interop.keras_files",
    onnx="pynet.interop.onnx_export",
)

_LOADED_ON_FIRST_USE = {"parallel", "datasets", "estimators", "image", "optimize", "plot"}

if TYPE_CHECKING:  # a checker that saw `__getattr__` would accept any name
    from pynet import datasets as datasets
    from pynet import estimators as estimators
    from pynet import image as image
    from pynet import optimize as optimize
    from pynet import parallel as parallel
    from pynet import plot as plot
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in _LOADED_ON_FIRST_USE:
            _missing.refuse(__name__, name, depth=2)
        return importlib.import_module(f"pynet.{name}")


_missing.explain_in(__name__, config.__name__, ops.image.__name__, ops.nn.__name__)
