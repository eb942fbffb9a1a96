"""A network as plain data, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from pynet import _tree, config
from pynet._typing import Nested
from pynet.graph.leaves import Constant, Variable
from pynet.graph.tensor import Primitive, Tensor
from pynet.layers.calls import Call, LayerOutput
from pynet.layers.core import Input
from pynet.models.network import Network
from pynet.ops.window import Span, Window


def describe(network: Network) -> dict[str, Any]:
    """Return the inputs, the steps that connect them to the outputs, and where the outputs are."""
    numbers = {x: number for number, x in enumerate(network.inputs.tensors)}

    def refer(nested: Nested) -> Nested:
        return _tree.map_leaves(
            lambda x: {"tensor": numbers[x]} if isinstance(x, Tensor) else x, nested
        )

    steps: list[dict[str, Any]] = []
    count = len(numbers)
    first_output: dict[Call, int] = {}
    for node in network.nodes:
        if isinstance(node.op, LayerOutput):
            call = node.op.call
            if call not in first_output:
                first_output[call] = count
                count += len(_tree.flatten(call.outputs))
                steps.append(
                    {"layer": call.layer, "args": refer(call.args), "kwargs": refer(call.kwargs)}
                )
            numbers[node] = first_output[call] + node.op.index
            continue
        numbers[node], count = count, count + 1
        if isinstance(node, Variable):
            steps.append({"variable": node.numpy(), "dtype": node.dtype})
        elif isinstance(node.op, Constant):
            steps.append({"constant": node.op.value, "dtype": node.dtype, "shape": node.shape})
        else:
            steps.append(
                {
                    "op": type(node.op).__name__,
                    "settings": vars(node.op),
                    "args": refer(node.inputs),
                }
            )
    inputs = [
        {"shape": x.shape[1:], "dtype": x.dtype, "name": x.name} for x in network.inputs.tensors
    ]
    ends = {"inputs": refer(network.inputs.structure), "outputs": refer(network.outputs.structure)}
    return dict(config.serialize({"input_layers": inputs, "steps": steps, **ends}))


def rebuild(description: dict[str, Any]) -> tuple[Nested, Nested]:
    """Return the inputs and outputs of a new network, with fresh layers, from its description."""
    tensors = [Input(**settings) for settings in description["input_layers"]]

    def look_up(nested: Nested) -> Nested:
        if isinstance(nested, dict):
            if isinstance(nested.get("tensor"), int):
                return tensors[nested["tensor"]]
            return {key: look_up(item) for key, item in nested.items()}
        return (
            _tree.like(nested, map(look_up, nested)) if isinstance(nested, list | tuple) else nested
        )

    for step in config.deserialize(description["steps"]):
        if "layer" in step:
            tensors += _tree.flatten(
                step["layer"](*look_up(step["args"]), **look_up(step["kwargs"]))
            )
        elif "variable" in step:
            tensors.append(Variable(step["variable"], step["dtype"], trainable=False))
        elif "constant" in step:
            value = np.array(step["constant"], step["dtype"]).reshape(step["shape"])
            tensors.append(Tensor(Constant(value), (), value.shape, step["dtype"]))
        else:
            tensors.append(_primitive(step["op"], step["settings"])(*look_up(step["args"])))
    return look_up(description["inputs"]), look_up(description["outputs"])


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
