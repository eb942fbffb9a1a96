"""Describes a model as Keras does."""

import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pynet import _tree, config, layers
from pynet._typing import Nested
from pynet.data.ports import Ports
from pynet.interop.keras_files import names
from pynet.interop.keras_files.operations import keras_operation
from pynet.interop.keras_files.weights import class_name
from pynet.ir import dtypes
from pynet.ir.calls import Call, call_behind
from pynet.ir.tensor import Constant, Tensor, in_order
from pynet.layers.base import Layer
from pynet.layers.calls import LayerCall
from pynet.layers.core import InputLayer
from pynet.losses.base import FunctionLoss
from pynet.models import Model, Sequential, description
from pynet.models.network import Network, input_layer_of, layers_by_depth
from pynet.saving.training_records import compile_arguments

Entry = dict[str, Any]
_Source = tuple[str, int, int]
"""The name of a step, the number of its call, and that of the output."""

_MODEL_MODULES: dict[type, str] = {Sequential: "keras", Model: "keras.src.models.functional"}
_LAST = {"data_format": "channels_last"}
_LACKED: dict[str, Mapping[str, Any]] = {
    "Cropping1D": _LAST,
    "SpatialDropout1D": {**_LAST, "activity_regularizer": None},
    "SpatialDropout2D": {"activity_regularizer": None},
    "SpatialDropout3D": {"activity_regularizer": None},
    "UpSampling1D": {**_LAST, "interpolation": "nearest"},
    "UpSampling3D": {"interpolation": "nearest"},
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
        if value is ...:
            return _special("ellipsis")
        if isinstance(value, np.dtype | type) and np.dtype(value).kind in "biuf":
            return dtypes.standardize(value)
        if isinstance(value, list | tuple | range):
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
        network = layer._network if isinstance(layer, Model) else None
        if isinstance(layer, Sequential) and type(layer).__init__ is Sequential.__init__:
            first = [_input_layer(layer.inputs[0])] if layer.built else []
            entry = _model(layer, {"layers": first + list(map(self._layer, layer.layers))})
        elif network is not None and (own := _beside_tensors(layer)) is not None:
            entry = _model(layer, self._value(own) | _Graph(self, network).describe())
        else:
            entry = self._object(layer)
        if len(shapes := layer._build_arguments or ()) > 1:
            by_name = dict(zip(inspect.signature(layer.build).parameters, shapes, strict=False))
            entry["build_config"] = {"shapes_dict": self._value(by_name)}
        elif shape := _built_for(layer):
            entry["build_config"] = {"input_shape": self._value(shape)}
        return entry | {"shared_object_id": self._numbers.setdefault(layer, len(self._numbers) + 1)}


class _Graph:
    """The layers and operations of a functional model, each with a record of its calls."""

    def __init__(self, writer: Writer, network: Network) -> None:
        self._writer, self._network = writer, network
        self._entries = {layer.name: writer._layer(layer) for layer in network.layers}
        self._calls: dict[str, list[Entry]] = {name: [] for name in self._entries}
        self._sources: dict[Tensor, _Source] = {}
        self._operations: dict[Call, str] = {}
        self._formulas: dict[Tensor, Tensor] = {}

    def describe(self) -> Entry:
        network = self._network
        for x, name in zip(network.inputs.tensors, network.inputs.names, strict=True):
            layer = input_layer_of(x)  # none, if the model starts in the middle of another
            self._sources[x] = layer.name if layer else self._add(name, _input_layer(x)), 0, 0
        output_names = dict(zip(network.outputs.tensors, network.outputs.names, strict=True))
        ends = network.inputs.tensors, network.outputs.tensors
        for node in in_order(ends[1], self._sources_of):
            if node in self._formulas:
                self._sources[node] = self._sources[self._formulas[node]]
            elif node not in self._sources and not isinstance(node.op, Constant):
                self._add_node(node, output_names.get(node))
        self._check_order(
            layers_by_depth(*ends, self._sources_of, lambda x: x not in self._formulas)
        )
        steps = [
            entry | {"name": name, "inbound_nodes": self._calls[name]}
            for name, entry in self._entries.items()
        ]
        ports = {"input_layers": network.inputs, "output_layers": network.outputs}
        return {"layers": steps} | {key: self._ends(one) for key, one in ports.items()}

    def _sources_of(self, node: Tensor) -> Sequence[Tensor]:
        """Return the tensors that a node is made from in the file."""
        sources, call = self._network.sources(node), call_behind(node)
        if not sources or call is None or isinstance(call, LayerCall):
            return sources
        if hasattr(call.function, "meaning"):  # keras.ops has no losses, so write their operations
            if node not in self._formulas:
                self._formulas[node] = call.function.operation.build(*call.args, **call.kwargs)
            return [self._formulas[node]]
        return [x for x in _tree.flatten(keras_operation(call, node).args) if isinstance(x, Tensor)]

    def _check_order(self, in_file: list[Layer]) -> None:
        """Keras finds each layer's weights by its place in the graph."""
        ours, theirs = (
            [x for x in order if x.weights] for order in (self._network.layers, in_file)
        )
        if moved := [x for x, y in itertools.zip_longest(ours, theirs) if x is not y]:
            raise ValueError(
                f'a .keras file cannot keep layer "{moved[0].name}" in its place among the '
                "weights. Put the operations after it in a layer of your own."
            )

    def _add(self, stem: str, entry: Entry) -> str:
        """Add a step under a name that no other has, and return that."""
        name = stem
        while name in self._entries:
            name = f"{stem}_{len(self._entries)}" if name == stem else f"{name}_"
        entry["config"]["name"] = name
        self._entries[name], self._calls[name] = entry, []
        return name

    def _add_node(self, node: Tensor, output_name: str | None) -> None:
        if node.call is None:
            raise ValueError(
                f"a .keras file cannot hold {node!r} between layers. Put it in a layer of your own."
            )
        call, index = node.call
        if isinstance(call, LayerCall):
            number = self._add_call(call.function.name, call.args, call.kwargs)
            for index, x in enumerate(Ports(call.outputs, "output").tensors):
                self._sources.setdefault(x, (call.function.name, number, index))
            return
        if call not in self._operations:
            module, kind, settings, args = keras_operation(call, node)
            entry = _entry(module, kind, self._writer._value(settings), kind)
            self._operations[call] = name = self._add(output_name or config.snake_case(kind), entry)
            self._add_call(name, args, {})
        self._sources[node] = self._operations[call], 0, index

    def _add_call(self, name: str, args: Nested, kwargs: Mapping[str, Any]) -> int:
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
            name, call, index = self._sources[x]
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
    if isinstance(layer, Model) and layer._ports is not None:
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
    if isinstance(
        thing, layers.SpatialDropout1D | layers.SpatialDropout2D | layers.SpatialDropout3D
    ):
        del settings["trainable"]
    if settings.get("dtype") is None:
        settings.pop("dtype", None)
    return {key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in settings.items()}
