"""The arguments of `compile`, and what the optimizer has gathered since."""

from collections.abc import Mapping
from typing import Any, cast

from pynet import _tree, config
from pynet.graph import Variable
from pynet.layers.base import Layer
from pynet.models.model import Model
from pynet.optimizers import Optimizer
from pynet.saving import layer_records
from pynet.saving.values import Decoder, Encoder, label_of
from pynet.training.step import has_own_steps

COMPILE_ARGUMENTS = "optimizer", "loss", "loss_weights", "metrics", "weighted_metrics"
Names = Mapping[Variable, str]


def compile_arguments(model: Model) -> dict[str, Any]:
    """Return the arguments with which `compile` would leave a model as this one is."""
    return {"optimizer": model.optimizer, **model._compiled().objective.arguments()}


def record(model: Model, encoder: Encoder) -> dict[str, Any]:
    """Return the record of a compiled model, whose layers the encoder has met."""
    weights, known = dict(encoder.variables), len(encoder.objects)
    saved = _record_compiled(model, encoder, weights)
    if has_own_steps(model):  # it may use any optimizer within reach
        layers = list(enumerate(layer_records.layers_of(model)))
        saved["inner_models"] = [
            [number, _record_compiled(layer, encoder, weights)]
            for number, layer in layers[1:]
            if isinstance(layer, Model) and layer._trainer is not None
        ]
        held = [(number, *pair) for number, x in layers for pair in _held_optimizers(x).items()]
        saved["optimizer_attributes"] = encoder.encode(list(map(list, held)))
        saved["optimizers"] = [
            [encoder.encode(optimizer), _record_state(optimizer, encoder, weights)]
            for optimizer in dict.fromkeys(_tree.flatten([value for *_, value in held]))
        ]
    saved["other_layers"] = [
        [encoder.encode(layer), layer_records.record(layer, encoder)]
        for layer in _outermost_layers(encoder.objects[known:])
    ]
    return saved


def _held_optimizers(layer: Layer) -> dict[str, Any]:
    """Return the attributes that are an optimizer, or a list or dict of nothing else."""
    return {
        name: value
        for name, value in vars(layer).items()
        if name != "_arguments"
        and (leaves := _tree.flatten(value))
        and all(isinstance(x, Optimizer) for x in leaves)
    }


def _record_compiled(model: Model, encoder: Encoder, weights: Names) -> dict[str, Any]:
    if (own := model._compiled().own_arguments) is None:
        arguments = compile_arguments(model) | ({"run_eagerly": True} if model.run_eagerly else {})
    else:
        arguments = {"optimizer": model.optimizer, "own_arguments": [list(own[0]), own[1]]}
    encoded: dict[str, Any] = encoder.encode(arguments)
    return encoded | _record_state(model.optimizer, encoder, weights)


def _record_state(optimizer: Optimizer, encoder: Encoder, weights: Names) -> dict[str, Any]:
    slots: dict[str, dict[str, str]] = {}
    for (weight, name), slot in list(optimizer._state.slots.items()):
        if weight in weights:  # else its layer has left the model
            slots.setdefault(weights[weight], {})[name] = encoder.variable(slot)
    spared, patterns = optimizer._undecayed
    return {
        "learning_rate": encoder.encode(optimizer._setting("learning_rate")),
        "iterations": optimizer._state.iterations.array.item(),
        "slots": slots,
        "undecayed_weights": [name for weight, name in weights.items() if weight in spared],
        "undecayed_patterns": list(patterns),
    }


def _outermost_layers(objects: list[config.Configurable]) -> list[Layer]:
    """Return the layers that are inside no other, such as a network by which a loss compares."""
    layers = [thing for thing in objects if isinstance(thing, Layer)]
    inner = {member for layer in layers for member in layer._members(Layer)}
    return [layer for layer in layers if layer not in inner]


def restore(model: Model, saved: Mapping[str, Any], decoder: Decoder) -> None:
    """Compile a model, and tell the decoder of the optimizers' slots."""
    for layer, records in saved["other_layers"]:
        layer_records.restore(decoder.decode(layer), records, decoder)
    layers = list(layer_records.layers_of(model))
    compiled = [(model, saved), *((layers[n], x) for n, x in saved.get("inner_models", ()))]
    for part, record in compiled:
        _compile(cast(Model, part), record, decoder)
    for number, name, value in decoder.decode(saved.get("optimizer_attributes", [])):
        _give_optimizers(layers[number], name, value)
    states = [(decoder.decode(x), state) for x, state in saved.get("optimizers", ())]
    states += [(cast(Model, part).optimizer, record) for part, record in compiled]
    for optimizer, state in dict(states).items():
        _restore_state(optimizer, state, decoder)


def _compile(model: Model, saved: Mapping[str, Any], decoder: Decoder) -> None:
    if "own_arguments" in saved:
        args, kwargs = decoder.decode(saved["own_arguments"])
        model.compile(*args, **kwargs)
        model.optimizer = decoder.decode(saved["optimizer"])  # that `compile` may have made one
    else:
        model.compile(**{name: decoder.decode(saved[name]) for name in COMPILE_ARGUMENTS})
        model.run_eagerly = saved.get("run_eagerly", False)
    model._compiled().may_rename = False


def _give_optimizers(layer: Layer, name: str, value: Any) -> None:
    """Set an attribute that holds optimizers, or nothing yet. A file can replace no other."""
    is_free = getattr(layer, name, None) is None and not name.startswith("__")
    are_optimizers = all(isinstance(x, Optimizer) for x in _tree.flatten(value))
    if not are_optimizers or not (is_free or name in _held_optimizers(layer)):
        raise ValueError(f'layer "{layer.name}" has no attribute {name!r} for optimizers')
    setattr(layer, name, value)


def _restore_state(optimizer: Optimizer, saved: Mapping[str, Any], decoder: Decoder) -> None:
    weights = decoder.variables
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
