"""Describes a model as Keras does."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from pynet import _tree, config, layers
from pynet._typing import Nested
from pynet.graph.connections import StandIn
from pynet.graph.leaves import Constant
from pynet.graph.tensor import Tensor
from pynet.interop.keras_files import names
from pynet.interop.keras_files.operations import Operation, SavedNetwork, operation_for
from pynet.interop.keras_files.weights import class_name
from pynet.layers import InputLayer, Layer
from pynet.layers.calls import call_behind
from pynet.losses.base import FunctionLoss
from pynet.models import Model, Sequential, description
from pynet.models.order import input_layer_of
from pynet.saving.training_records import compile_arguments
from pynet.training.ports import Ports

Entry = dict[str, Any]
_Source = tuple[str, int, int]
"""The name of a step, the number of its call, and that of the output."""

_MODEL_MODULES: dict[type, str] = {Sequential: "keras", Model: "keras.src.models.functional"}
_LAST = {"data_format": "channels_last"}
_LACKED: dict[str, Mapping[str, Any]] = {
    "Cropping1D": _LAST,
    "SpatialDropout1D": {**_LAST, "activity_regularizer": None},
    "SpatialDropout2D": {"activity_regularizer": None},
    "UpSampling1D": {**_LAST, "interpolation": "nearest"},
    "keras.optimizers": {"decay": 0},
}
"""By class or module, the arguments that Keras lacks, each with the value that it assumes."""


class Writer:
    """Writes the description for one file."""

    def __init__(self) -> None:
        self._numbers: dict[Layer, int] = {}

    def describe_model(self, model: Model, include_optimizer: bool) -> Entry:
        """Return the description of the outermost model, with the arguments of its `compile`."""
        entry = self._layer(model)
        if include_optimizer and model._trainer is not None:
            settings = compile_arguments(model)
            settings["loss"] = _tree.map_leaves(_as_given, settings["loss"])
            entry["compile_config"] = self._value(settings)
        return entry

    # Values.

    def _value(self, value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray) and not value.shape:
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            return list(map(self._value, value))
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, np.ndarray):
            return _special("numpy", value=value.tolist(), dtype=value.dtype.name)
        if isinstance(value, slice):
            return _special("slice", start=value.start, stop=value.stop, step=value.step)
        if isinstance(value, Layer):
            return self._layer(value)
        if isinstance(value, config.Configurable):
            return self._object(value)
        if inspect.isfunction(value) and value.__name__.isidentifier():
            module, name = names.module_of(value), config.registered_name(value)
            is_measure = module in ("keras.losses", "keras.metrics")  # these go by name alone
            return name if is_measure else _entry(module, "function", name, name)
        raise ValueError(
            f"a .keras file cannot hold {value!r}. It holds numbers, text, arrays, named functions "
            "and objects with get_config."
        )

    def _object(self, thing: config.Configurable) -> Entry:
        module, name = names.module_of(type(thing)), class_name(thing)
        settings = config.verbatim_config(thing)
        if module is not None:
            settings = _for_keras(thing, settings, _LACKED.get(name) or _LACKED.get(module, {}))
        registered = None if module else config.registered_name(type(thing))
        return _entry(module, name, self._value(settings), registered)

    def _layer(self, layer: Layer) -> Entry:
        if isinstance(layer, InputLayer):
            return _input_layer(layer.output)
        network = layer._wiring if isinstance(layer, Model) else None
        if isinstance(layer, Sequential) and type(layer).__init__ is Sequential.__init__:
            first = [_input_layer(layer.inputs[0])] if layer.built else []
            entry = _model(layer, {"layers": first + list(map(self._layer, layer.layers))})
        elif network is not None and (own := _beside_tensors(layer)) is not None:
            entry = _model(layer, self._value(own) | _Graph(self, SavedNetwork(network)).describe())
        else:
            entry = self._object(layer)
        if shape := _built_for(layer):
            entry["build_config"] = {"input_shape": self._value(shape)}
        return entry | {"shared_object_id": self._numbers.setdefault(layer, len(self._numbers) + 1)}


class _Graph:
    """The layers and operations of a functional model, each with a record of its calls."""

    def __init__(self, writer: Writer, network: SavedNetwork) -> None:
        self._writer, self._network = writer, network
        self._entries = {layer.name: writer._layer(layer) for layer in network.layers}
        self._calls: dict[str, list[Entry]] = {name: [] for name in self._entries}
        self._sources: dict[Tensor, _Source] = {}
        self._named_outputs: dict[Tensor, _Source] = {}
        """The outputs as they are before the idle steps that only their other users take."""

    def describe(self) -> Entry:
        network = self._network
        for x, name in zip(network.inputs.tensors, network.inputs.names, strict=True):
            layer = input_layer_of(x)  # none, if the model starts in the middle of another
            self._sources[x] = layer.name if layer else self._add(name, _input_layer(x)), 0, 0
        output_names = dict(zip(network.outputs.tensors, network.outputs.names, strict=True))
        delays, used = network.delays(), {x for y in network.nodes for x in network.sources(y)}
        for node in network.nodes:
            if node not in self._sources and not isinstance(node.op, Constant):
                self._add_node(node, output_names.get(node))
            if delays[node] and node in used:
                self._named_outputs[node] = self._sources[node]
            for _ in range(delays[node]):
                self._add_operation(node, Operation("Cast", {"dtype": node.dtype}, [node]))
        steps = [
            entry | {"name": name, "inbound_nodes": self._calls[name]}
            for name, entry in self._entries.items()
        ]
        ends = {"input_layers": network.inputs, "output_layers": network.outputs}
        return {"layers": steps} | {key: self._ends(ports) for key, ports in ends.items()}

    def _add(self, stem: str, entry: Entry) -> str:
        """Add a step under a name that no other has, and return that."""
        name = stem
        while name in self._entries:
            name = f"{stem}_{len(self._entries)}" if name == stem else f"{name}_"
        entry["config"]["name"] = name
        self._entries[name], self._calls[name] = entry, []
        return name

    def _add_node(self, node: Tensor, output_name: str | None) -> None:
        if isinstance(node.op, StandIn):
            self._sources[node] = self._sources[node.op.written]
        elif call := call_behind(node):
            number = self._add_call(call.layer.name, call.args, call.kwargs)
            for index, x in enumerate(Ports(call.outputs, "output").tensors):
                self._sources.setdefault(x, (call.layer.name, number, index))
        else:
            self._add_operation(node, operation_for(node), output_name)

    def _add_operation(self, node: Tensor, operation: Operation, name: str | None = None) -> None:
        settings = self._writer._value(operation.settings)
        entry = _entry(operation.module, operation.name, settings, operation.name)
        name = self._add(name or config.snake_case(operation.name), entry)
        self._sources[node] = name, self._add_call(name, operation.args, {}), 0

    def _add_call(self, name: str, args: Nested, kwargs: Entry) -> int:
        """Record a step's next call, and return its number."""
        self._calls[name].append(_tree.map_leaves(self._argument, {"args": args, "kwargs": kwargs}))
        return len(self._calls[name]) - 1

    def _argument(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return self._writer._value(x)
        if isinstance(x.op, Constant):
            return self._writer._value(x.op.value)
        return _special(
            "keras_tensor", shape=x.shape, dtype=x.dtype, keras_history=self._sources[x]
        )

    def _ends(self, ports: Ports) -> Nested:
        """Refer to the inputs or outputs. Here the calls of an inner model count from 1."""
        inner = {layer.name for layer in self._network.layers if names.is_functional(layer)}

        def refer(x: Tensor) -> list[Any]:
            if x not in self._sources:
                raise ValueError(f"a .keras file cannot hold the constant {x!r} as an output")
            name, call, index = self._named_outputs.get(x) or self._sources[x]
            return [name, call + (name in inner), index]

        return _tree.map_leaves(refer, ports.structure)


def _entry(module: str | None, name: str, settings: Any, registered: str | None = None) -> Entry:
    return {"module": module, "class_name": name, "config": settings, "registered_name": registered}


def _special(kind: str, **settings: Any) -> Entry:
    return {"class_name": f"__{kind}__", "config": settings}


def _input_layer(x: Tensor) -> Entry:
    settings = {"batch_shape": x.shape, "dtype": x.dtype, "name": x.name}
    return _entry("keras.layers", "InputLayer", settings)


def _model(model: Layer, structure: Entry) -> Entry:
    settings, name = {"name": model.name, "trainable": model.trainable}, class_name(model)
    module = _MODEL_MODULES.get(type(model))
    registered = name if module else config.registered_name(type(model))
    return _entry(module, name, settings | structure, None if module == "keras" else registered)


def _beside_tensors(model: Layer) -> Entry | None:
    """Return the other arguments of a model that was given its inputs and outputs, or else None."""
    if type(model).__init__ is Model.__init__:
        return {}
    settings = config.verbatim_config(model)
    return description.beside_network(settings) if description.has_network(settings) else None


def _built_for(layer: Layer) -> Nested:
    """Return the input shape from which Keras builds a layer, or None if it needs none."""
    if isinstance(layer, Model) and layer._wiring is not None:
        return None if names.is_functional(layer) else layer.input_shape
    return layer._build_arguments[0] if layer._build_arguments else None


def _as_given(loss: Any) -> Any:
    return loss.fn if type(loss) is FunctionLoss else loss


def _for_keras(thing: Any, settings: Entry, lacked: Mapping[str, Any]) -> Entry:
    """Return the config of one of pynet's objects in the form that Keras's class takes."""
    for key, assumed in lacked.items():
        if (value := settings.pop(key)) != assumed:
            raise ValueError(f"Keras's {class_name(thing)} has no {key}, which is {value!r} here")
    if isinstance(thing, layers.UpSampling1D):
        (settings["size"],) = thing.size
    if isinstance(thing, layers.SpatialDropout1D | layers.SpatialDropout2D):
        del settings["trainable"]
    if settings.get("dtype") is None:
        settings.pop("dtype", None)
    return {key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in settings.items()}
