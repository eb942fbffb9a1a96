"""The operations between a model's layers, as the classes of `keras.ops`."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from pynet.ir.calls import Call
from pynet.ir.leaves import is_symbolic
from pynet.ir.tensor import Tensor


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
    names, values = list(bound.arguments), list(bound.arguments.values())
    args, settings = values[: facts.operands], dict(zip(names, values, strict=True))
    for name in names[: facts.operands]:
        del settings[name]
    if (
        facts.name == "reshape" and result.shape.count(None) <= 1
    ):  # Keras takes no tensors for sizes
        settings["newshape"] = [-1 if size is None else size for size in result.shape]
    if facts.keras is None or is_symbolic(settings.values()):
        raise ValueError(
            f"a .keras file cannot hold the operation {facts.name} between layers, which gives "
            f"{result!r}. Put it in a layer of your own."
        )
    module, _, name = facts.keras.partition(".")
    name = name or facts.name.rpartition(".")[2].title().replace("_", "")
    if name == "GetItem":
        args.append(list(settings.pop("key")))
    return KerasOperation(f"keras.src.ops.{module}", name, settings, args)
