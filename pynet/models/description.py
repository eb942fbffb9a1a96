"""A network as plain data, and back."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pynet import _tree, config
from pynet._typing import Nested
from pynet.graph.leaves import Constant, Variable
from pynet.graph.tensor import Primitive, Tensor
from pynet.layers.core import Input
from pynet.models.network import Network, call_behind
from pynet.ops.window import Span, Window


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
        made = [node]
        if call := call_behind(node):
            made = _tree.flatten(call.outputs)
            step = {"layer": call.layer, "args": refer(call.args), "kwargs": refer(call.kwargs)}
        elif isinstance(node, Variable) and node in owners:
            step = {"weight_of": owners[node][0], "index": owners[node][1]}
        elif isinstance(node, Variable):
            step = {"variable": node.numpy(), "dtype": node.dtype}
        elif isinstance(node.op, Constant):
            step = {"constant": node.op.value, "dtype": node.dtype, "shape": node.shape}
        else:
            name = type(node.op).__name__
            step = {"op": name, "settings": vars(node.op), "args": refer(node.inputs)}
        steps.append(step)
        numbers |= {x: next(count) for x in made}
    ends = {
        "input_layers": list(map(describe_input, network.inputs.tensors)),
        "inputs": refer(network.inputs.structure),
        "outputs": refer(network.outputs.structure),
    }
    return dict(config.serialize({"steps": steps, **ends}))


def describe_input(x: Tensor) -> dict[str, Any]:
    """Return the arguments with which `Input` makes a tensor like this one."""
    return {"shape": x.shape[1:], "dtype": x.dtype, "name": x.name}


def rebuild(description: dict[str, Any]) -> tuple[Nested, Nested]:
    """Return the inputs and outputs of a new network, with fresh layers, from its description."""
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


def _carry_out(step: dict[str, Any], args: Any, kwargs: dict[str, Any]) -> Nested:
    if "layer" in step:
        return step["layer"](*args, **kwargs)
    if "weight_of" in step:
        layer = step["weight_of"]
        if not layer.built:
            raise ValueError(f'a weight of layer "{layer.name}" is used before the layer is called')
        return layer.weights[step["index"]]
    if "variable" in step:
        return Variable(step["variable"], step["dtype"], trainable=False)
    if "constant" in step:
        value = np.array(step["constant"], step["dtype"]).reshape(step["shape"])
        return Tensor(Constant(value), (), value.shape, step["dtype"])
    return _primitive(step["op"], step["settings"])(*args)


def _primitive(name: str, settings: dict[str, Any]) -> Primitive:
    def freeze(value: Any) -> Any:
        return tuple(map(freeze, value)) if isinstance(value, list | tuple) else value

    fields = {key: freeze(value) for key, value in settings.items()}
    if "window" in fields:
        fields["window"] = Window(*(Span(*span) for span in fields["window"]))
    pending: list[type[Primitive]] = [Primitive]
    while pending:
        kind = pending.pop()
        if kind.__name__ == name and kind.__module__.startswith("pynet.ops."):
            return kind(**fields)
        pending += kind.__subclasses__()
    raise ValueError(f"unknown operation {name!r}")
