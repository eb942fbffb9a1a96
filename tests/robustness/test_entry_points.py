"""The table of entry points leaves out no public name, and each entry works on sound arrays."""

import importlib
import inspect
import pkgutil
from operator import attrgetter

import numpy as np
import pytest

import pynet
from tests.robustness.entry_points import ESTIMATORS, FUNCTIONS, GRAPHS, MODELS, PARTS
from tests.robustness.odd_arrays import outcome
from tests.robustness.plot_entry_points import PLOTS

ENTRIES = FUNCTIONS | GRAPHS | PARTS | MODELS | ESTIMATORS | PLOTS

NO_ARRAYS = {
    "": "Input Layer Loss Metric Optimizer get_num_threads set_num_threads show_config",
    "activations": "get",
    "backend": "clear_session epsilon floatx image_data_format set_floatx set_image_data_format",
    "callbacks": """CSVLogger Callback EarlyStopping GradientNorms History LambdaCallback
        LearningRateScheduler ModelCheckpoint ReduceLROnPlateau SwapEMAWeights TerminateOnNaN""",
    "constraints": "Constraint get",
    "datasets": "make_slashes",
    "graph": "Updates grad hessian jacobian placeholder",
    "initializers": """GlorotNormal GlorotUniform HeNormal HeUniform Identity Initializer
        LecunNormal LecunUniform Ones Orthogonal RandomNormal RandomUniform TruncatedNormal
        VarianceScaling Zeros get""",
    "layers": "InputLayer",
    "losses": "get",
    "metrics": "get",
    "models": "clone_model load_model save_model",
    "ops": "arange eye ones tri zeros",
    "optimize": "LBFGS Result",
    "optimizers": "get schedules.LearningRateSchedule",
    "parallel": "Hogwild MPI",
    "plot": "activations descent diagram digraph",
    "random": "SeedGenerator randint",
    "regularizers": "Regularizer get",
    "utils": """custom_object_scope pack_x_y_sample_weight register_keras_serializable
        set_random_seed unpack_x_y_sample_weight""",
}
"""By module, the names that take only settings or tensors, or are there to be subclassed."""

METHODS_WITHOUT_ARRAYS = """
    add add_variable add_weight adjust_learning_rate astype build claim compile compute_output_shape
    count_params densify exclude_from_weight_decay export from_config get_config get_layer
    get_weights load_weights max mean min minimize next_stream numpy pop refresh_rate reset_metrics
    reset_state reshape result save save_weights set_model set_params slot sparsify
    finalize_variable_values state_of_settings sum summary update updates value walk with_state
    zeros get_metrics_result item reset stop_recording watch get_initial_state reset_states
"""
METHODS_THAT_PYNET_CALLS = """
    add_loss advance apply batch_jacobian call call_as checked_update compiled_loss compute_loss
    compute_metrics converted escape meaning_for predict_step reduce run start test_step train_step
    values compute_mask
"""
"""These get tensors, or their arrays have come through an entry point or go straight to one."""


def find(name):
    return attrgetter(name.partition("(")[0].strip("."))(pynet)


def public_names():
    """Yield each name in the `__all__` of pynet or of a module in it, with its object."""
    found = [module.name for module in pkgutil.iter_modules(pynet.__path__, "pynet.")]
    for path in "pynet", "pynet.optimizers.schedules", *found:
        if path not in ("pynet.compiler", "pynet.config") and "._" not in path:
            module = importlib.import_module(path)
            for name in getattr(module, "__all__", ()):
                if not inspect.ismodule(thing := getattr(module, name)):
                    yield f"{path}.{name}", thing


def covered():
    """Return the functions and classes that the entries run, and the classes of their methods."""
    names = [name.partition("(")[0] for name in ENTRIES]
    owners = [find(name.rpartition(".")[0]) for name in names if "." in name]
    return {*map(find, names), *filter(inspect.isclass, owners)}


def test_every_public_name_is_covered_or_takes_no_arrays():
    listed = {find(f"{path}.{name}") for path, names in NO_ARRAYS.items() for name in names.split()}
    known = covered() | listed
    assert [name for name, thing in public_names() if thing not in known] == []


def test_every_public_method_is_covered_or_takes_no_arrays():
    known, listed = covered(), (METHODS_WITHOUT_ARRAYS + METHODS_THAT_PYNET_CALLS).split()
    left_out = {
        method.__qualname__
        for _, cls in public_names()
        if inspect.isclass(cls) and cls is not pynet.Metric  # its update_state is abstract
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if method.__module__.startswith("pynet") and not name.startswith(("_", "on_"))
        if name not in listed and method not in known
        if f"estimators.{cls.__name__}.{name}" not in ESTIMATORS  # some are made on each access
    }
    assert left_out == set()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_entry_refuses_sound_arrays():
    for name, entry in ENTRIES.items():
        arrays = [np.resize(np.float32([0, 1]), shape) for shape in entry.shapes]
        assert outcome(entry, arrays, owners=()), name
