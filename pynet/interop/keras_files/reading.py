"""Makes a model from Keras's description of it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pynet import _restoring, _tree, config, random
from pynet._typing import Nested
from pynet.data.ports import Ports
from pynet.interop.keras_files import names
from pynet.ir import dtypes, tracing
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.calls import placeholders_for
from pynet.layers.core import InputLayer
from pynet.layers.naming import reserve_name
from pynet.models import Model, Sequential
from pynet.saving.training_records import COMPILE_ARGUMENTS

Entry = Mapping[str, Any]

_OFF = {
    "constant_values": None, "decimals": 0, "initial": None, "input_axes": None,
    "output_axes": None,
}  # fmt: skip
"""Arguments that Keras writes and pynet's objects don't take, with the value that does nothing."""
_COUNTS = "indices_or_sections", "num_classes", "num_labels", "num_thresholds", "pad_width", "size"
"""Settings that make tables of their size, which the weights in the file don't vouch for."""
_MAX_COUNT = 1 << 20
_MAX_SAMPLE = 1 << 28
_FUNCTIONAL_KEYS = "layers", "input_layers", "output_layers", "trainable"


class _NotYetError(Exception):
    """A call needs a tensor that a later call makes."""


class _Step(NamedTuple):
    """A layer or operation of a functional model, its calls, and the outputs of those made."""

    function: Callable[..., Nested]
    calls: list[Entry]
    outputs: list[list[Tensor]]


class Reader:
    """Reads the description in one file."""

    def __init__(self, minor_version: int) -> None:
        # Before 3.16, Keras wrote a `training` for calls that had none, and then overrode them all.
        self._honours_training = minor_version >= 16
        self.orders: dict[Model, list[Layer]] = {}
        """The layers of each functional model, in the order of the file."""
        self._shared: dict[int, Any] = {}

    def model(self, entry: Entry, elements: int) -> Model:
        """Return the outermost model, built. Its weights may have that many elements in all."""
        with _restoring.Restoring(elements):
            model = self._object(entry)
            if not isinstance(model, Model):
                raise ValueError(f"it holds a {type(model).__name__}, not a model")
            shape = (entry.get("build_config") or {}).get("input_shape")
            if shape is not None and model._ports is None:
                with tracing.Trace():
                    model(placeholders_for(self._value(shape), model.dtype))
        for layer in model.walk():
            reserve_name(type(layer), layer.name)
            if isinstance(layer, Model):  # the file has no random state, so draw it as a new model
                for state in layer._tracer.generator.state, layer._shuffles:
                    state.assign([random.new_seed(), 0])
        return model

    def compile(self, model: Model, settings: Entry) -> None:
        """Compile a model as it was when it was saved."""
        try:
            model.compile(**{key: self._value(settings.get(key)) for key in COMPILE_ARGUMENTS})
            model._compiled().may_rename = False
        except (ValueError, TypeError) as error:
            raise ValueError(f"{error} (compile=False loads the model without it)") from error

    # Values.

    def _value(self, value: Any, steps: Mapping[str, _Step] | None = None) -> Any:
        if isinstance(value, list):
            return [self._value(item, steps) for item in value]
        if not isinstance(value, dict):
            return value
        if "class_name" not in value or "config" not in value:
            return {key: self._value(item, steps) for key, item in value.items()}
        inner = value["config"]
        match value["class_name"]:
            case "__keras_tensor__":
                return _tensor(steps or {}, *inner["keras_history"])
            case "__numpy__" | "__tensor__":
                return np.array(inner["value"], dtypes.standardize(inner["dtype"]))
            case "__tuple__":
                items = inner["value"] if isinstance(inner, dict) else inner
                return tuple(self._value(items, steps))
            case "__slice__":
                return slice(inner["start"], inner["stop"], inner["step"])
            case "__ellipsis__":
                return ...
            case "__lambda__":
                raise ValueError("it holds the code of a Python lambda, which pynet never runs")
            case "DTypePolicy" | "FloatDTypePolicy":
                return config.check_choice("a dtype policy", inner["name"], *dtypes.FLOATS)
            case "function":
                return names.find_function(value)
        return self._object(value)

    def _settings(self, entry: Entry) -> dict[str, Any]:
        """Return the arguments for one of pynet's own objects or operations."""
        settings = _in_use(self._value(dict(entry["config"])))
        for key in settings.keys() & _COUNTS:
            if any((count or 0) > _MAX_COUNT for count in _tree.flatten(settings[key])):
                raise ValueError(f"{entry['class_name']} has an absurd {key}: {settings[key]}")
        return settings

    def _object(self, entry: Entry) -> Any:
        key = entry.get("shared_object_id")
        if key is None:
            return self._make(entry)
        if key not in self._shared:
            self._shared[key] = self._make(entry)
        return self._shared[key]

    def _make(self, entry: Entry) -> Any:
        cls, settings = names.find_class(entry), entry["config"]
        if issubclass(cls, Model) and "layers" in settings:
            make = self._sequential if issubclass(cls, Sequential) else self._functional
            model = make(cls, settings)
            model._trainable = settings.get("trainable", True)  # each layer has brought its own
            return model
        own = self._settings(entry) if config.is_built_in(cls) else self._value(settings)
        return cls.from_config(own)

    # Models.

    def _sequential(self, cls: Any, settings: Entry) -> Any:
        model = _named(cls, settings["name"])
        for entry in settings["layers"]:
            model._append(self._object(entry))
            _check_sizes(model._tensors[-1:], entry["config"].get("name"))
        model._link()
        return model

    def _functional(self, cls: Any, settings: Entry) -> Any:
        steps = {entry["name"]: self._step(entry) for entry in settings["layers"]}
        waiting = list(steps)
        while waiting := [name for name in waiting if _calls_left(steps[name])]:
            if not sum(self._make_calls(name, steps) for name in waiting):
                raise ValueError(f"the layers {waiting} depend on each other in a circle")
        inputs, outputs = (_ends(settings[key], steps) for key in ("input_layers", "output_layers"))
        own = {key: item for key, item in settings.items() if key not in _FUNCTIONAL_KEYS}
        own = {"name": own["name"]} if cls.__init__ is Model.__init__ else self._value(own)
        model = _named(cls, inputs=inputs, outputs=outputs, **own)
        functions = (step.function for step in steps.values())
        self.orders[model] = [layer for layer in functions if isinstance(layer, Layer)]
        return model

    def _step(self, entry: Entry) -> _Step:
        if not names.is_operation(entry):
            layer = self._object(entry)
            outputs = [[layer.output]] if isinstance(layer, InputLayer) else []
            _check_sizes(outputs, entry["name"])
            return _Step(layer, entry["inbound_nodes"], outputs)
        function, settings = names.find_operation(entry["class_name"]), self._settings(entry)
        settings.pop("name", None)

        def operate(*args: Any, **kwargs: Any) -> Nested:
            result = function(*args, **settings, **_in_use(kwargs))
            if isinstance(result, Tensor) and not result.name:
                result.name = entry["name"]  # losses may refer to an output by it
            return result

        return _Step(operate, entry["inbound_nodes"], [])

    def _make_calls(self, name: str, steps: Mapping[str, _Step]) -> int:
        """Make a step's next calls, as far as their inputs exist, and return how many."""
        step, before = steps[name], len(steps[name].outputs)
        for call in step.calls[before:]:
            try:
                args, kwargs = self._value([call["args"], call["kwargs"]], steps)
            except _NotYetError:
                break
            if all(mask is None for mask in _tree.flatten(kwargs.get("mask"))):
                kwargs.pop("mask", None)
            if not self._honours_training:
                kwargs.pop("training", None)
            step.outputs.append(Ports(step.function(*args, **kwargs), "output").tensors)
            _check_sizes(step.outputs[-1], name)
        return len(step.outputs) - before


def _in_use(settings: Entry) -> dict[str, Any]:
    return {key: item for key, item in settings.items() if key not in _OFF or item != _OFF[key]}


def _calls_left(step: _Step) -> bool:
    return len(step.outputs) < len(step.calls)


def _tensor(steps: Mapping[str, _Step], name: str, call: int, index: int) -> Tensor:
    if name not in steps:
        raise ValueError(f"it refers to a layer {name!r} that it doesn't describe")
    if call >= len(steps[name].outputs):
        raise _NotYetError(f"layer {name!r} has no call {call}")
    return steps[name].outputs[call][index]


def _ends(references: Any, steps: Mapping[str, _Step]) -> Nested:
    """Return a model's inputs or outputs. Here the calls of an inner model count from 1."""
    if isinstance(references, dict):
        return {key: _ends(item, steps) for key, item in references.items()}
    if not isinstance(references[0], str):
        return [_ends(item, steps) for item in references]
    name, call, index = references
    return _tensor(steps, name, call - names.is_functional(steps[name].function), index)


def _check_sizes(tensors: Nested, name: str) -> None:
    for x in _tree.flatten(tensors):
        if known_size(x.shape[1:]) > _MAX_SAMPLE:
            raise ValueError(f"layer {name!r} has an absurd shape: {x.shape}")


def _named(cls: Any, /, name: str, **arguments: Any) -> Any:
    """Return a new model with that name, even if its constructor takes none."""
    takes_name = "name" in config.parameter_names(cls)
    model = cls(**arguments, **({"name": name} if takes_name else {}))
    model.name = name
    return model
