"""The operations between a model's layers, as the classes of `keras.ops`."""

import inspect
from typing import Any, NamedTuple

import numpy as np

from pynet.ir.calls import Call
from pynet.ir.leaves import as_tensor, is_symbolic
from pynet.ir.tensor import Tensor
from pynet.ops.slicing import is_array_index
from pynet.ops.window import check_data_format

_OPERANDS = {"clip": 1, "dot_product_attention": 6, "full_like": 2}
"""How many arguments go to the call, where those are not the ones that pynet takes for data."""


class KerasOperation(NamedTuple):
    """A class, the arguments of its constructor, and those of its call."""

    module: str
    name: str
    settings: dict[str, Any]
    args: list[Any]


def keras_operation(call: Call, result: Tensor) -> KerasOperation:
    """Return what Keras would have recorded for the same line of a script."""
    facts = call.function.operation
    bound = inspect.signature(facts.build).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    settings = dict(bound.arguments)
    operands = list(settings)[: _OPERANDS.get(facts.name, facts.operands)]
    args = [settings.pop(name) for name in operands]
    for i, x in enumerate(() if facts.sequence else args):
        args[i] = np.array(x) if isinstance(x, list | tuple) and not is_symbolic(x) else x
    arrays = [i for i, item in enumerate(settings.get("key", ())) if is_array_index(item)]
    if arrays and all(is_array_index(x) or x == slice(None) for x in settings["key"]):
        indices = as_tensor(settings["key"][arrays[0]])  # Keras's own indexing takes no array
        return KerasOperation("keras.src.ops.numpy", "Take", {"axis": arrays[0]}, [*args, indices])
    _adapt(facts.name, settings, args, result)
    is_foreign = facts.keras is None or (facts.name == "top_k" and "axis" in settings)
    if is_foreign or arrays or is_symbolic(settings.values()):
        raise ValueError(
            f"a .keras file cannot hold the operation {facts.name} between layers, which gives "
            f"{result!r}. Put it in a layer of your own."
        )
    module, _, name = facts.keras.partition(".")
    name = name or "".join(map(str.capitalize, facts.name.rpartition(".")[2].split("_")))
    path = "activations.activations" if module == "activations" else f"ops.{module}"
    return KerasOperation(f"keras.src.{path}", name, settings, args)


def _adapt(name: str, settings: dict[str, Any], args: list[Any], result: Tensor) -> None:
    """Rearrange the arguments where Keras's class doesn't take them as its function does."""
    if name == "reshape" and result.shape.count(None) <= 1:  # it takes no tensors for sizes
        settings["newshape"] = [-1 if size is None else size for size in result.shape]
    elif name == "get_item":
        args.append(list(settings.pop("key")))
    elif name == "einsum":
        args[:] = args[0]
    elif name == "pad":
        args.append(settings.pop("constant_values") or None)
    elif name == "top_k":
        del settings["is_stable"]  # older versions lack it, and pynet's always is
        if settings["axis"] in (-1, result.ndim - 1):  # the only one that Keras has
            del settings["axis"]
    elif name == "slice" and isinstance(args[1], np.ndarray):  # JAX would trace an array
        args[1] = args[1].tolist()
    elif "pool_size" in settings:
        settings["strides"] = settings["strides"] or settings["pool_size"]
    if "data_format" in settings:
        settings["data_format"] = check_data_format(settings["data_format"])
