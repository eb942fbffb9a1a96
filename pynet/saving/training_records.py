"""The arguments of `compile`, and what the optimizer has gathered since."""

from collections.abc import Mapping
from typing import Any

from pynet import config
from pynet.graph import Variable
from pynet.layers.base import Layer
from pynet.models.model import Model
from pynet.saving import layer_records
from pynet.saving.values import Decoder, Encoder, label_of

COMPILE_ARGUMENTS = "optimizer", "loss", "loss_weights", "metrics", "weighted_metrics"


def compile_arguments(model: Model) -> dict[str, Any]:
    """Return the arguments with which `compile` would leave a model as this one is."""
    return {"optimizer": model.optimizer, **model._compiled().objective.arguments()}


def record(model: Model, encoder: Encoder) -> dict[str, Any]:
    """Return the record of a compiled model, whose layers the encoder has met."""
    optimizer, weights, known = model.optimizer, dict(encoder.variables), len(encoder.objects)
    encoded: dict[str, Any] = encoder.encode(compile_arguments(model))
    slots: dict[str, dict[str, str]] = {}
    for (weight, name), slot in list(optimizer._state.slots.items()):
        if weight in weights:  # else its layer has left the model
            slots.setdefault(weights[weight], {})[name] = encoder.variable(slot)
    spared, patterns = optimizer._undecayed
    return encoded | {
        "learning_rate": encoder.encode(optimizer._setting("learning_rate")),
        "iterations": optimizer._state.iterations.array.item(),
        "slots": slots,
        "undecayed_weights": [name for weight, name in weights.items() if weight in spared],
        "undecayed_patterns": list(patterns),
        "other_layers": [
            [encoder.encode(layer), layer_records.record(layer, encoder)]
            for layer in _outermost_layers(encoder.objects[known:])
        ],
    }


def _outermost_layers(objects: list[config.Configurable]) -> list[Layer]:
    """Return the layers that are inside no other, such as a network by which a loss compares."""
    layers = [thing for thing in objects if isinstance(thing, Layer)]
    inner = {member for layer in layers for member in layer._members(Layer)}
    return [layer for layer in layers if layer not in inner]


def restore(model: Model, saved: Mapping[str, Any], decoder: Decoder) -> None:
    """Compile a model, and tell the decoder of the optimizer's slots."""
    for layer, records in saved["other_layers"]:
        layer_records.restore(decoder.decode(layer), records, decoder)
    model.compile(**{name: decoder.decode(saved[name]) for name in COMPILE_ARGUMENTS})
    model._compiled().may_rename = False
    optimizer, weights = model.optimizer, decoder.variables
    optimizer.learning_rate = decoder.decode(saved["learning_rate"])
    optimizer._state.iterations.assign(config.check_count("iterations", saved["iterations"], 0))
    spared = [weights[name] for name in saved["undecayed_weights"]]
    optimizer.exclude_from_weight_decay(spared, saved["undecayed_patterns"])
    for owner, slots in saved["slots"].items():
        for key, name in slots.items():
            weight, shape = weights[owner], decoder.arrays[name].shape
            slot = Variable.zeros(shape, weight.dtype, False, label_of(name))
            decoder.register(slot, name)
            optimizer._state.slots[weight, key] = slot
