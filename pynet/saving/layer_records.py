"""What a layer holds besides its config: how it was built, its weights and its other state."""

from collections.abc import Iterator, Mapping
from typing import Any

from pynet._typing import Array
from pynet.graph import Variable
from pynet.ir import tracing
from pynet.layers.base import Layer
from pynet.layers.calls import placeholders_for
from pynet.layers.core import InputLayer
from pynet.layers.feature_names import input_columns, own_feature_names
from pynet.models.model import Model
from pynet.random import SeedGenerator
from pynet.saving import attributes
from pynet.saving.column_records import encode_names
from pynet.saving.values import Decoder, Encoder, label_of

Record = dict[str, Any]


def layers_of(model: Layer) -> Iterator[Layer]:
    """Yield the layers that have records. One may be built before those inside it are found."""
    return (layer for layer in model.walk() if not isinstance(layer, InputLayer))


def state_of(layer: Layer) -> dict[str, Variable]:
    """Return a layer's own variables that are not weights, such as its random state, by name."""
    generators = [generator.state for generator in layer._members(SeedGenerator)]
    state: dict[str, Variable] = {}
    for variable in dict.fromkeys([*layer._state, *generators]):
        name = variable.name.rpartition("/")[2]
        state[f"{name}#{len(state)}" if name in state else name] = variable
    return state


def _count_inner(layer: Layer) -> int:
    return sum(not isinstance(inner, InputLayer) for inner in layer._members(Layer))


def _count_parts(layer: Layer) -> tuple[int, int]:
    return len(layer._own_weights()), _count_inner(layer)


def _record_variables(layer: Layer, encoder: Encoder) -> Record:
    """Return a layer's name, and the names of the arrays with its own weights and state."""
    return {
        "name": layer.name,
        "weights": list(map(encoder.variable, layer._own_weights())),
        "state": {name: encoder.variable(x) for name, x in state_of(layer).items()},
    }


def record_weights(layer: Layer, encoder: Encoder) -> Record:
    """Return a layer's record in a file of weights, which has no state of layers without any."""
    bare: Record = {"name": layer.name, "weights": [], "state": {}}
    saved = _record_variables(layer, encoder) if layer._own_weights() else bare
    return saved | {"columns": _record_columns(layer)}


def _record_columns(layer: Layer) -> list[list[Any]]:
    return [[i, encode_names(names)] for i, names in input_columns(layer).items()]


def record(root: Layer, encoder: Encoder) -> list[Record]:
    """Return the records of a layer and of all those inside it."""
    return [_record(layer, encoder) for layer in layers_of(root)]


def _record(layer: Layer, encoder: Encoder) -> Record:
    return _record_variables(layer, encoder) | {
        "trainable": layer.trainable,
        "frozen": [i for i, weight in enumerate(layer._own_weights()) if not weight.trainable],
        "build": encoder.encode(layer._build_arguments),
        "layers": _count_inner(layer),
        "columns": _record_columns(layer),
    }


def restore(root: Layer, records: list[Record], decoder: Decoder) -> None:
    """Build new layers as their records say, and tell the decoder of their variables."""
    for layer, saved in zip(layers_of(root), records, strict=False):
        _build(layer, saved, decoder.decode(saved["build"]))
        for variable, name in match(layer, saved, decoder.arrays):
            decoder.register(variable, name)
    layers = list(layers_of(root))
    if len(layers) != len(records):
        raise ValueError(f"it has {len(records)} layers, but their configs make {len(layers)}")
    for layer, saved in zip(layers, records, strict=True):
        attributes.restore(layer, decoder.decode(saved.get("attributes", {})))
        for index, changes in saved.get("weight_attributes", {}).items():
            attributes.restore(layer._own_weights()[int(index)], decoder.decode(changes))
        for index, names in saved.get("columns", []):
            for store in own_feature_names(layer, index):
                store.keep(list(decoder.decode(names)))


def _build(layer: Layer, saved: Record, arguments: list[Any] | None) -> None:
    """Make a new layer create the weights and the inner layers that the saved one had."""
    layer.name = str(saved["name"])
    if arguments is not None and not layer.built:
        if isinstance(layer, Model):
            layer._was_called = True  # the layers inside are built by their own records
        layer.build(*arguments)
    wanted = len(saved["weights"]), saved["layers"]
    if arguments and _count_parts(layer) != wanted:
        with tracing.Trace():  # it creates them in `call`
            layer(placeholders_for(arguments[0], layer.dtype))
    if (found := _count_parts(layer)) != wanted:
        raise ValueError(
            f'layer "{layer.name}" was saved with {wanted[0]} weights and {wanted[1]} layers of '
            f"its own, but its constructor and `build` give it {found[0]} and {found[1]}"
        )
    layer._trainable = bool(saved["trainable"])
    for index, weight in enumerate(layer._own_weights()):
        weight.name = label_of(saved["weights"][index])
        weight.trainable = index not in saved["frozen"]


def match(layer: Layer, saved: Record, arrays: Mapping[str, Array]) -> list[tuple[Variable, str]]:
    """Return each of a layer's own variables with the name of its array, which has its shape."""
    weights, state = layer._own_weights(), state_of(layer)
    if len(weights) != len(saved["weights"]):
        raise ValueError(
            f'layer "{layer.name}" has {len(weights)} weights, but its counterpart in the file, '
            f'"{saved["name"]}", has {len(saved["weights"])}'
        )
    pairs = list(zip(weights, saved["weights"], strict=True))
    pairs += [(state[key], name) for key, name in saved["state"].items() if key in state]
    for variable, name in pairs:
        if variable.shape != arrays[name].shape:
            raise ValueError(
                f"{variable.name!r} has shape {variable.shape}, but {name!r} in the file has "
                f"{arrays[name].shape}"
            )
    return pairs
