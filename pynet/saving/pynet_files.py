"""Writes and reads `.pynet` files, whose format docs/files.md describes."""

import contextlib
import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pynet import _restoring, _tree, backend, config, ops
from pynet._typing import Array
from pynet.data.fields import Columns
from pynet.ir import tracing
from pynet.ir.leaves import assign_all
from pynet.ir.structure import structure_of
from pynet.layers.base import Layer
from pynet.layers.naming import reserve_name
from pynet.models.model import Model
from pynet.saving import (
    column_records,
    container,
    lambdas,
    layer_records,
    training_records,
    version_1,
)
from pynet.saving.attributes import differences, restore
from pynet.saving.layer_records import layers_of
from pynet.saving.values import Decoder, Encoder

Description = dict[str, Any]


class _Change(NamedTuple):
    """A setting that the configs don't bring back, and where in the description it belongs."""

    label: str
    value: Any
    entry: dict[str, Any]
    keys: tuple[str, ...]
    rebuilt: Any


def save(model: Model, path: str, include_optimizer: bool) -> None:
    """Write a whole model."""
    container.write(path, *_contents(model, include_optimizer))


def check_saveable(model: Model) -> None:
    """Raise if `save` would refuse this model."""
    _contents(model, include_optimizer=True)


def settings_beyond_configs(model: Model, include_optimizer: bool) -> list[str]:
    """Name the settings that a model would lose if it were made again from its configs alone."""
    return [change.label for change in _rehearse(model, Encoder(), include_optimizer)[1]]


def custom_objects_of(model: Model, include_optimizer: bool) -> dict[str, Any]:
    """Return the user's own classes and functions, which a loader has to be given."""
    encoder = Encoder()
    encoder.encode(model)
    if include_optimizer and model._trainer is not None:
        encoder.encode(training_records.compile_arguments(model))
    return _known_to(encoder)


def load(path: str, custom_objects: Mapping[str, Any] | None, compile: bool) -> Model:
    """Read a whole model."""
    with _explaining(f"cannot load {path}"), config.custom_object_scope(custom_objects):
        text, arrays, version = container.read(path)
        model, decoder = _rebuild(text, arrays, compile, version)
        decoder.fill()
        for layer in model.walk():
            reserve_name(type(layer), layer.name)
    return model


def save_weights(model: Model, path: str) -> None:
    """Write the variables of the layers that have weights, and the names of any columns."""
    encoder = Encoder()
    records = [layer_records.record_weights(layer, encoder) for layer in layers_of(model)]
    text = container.to_text(
        {"version": container.VERSION, "layers": records, "columns": column_records.record(model)}
    )
    with _explaining(f'cannot save the weights of "{model.name}", which would not load again'):
        container.from_text(text)
        container.check_size(text, encoder.arrays)
    container.write(path, text, encoder.arrays)


def load_weights(model: Model, path: str) -> None:
    """Set the variables of the layers that have weights, in order. On an error, set none."""
    with _explaining(f"cannot load weights from {path}"):
        text, arrays, version = container.read(path)
        description = container.from_text(text)
        version = description.get("version", version)
        records = [saved for saved in description["layers"] if saved["weights"]]
        layers = list((version_1.layers_as_stored if version == 1 else layers_of)(model))
        owners = [layer for layer in layers if layer._own_weights()]
        if len(owners) != len(records):
            advice = "" if model.built else ". Build it first, or run it on some data"
            raise ValueError(
                f"it has {len(records)} layers with weights, but model "
                f'"{model.name}" has {len(owners)}{advice}'
            )
        matched = zip(owners, records, strict=True)
        pairs = [pair for parts in matched for pair in layer_records.match(*parts, arrays)]
        values = {variable: variable.converted(arrays[name]) for variable, name in pairs}
        columns = _columns_for(layers, description)
    assign_all(values)
    column_records.adopt(model, columns)


def _columns_for(layers: list[Layer], description: Description) -> dict[Layer, Columns]:
    """Return the names in a file by layer. Layers without weights count only if they all match."""
    model, records = layers[0], description["layers"]
    if [bool(x._own_weights()) for x in layers] != [bool(saved["weights"]) for saved in records]:
        layers = [layer for layer in layers if layer._own_weights()]
        records = [saved for saved in records if saved["weights"]]
    found = {
        layer: column_records.read([["x", *pair] for pair in saved.get("columns", [])])
        for layer, saved in zip(layers, records, strict=True)
    }
    whole = column_records.read(description.get("columns", []))
    return found | {model: found.get(model, {}) | whole}


@contextlib.contextmanager
def _explaining(prefix: str) -> Iterator[None]:
    """Turn whatever a wrong description leads to into a ValueError that says what was tried."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"{prefix}: {cause}") from error


def _contents(model: Model, include_optimizer: bool) -> tuple[str, dict[str, Array]]:
    """Return the description and the arrays of a file, having made sure that it would load."""
    with _explaining(f'cannot save model "{model.name}"'):
        encoder = Encoder(lambdas.stand_ins(model))
    description, changes = _rehearse(model, encoder, include_optimizer)
    for label, value, entry, keys, _ in changes:
        for key in keys[:-1]:
            entry = entry.setdefault(key, {})
        with _explaining(f'cannot save {label} in model "{model.name}"'):
            entry[keys[-1]] = encoder.encode(value)
    text = container.to_text(description)
    with _loading_again(model, encoder):
        container.check_size(text, encoder.arrays)
        if changes:  # the first twin was made without them
            _rebuild(text, encoder.arrays, compile=True)
    return text, encoder.arrays


@contextlib.contextmanager
def _loading_again(model: Model, encoder: Encoder) -> Iterator[None]:
    """Give the loader the user's objects, and turn what it raises into a reason not to save."""
    prefix = f'cannot save model "{model.name}", which would not load again'
    with _explaining(prefix), config.custom_object_scope(_known_to(encoder)):
        yield


def _rehearse(
    model: Model, encoder: Encoder, include_optimizer: bool
) -> tuple[Description, list[_Change]]:
    """Describe a model, make a twin from the description, and find where the two differ."""
    prefix = f'cannot save model "{model.name}"'
    with _explaining(prefix):
        description = _describe(model, encoder)
    if include_optimizer and model._trainer is not None:
        with _explaining(f"{prefix} as it is compiled, only with include_optimizer=False"):
            description["training"] = training_records.record(model, encoder)
    with _loading_again(model, encoder):
        twin, decoder = _rebuild(container.to_text(description), encoder.arrays, compile=True)
        changes = [
            change
            for i, thing in decoder.objects.items()
            if not isinstance(thing, Layer)
            for change in _changes(encoder.objects[i], thing, encoder.entries[i], "attributes")
        ]
    # Attributes that the constructors don't set are stored only if the twin needs them.
    for with_additions in False, True:
        changes += _changes_to_layers(model, twin, description["layers"], with_additions)
        for change in changes:
            setattr(change.rebuilt, change.keys[-1], change.value)
        is_alike = _computes_alike(model, twin, decoder)
        if is_alike or (is_alike is None and with_additions):
            return description, changes
    raise ValueError(
        f"{prefix}: made again from its arguments and attributes, it would compute something else. "
        "Its code reads an object that has changed and that a file cannot hold, such as a "
        "dataclass. Keep that value in a plain attribute, or in a weight."
    )


def _computes_alike(model: Model, twin: Model, decoder: Decoder) -> bool | None:
    """Say whether two models trace to the same graphs, or return None if that cannot be told."""
    parts = [*decoder.objects.values(), *model.walk()]
    if all(part._is_built_in for part in parts):
        return True
    try:
        for training in False, True:
            ours, copies_weights = _graph_of(model, training, twin._trainer is not None)
            if copies_weights:
                decoder.fill()
            if ours != _graph_of(twin, training, twin._trainer is not None)[0]:
                return False
    # It needs data first or further arguments, or it has a step and no `call`.
    except (ValueError, TypeError, AttributeError, NotImplementedError):
        return None
    return True


def _graph_of(model: Model, training: bool, with_losses: bool) -> tuple[object, bool]:
    """Return a model's graph without its variables' values, and whether its code copies any."""
    inputs = model._tracer.placeholders()
    with tracing.Trace(training, model._tracer.generator) as trace:
        roots = _tree.flatten(model(inputs.structure))
        losses = _tree.flatten(model._compiled().objective.loss) if with_losses else []
        for loss, y in itertools.product(filter(None, losses), list(roots)):
            with contextlib.suppress(ValueError, TypeError, IndexError):  # it takes other shapes
                roots += [] if loss._is_built_in else [loss.values(ops.ones_like(y), y)]
        roots += [*(x.value for x in trace.latest_losses), *trace.changes().values()]
    structure = structure_of(inputs.tensors, roots)
    return (structure.key, structure.constants()), bool(trace.copied)


def _changes_to_layers(
    model: Model, twin: Model, records: list[layer_records.Record], with_additions: bool
) -> Iterator[_Change]:
    for layer, rebuilt, record in zip(layers_of(model), layers_of(twin), records, strict=True):
        yield from _changes(layer, rebuilt, record, "attributes", with_additions=with_additions)
        weights = zip(layer._own_weights(), rebuilt._own_weights(), strict=True)
        for i, pair in enumerate(weights):
            yield from _changes(*pair, record, "weight_attributes", str(i))


def _changes(
    original: Any, rebuilt: Any, entry: dict[str, Any], *keys: str, with_additions: bool = True
) -> Iterator[_Change]:
    owner = getattr(original, "name", type(original).__name__)
    for name, value in differences(original, rebuilt, with_additions).items():
        yield _Change(f"{name!r} of {owner!r}", value, entry, (*keys, name), rebuilt)


def _known_to(encoder: Encoder) -> dict[str, Any]:
    """Return the user's objects, with functions in attributes, which a config may give by name."""
    values = [value for thing in encoder.objects for value in vars(thing).values()]
    own = [x for x in values if inspect.isfunction(x) and not config.is_built_in(x)]
    return {function.__name__: function for function in own} | encoder.custom_objects


def _describe(model: Model, encoder: Encoder) -> Description:
    return {
        "version": container.VERSION,  # the header's copy is outside the checksum
        "floatx": backend.floatx(),
        "image_data_format": backend.image_data_format(),
        "model": encoder.encode(model),
        "objects": encoder.entries,
        "layers": layer_records.record(model, encoder),
        "columns": column_records.record(model),
    }


def _rebuild(
    text: str, arrays: Mapping[str, Array], compile: bool, version: int = container.VERSION
) -> tuple[Model, Decoder]:
    """Return a model whose variables still lack their values, and the decoder that lists them."""
    description = container.from_text(text)
    if "model" not in description:
        raise ValueError("it holds only weights. Make the model, and call its load_weights.")
    version = description.get("version", version)
    migration = version_1.Migration()
    decoder = Decoder(
        description["objects"], arrays, migration.make_model if version == 1 else None
    )
    numbers = sum(array.size for array in arrays.values())
    with _restoring.Restoring(numbers), _defaults(description), tracing.Untraced():
        model = decoder.decode(description["model"])
        if not isinstance(model, Model):
            raise ValueError(f"it holds {model!r} instead of a model")
        layer_records.restore(model, description["layers"], decoder)
        model._columns |= column_records.read(description["columns"])
        if compile and "training" in description:
            training_records.restore(model, description["training"], decoder)
        for number, thing in list(decoder.objects.items()):
            changes = description["objects"][number].get("attributes", {})
            restore(thing, decoder.decode(changes))
        migration.finish()
    return model, decoder


@contextlib.contextmanager
def _defaults(description: Description) -> Iterator[None]:
    """Let constructors see the defaults that were in force when the model was saved."""
    with contextlib.ExitStack() as undo:
        for name in "floatx", "image_data_format":
            current, change = getattr(backend, name)(), getattr(backend, f"set_{name}")
            if description[name] != current:
                undo.callback(change, current)
                change(description[name])
        yield
