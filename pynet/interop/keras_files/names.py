"""Finds what a name in a Keras file stands for, among pynet's public objects and the user's."""

from collections.abc import Callable, Mapping
from typing import Any

from pynet import config, ops
from pynet.models import Model, Sequential
from pynet.saving.values import FAMILIES

_FAMILIES = {
    module.__name__.replace("pynet", "keras", 1): config.public(vars(module))
    for module in FAMILIES
    if module.__name__ not in ("pynet.models", "pynet.ops")
}
_MODELS = {"Functional": Model, "Model": Model, "Sequential": Sequential}
_OPERATIONS: dict[str, Any] = {
    name.replace("_", ""): function
    for name, function in (config.public(vars(ops)) | _FAMILIES["keras.activations"]).items()
} | {
    "extractpatches": ops.image.extract_patches,
    "layernorm": ops.layer_normalization,
    "rmsnorm": ops.rms_normalization,
}


def module_of(thing: Any) -> str | None:
    """Return the module in which Keras has a class or function of pynet's, or else None."""
    homes = (name for name, known in _FAMILIES.items() if known.get(thing.__name__) is thing)
    return next(homes, None)


def _is_from_keras(entry: Mapping[str, Any]) -> bool:
    return str(entry.get("module")).partition(".")[0] == "keras"


def _custom(entry: Mapping[str, Any], name: str) -> Any:
    return config.custom_object(entry.get("registered_name") or name) or config.custom_object(name)


def find_class(entry: Mapping[str, Any]) -> Any:
    """Return the class of an object."""
    name = entry["class_name"]
    if found := _custom(entry, name):
        return found
    if not _is_from_keras(entry):
        raise ValueError(f"unknown class {name!r}: pass it in custom_objects")
    found = _MODELS.get(name) or _FAMILIES.get(entry["module"], {}).get(name)
    if not isinstance(found, type):
        raise ValueError(f"pynet has no {entry['module']}.{name}")
    return found


def find_function(entry: Mapping[str, Any]) -> Any:
    """Return a function. For one that may be built in, its name can stand in."""
    name = config.without_package(entry["config"])
    if found := config.custom_object(entry["config"]) or _custom(entry, name):
        return found
    if not _is_from_keras(entry) and entry.get("module") != "builtins":
        raise ValueError(f"unknown function {name!r}: pass it in custom_objects")
    return _FAMILIES.get(entry["module"], {}).get(name, name)


def is_operation(entry: Mapping[str, Any]) -> bool:
    """Say whether a step of a model is an operation, which may have the same name as a layer."""
    return str(entry.get("module")).startswith(("keras.src.ops", "keras.src.activations"))


def find_operation(name: str) -> Callable[..., Any]:
    """Return the function for the class of an operation."""
    if name == "GetItem":
        return lambda x, key: x[tuple(key) if isinstance(key, list) else key]
    if name == "Einsum":
        return lambda *operands, subscripts: ops.einsum(subscripts, *operands)
    if name == "Pad":
        return lambda x, value=None, **kwargs: ops.pad(
            x, **{"constant_values": value or 0, **kwargs}
        )
    if name.lower() not in _OPERATIONS:
        raise ValueError(f"pynet has no operation {name}")
    function: Callable[..., Any] = _OPERATIONS[name.lower()]
    return function


def is_functional(thing: Any) -> bool:
    """Say whether this is a model made of inputs and outputs."""
    is_model = isinstance(thing, Model) and not isinstance(thing, Sequential)
    return is_model and thing._ports is not None
