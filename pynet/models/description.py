"""A network as plain data, and back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from pynet import _tree, config
from pynet._typing import Array, Nested
from pynet.ir import dtypes, tracing
from pynet.ir.calls import Call, call_behind
from pynet.ir.dispatch import OPERATIONS
from pynet.ir.leaves import Variable, constant, is_symbolic
from pynet.ir.shapes import DeclaredRows
from pynet.ir.tensor import Constant, Tensor
from pynet.layers.base import Layer
from pynet.layers.calls import LayerCall
from pynet.layers.core import Input
from pynet.models.network import Network
from pynet.random import SeedGenerator

_NETWORK_KEYS = "input_layers", "steps", "inputs", "outputs", "order"
_APART = "__network__"  # a subclass's arguments could have the names of those keys

StepMaker = Callable[[dict[str, Any], Any, dict[str, Any]], Nested]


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

    Values are numbered in the order in which the inputs and then the steps make them.
    """
    steps = _Steps(network)
    ends = {
        "input_layers": list(map(describe_input, network.inputs.tensors)),
        "inputs": steps.refer(network.inputs.structure),
        "outputs": steps.refer(network.outputs.structure),
    }
    if network.layers != (usual := network.in_keras_order()):
        ends["order"] = list(map(usual.index, network.layers))
    return dict(config.serialize({"steps": steps.described, **ends}))


class _Steps:
    """What `carry_out` needs to make each node of a network again."""

    def __init__(self, network: Network) -> None:
        self.described: list[dict[str, Any]] = []
        self._numbers: dict[Any, int] = {x: i for i, x in enumerate(network.inputs.tensors)}
        self._count = len(self._numbers)
        self._owners = {w: (x, i) for x in network.layers for i, w in enumerate(x.weights)}
        for node in network.nodes:
            source = call_behind(node) or node
            if source not in self._numbers:
                self._add(source, self._describe(source))
            self._numbers[node] = self._numbers[source] + (node.call[1] if node.call else 0)

    def _add(self, source: Any, step: dict[str, Any]) -> None:
        self.described.append(step)
        self._numbers[source] = self._count
        self._count += source.results if isinstance(source, Call) else 1

    def _describe(self, source: Call | Tensor) -> dict[str, Any]:
        if isinstance(source, Call):
            args, kwargs = self.refer([list(source.args), source.kwargs])
            if isinstance(source, LayerCall):
                return {"layer": source.function, "args": args, "kwargs": kwargs}
            return {"op": source.function.operation.name, "args": args, "kwargs": kwargs}
        if source in self._owners:
            layer, index = self._owners[cast(Variable, source)]
            return {"weight_of": layer, "index": index, "build": layer._build_arguments}
        if isinstance(source, Variable):
            return {"variable": source.numpy(), "dtype": source.dtype}
        if isinstance(source.op, Constant):
            return _constant(source.op.value) | {"weak": source.op.weak}
        raise ValueError(
            f"{source!r} was made inside a layer's call, but is used between layers. Return it "
            "from the layer. If it stems from ops.scan, fori_loop or cond, put that in a layer of "
            "your own."
        )

    def refer(self, nested: Nested) -> Nested:
        """Return arguments as plain data."""
        return _tree.map_leaves(self._argument, nested)

    def _argument(self, x: Any) -> Any:
        if isinstance(x, SeedGenerator) and x not in self._numbers:
            self._add(x, {"generator": x.state.numpy()})
        if isinstance(x, Tensor | SeedGenerator):
            return {"tensor": self._numbers[x]}
        if isinstance(x, np.ndarray):
            return {"array": _constant(np.asarray(x))}
        if isinstance(x, slice):
            return {"slice": [x.start, x.stop, x.step]}
        if isinstance(x, np.dtype) or any(x is kind for kind in (float, int, bool)):
            return dtypes.standardize(x)
        return {"slice": "..."} if x is ... else list(x) if isinstance(x, range) else x


def _constant(value: Array) -> dict[str, Any]:
    return {"constant": value, "dtype": value.dtype.name, "shape": list(value.shape)}


def describe_input(x: Tensor) -> dict[str, Any]:
    """Return the arguments with which `Input` makes a tensor like this one."""
    rows = {"batch_size": int(x.shape[0])} if x.shape and type(x.shape[0]) is DeclaredRows else {}
    return {"shape": list(x.shape[1:]), "dtype": x.dtype, "name": x.name, **rows}


def make_model(cls: Any, settings: Mapping[str, Any], step_maker: StepMaker | None = None) -> Any:
    """Return a model with fresh layers, from a config that describes its network."""
    others = config.deserialize(beside_network(settings))  # first, as steps may refer to them
    described = network_in(settings)
    inputs, outputs = _rebuild(described, step_maker or carry_out)
    trainable = others.pop("trainable", True)
    model = cls(inputs=inputs, outputs=outputs, **others)
    model._trainable = trainable  # each layer has brought its own
    if "order" in described:
        reorder(model._network.layers, described["order"])
    return model


def network_in(settings: Mapping[str, Any]) -> Any:
    """Return the result of `describe` within a config."""
    return settings.get(_APART, settings)


def _rebuild(description: Mapping[str, Any], step_maker: StepMaker) -> tuple[Nested, Nested]:
    """Return the inputs and outputs of a new network."""
    tensors = [Input(**settings) for settings in description["input_layers"]]
    return tuple(run(description, tensors, step_maker, ["inputs", "outputs"]))


def run(
    description: Mapping[str, Any],
    inputs: list[Tensor],
    step_maker: StepMaker,
    ends: Nested = "outputs",
) -> Any:
    """Make the steps of a description on these tensors, and return its outputs or other `ends`."""
    tensors = list(inputs)

    def look_up(nested: Nested) -> Nested:
        match nested:
            case list() | tuple():
                return _tree.like(nested, map(look_up, nested))
            case {"tensor": int(number)}:
                return tensors[number]
            case {"array": {"constant": values, "dtype": dtype, "shape": shape}}:
                return np.array(values, dtype).reshape(shape)
            case {"slice": "..." | [_, _, _] as bounds} if len(nested) == 1:
                return ... if bounds == "..." else slice(*bounds)
            case dict():
                return {key: look_up(item) for key, item in nested.items()}
        return nested

    for step in config.deserialize(description["steps"]):
        args, kwargs = look_up(step.get("args", ())), look_up(step.get("kwargs", {}))
        tensors += _tree.flatten(step_maker(step, args, kwargs))
    return _tree.map_leaves(lambda end: look_up(description[end]), ends)


def reorder(layers: list[Layer], order: Sequence[int]) -> None:
    """Put layers at the positions that a description gives them."""
    if sorted(order) != list(range(len(layers))):
        raise ValueError(f"{order} is no order of {len(layers)} layers")
    layers[:] = [layers[position] for position in order]


def carry_out(step: dict[str, Any], args: Any, kwargs: dict[str, Any]) -> Nested:
    """Return what a step makes. It goes through the same functions and checks as a program."""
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
    if "generator" in step:
        generator = SeedGenerator(0)
        generator.state.assign(step["generator"])
        return generator
    if "constant" in step:
        value = np.array(step["constant"], step["dtype"]).reshape(step["shape"])
        return constant(value, None if step.get("weak") else step["dtype"])
    if step["op"] not in OPERATIONS:
        raise ValueError(f"unknown operation {step['op']!r}")
    operation = OPERATIONS[step["op"]].operation
    draws = operation.is_composite and tracing.current() is not None
    if operation.operands and not draws and not is_symbolic([*args, *kwargs.values()]):
        raise ValueError(f"operation {step['op']!r} needs tensors, but got {args!r}")
    return OPERATIONS[step["op"]](*args, **kwargs)
