"""A network as plain data, and back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pynet import _tree, config
from pynet._typing import Nested
from pynet.graph.connections import StandIn, verbatim
from pynet.graph.leaves import Constant, Variable, constant
from pynet.graph.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.calls import call_behind
from pynet.layers.core import Input
from pynet.models import operations
from pynet.models.network import Network

if TYPE_CHECKING:
    from pynet.models.model import Model

_Model = TypeVar("_Model", bound="Model")
_NETWORK_KEYS = "input_layers", "steps", "inputs", "outputs", "order"
_APART = "__network__"  # a subclass's arguments could have the names of those keys


def with_network(settings: dict[str, Any], network: Network | None) -> dict[str, Any]:
    """Return a subclass's config. If its constructor was given the tensors, describe those."""
    given = [x for x in _tree.flatten(settings) if isinstance(x, Tensor)]
    if network is None or set(given).isdisjoint(network.inputs.tensors):
        return settings
    if not {"inputs", "outputs"} <= settings.keys():
        raise ValueError('a config can describe tensors only as arguments "inputs" and "outputs"')
    others = {key: value for key, value in settings.items() if key not in ("inputs", "outputs")}
    return others | {_APART: describe(network)}


def has_network(settings: Mapping[str, Any]) -> bool:
    """Say whether a config holds the result of `describe`."""
    return _APART in settings or ("input_layers" in settings and "steps" in settings)


def beside_network(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the rest of such a config."""
    taken = [_APART] if _APART in settings else _NETWORK_KEYS
    return {key: value for key, value in settings.items() if key not in taken}


def describe(network: Network) -> dict[str, Any]:
    """Return the inputs, the steps that connect them to the outputs, and where the outputs are.

    Tensors are numbered in the order in which the inputs and then the steps make them.
    """
    numbers = {x: number for number, x in enumerate(network.inputs.tensors)}
    owners = {w: (layer, i) for layer in network.layers for i, w in enumerate(layer.weights)}

    def refer(nested: Nested) -> Nested:
        return _tree.map_leaves(
            lambda x: {"tensor": numbers[x]} if isinstance(x, Tensor) else x, nested
        )

    steps: list[dict[str, Any]] = []
    count = itertools.count(len(numbers))
    for node in network.nodes:
        if node in numbers:
            continue
        if isinstance(node.op, StandIn):
            numbers[node] = numbers[node.op.written]
            continue
        steps.append(_describe_step(node, owners, refer))
        made = _tree.flatten(call.outputs) if (call := call_behind(node)) else [node]
        numbers |= {x: next(count) for x in made}
    ends = {
        "input_layers": list(map(describe_input, network.inputs.tensors)),
        "inputs": refer(network.inputs.structure),
        "outputs": refer(network.outputs.structure),
    }
    if network.layers != network.stored_layers:
        ends["order"] = list(map(network.stored_layers.index, network.layers))
    return dict(config.serialize({"steps": steps, **ends}))


def _describe_step(
    node: Tensor, owners: Mapping[Variable, tuple[Layer, int]], refer: Callable[[Nested], Nested]
) -> dict[str, Any]:
    """Return what `_carry_out` needs to make a node again."""
    if call := call_behind(node):
        args, kwargs = refer([list(call.args), call.kwargs])
        return {"layer": call.layer, "args": args, "kwargs": kwargs}
    if isinstance(node, Variable) and node in owners:
        layer, index = owners[node]
        return {"weight_of": layer, "index": index, "build": layer._build_arguments}
    if isinstance(node, Variable):
        return {"variable": node.numpy(), "dtype": node.dtype}
    if isinstance(node.op, Constant):
        return {"constant": node.op.value, "dtype": node.dtype, "shape": list(node.shape)}
    name, inputs, settings = operations.describe(node)
    return {"op": name, "args": refer(inputs), "kwargs": settings}


def describe_input(x: Tensor) -> dict[str, Any]:
    """Return the arguments with which `Input` makes a tensor like this one."""
    return {"shape": list(x.shape[1:]), "dtype": x.dtype, "name": x.name}


def make_model(cls: type[_Model], settings: Mapping[str, Any]) -> _Model:
    """Return a model with fresh layers, from a config that describes its network."""
    others = config.deserialize(beside_network(settings))  # first, as steps may refer to them
    described = settings.get(_APART, settings)
    inputs, outputs = _rebuild(described)
    trainable = others.pop("trainable", True)
    model = cls(inputs=inputs, outputs=outputs, **others)
    model._trainable = trainable  # each layer has brought its own
    assert model._wiring is not None
    _restore_order(model._wiring, described)
    return model


def _rebuild(description: Mapping[str, Any]) -> tuple[Nested, Nested]:
    """Return the inputs and outputs of a new network."""
    tensors = [Input(**settings) for settings in description["input_layers"]]

    def look_up(nested: Nested) -> Nested:
        if isinstance(nested, list | tuple):
            return _tree.like(nested, map(look_up, nested))
        if not isinstance(nested, dict):
            return nested
        if isinstance(nested.get("tensor"), int):
            return tensors[nested["tensor"]]
        return {key: look_up(item) for key, item in nested.items()}

    for step in config.deserialize(description["steps"]):
        args, kwargs = look_up(step.get("args", ())), look_up(step.get("kwargs", {}))
        tensors += _tree.flatten(_carry_out(step, args, kwargs))
    return look_up(description["inputs"]), look_up(description["outputs"])


def _restore_order(network: Network, description: Mapping[str, Any]) -> None:
    """Give a rebuilt network's layers the order that those of the described one had."""
    positions = list(range(len(network.layers)))
    order = description.get("order", positions)
    if sorted(order) != positions:
        raise ValueError(f"{order} is no order of {len(positions)} layers")
    network.layers[:] = [network.stored_layers[position] for position in order]


def _carry_out(step: dict[str, Any], args: Any, kwargs: dict[str, Any]) -> Nested:
    if "layer" in step:
        if not any(isinstance(x, Tensor) for x in _tree.flatten(args[0])):
            raise ValueError(f"a layer must be called on tensors, not on {args[0]!r}")
        return step["layer"](*args, **kwargs)
    if "weight_of" in step:
        layer = step["weight_of"]
        if not layer.built:  # the weight is used before the layer is called
            layer.build(*step["build"])
        return layer.weights[step["index"]]
    if "variable" in step:
        return Variable(step["variable"], step["dtype"], trainable=False)
    if "constant" in step:
        return constant(np.reshape(step["constant"], step["shape"]), step["dtype"])
    with verbatim():
        result = operations.apply(step["op"], args, kwargs)
    result.step = result.step or ()
    return result
