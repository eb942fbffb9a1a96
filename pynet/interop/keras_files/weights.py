"""Where Keras keeps each layer's weights.

A layer's path follows the attributes that lead to it, taken alphabetically with private ones last.
Within a list, such as a model's `layers`, it goes by its class and its position: dense, dense_1.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pynet import _tree, config
from pynet._typing import Array, override
from pynet.graph import Variable
from pynet.graph.tensor import Tensor, in_order
from pynet.interop.keras_files.hdf5 import Group, Store
from pynet.interop.keras_files.names import is_functional
from pynet.interop.keras_files.operations import SavedNetwork
from pynet.layers import Layer
from pynet.metrics import Metric
from pynet.models import Model
from pynet.models.network import Network, call_behind

OPTIMIZER = "/optimizer"
_GUARD = np.zeros(0, bool)
"""One array too many, which makes Keras refuse a layer that it might confuse with another."""
Ordering = Callable[[Model, str], list[Layer] | None]
"""Given a model and its path, returns its layers in the file's order, or None for its own."""


def class_name(thing: Any) -> str:
    """Return what Keras calls an object's class."""
    return "Functional" if type(thing) is Model else type(thing).__name__


def _keys(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the layers and inner lists of a list, each with its key."""
    counts: Counter[str] = Counter()
    for item in items:
        if isinstance(item, Layer | Metric | list | tuple | dict):
            is_part = isinstance(item, Layer | Metric)
            stem = config.snake_case(class_name(item)) if is_part else "container"
            yield f"{stem}_{counts[stem]}" if counts[stem] else stem, item
            counts[stem] += 1


def _own_variables(part: Layer | Metric) -> list[Variable]:
    return part._own_weights() if isinstance(part, Layer) else list(part.variables)


class Layout:
    """The layers of a model, and the metrics that they own, by their paths."""

    def __init__(self, model: Model, ordering: Ordering = lambda model, path: None) -> None:
        self._model, self._ordering = model, ordering
        self._paths: dict[Layer | Metric, str] = {}
        self._orders: dict[Model, list[Layer]] = {}
        self._visit(model, "")

    def _visit(self, item: Any, path: str) -> None:
        if isinstance(item, list | tuple | dict):
            for key, inner in _keys(item.values() if isinstance(item, dict) else item):
                self._visit(inner, f"{path}/{key}")
        elif isinstance(item, Layer | Metric) and item not in self._paths:
            self._paths[item] = path
            attributes = self._attributes(item, path) if isinstance(item, Layer) else {}
            for name in sorted(attributes, key=lambda name: (name.startswith("_"), name)):
                self._visit(attributes[name], f"{path}/{name}")

    def _attributes(self, layer: Layer, path: str) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(layer).items() if name != "_arguments"}
        if isinstance(layer, Model):
            order = self._ordering(layer, path) or _layers_of(layer)
            attributes["layers"] = self._orders[layer] = list(dict.fromkeys(order))
        return attributes

    def trainable(self) -> list[Variable]:
        """Return the trainable weights in the order in which Keras's optimizers take them."""

        def gather(layer: Layer) -> list[Any]:
            inner = self._orders[layer] if isinstance(layer, Model) else layer._members(Layer)
            return [layer._own_weights(), *map(gather, inner)]

        return [x for x in dict.fromkeys(_tree.flatten(gather(self._model))) if x.trainable]

    def layers(self) -> dict[Layer, str]:
        """Return the path of each layer."""
        return {part: path for part, path in self._paths.items() if isinstance(part, Layer)}

    def groups(self, guarded: bool = False) -> dict[str, Group]:
        """Return the weights, to be written. Guard them if no architecture goes with them."""
        doubtful = {x for model in self._orders if guarded for x in _swappable(model)}
        # Keras counts the arrays only of a layer that has some.
        guards = {next(x for x in layer.walk() if x._own_weights()) for layer in doubtful}
        return {
            path: Group(
                part.name, [x.numpy() for x in _own_variables(part)] + [_GUARD] * (part in guards)
            )
            for part, path in self._paths.items()
        }

    def fill(self, store: Store) -> None:
        """Set the weights from a file, once all of them are known to fit."""
        paths = {OPTIMIZER, *self._paths.values()}
        for path, datasets in store.datasets.items():
            if datasets and path not in paths and not path.startswith(f"{OPTIMIZER}/"):
                advice = "" if self._model.built else ", and it is not built yet"
                raise ValueError(f"the model has no layer for the weights at {path}{advice}")
        values: dict[Variable, Array] = {}
        for layer, path in self.layers().items():
            own, saved = layer._own_weights(), store.datasets.get(path, [])
            saved = [x for x in saved if (x.shape, x.dtype) != (_GUARD.shape, _GUARD.dtype)]
            _check_shapes(layer, own, saved)
            values |= {x: dataset[()] for x, dataset in zip(own, saved, strict=True)}
        for variable, value in values.items():
            variable.assign(value)


def _check_shapes(layer: Layer, own: list[Variable], saved: list[Any]) -> None:
    wanted, found = [x.shape for x in own], [x.shape for x in saved]
    if wanted != found:
        advice = "" if layer.built else ". It is not built yet"
        raise ValueError(
            f'layer "{layer.name}" has weights of shapes {wanted}, but the file has {found}{advice}'
        )


def _layers_of(model: Model) -> list[Layer]:
    """Return a model's layers in Keras's order, which goes by their distance from the outputs."""
    network = model._wiring
    return SavedNetwork(network).layers if network and is_functional(model) else model.layers


def _is_operation(node: Tensor) -> bool:
    return bool(node.inputs) and not call_behind(node)


def _chains_operations(network: Network) -> bool:
    operations = set(filter(_is_operation, network.nodes))
    return any(not operations.isdisjoint(node.inputs) for node in operations)


class _Shortened(SavedNetwork):
    """A network in which each chain of operations that follows a certain layer is one step."""

    def __init__(self, network: Network, layer: Layer) -> None:
        after: set[Tensor] = set()
        for node in network.nodes:
            call = call_behind(node)
            if (call and call.layer is layer) or not after.isdisjoint(network.sources(node)):
                after.add(node)
        self._merged = set(filter(_is_operation, after))
        super().__init__(network)

    @override
    def sources(self, node: Tensor) -> Sequence[Tensor]:
        direct, merged = super().sources, self._merged
        if node not in merged:
            return direct(node)
        reached = in_order([node], lambda x: direct(x) if x in merged else ())
        return [x for x in reached if x not in merged]


def _swappable(model: Model) -> list[Layer]:
    """Return the layers of one class and shape that Keras may list in another order.

    One operation of Keras may be a chain of them in pynet, which changes the layers' distances.
    """
    network = model._wiring
    if network is None or not is_functional(model) or not _chains_operations(network):
        return []
    alike: dict[Any, list[Layer]] = {}
    for layer in _layers_of(model):
        if shapes := tuple(x.shape for x in layer.weights):
            alike.setdefault((class_name(layer), shapes), []).append(layer)
    found: list[Layer] = []
    for group in alike.values():
        for first in group[:-1]:
            other = [x for x in _Shortened(network, first).layers if x in group]
            found += [x for x, y in zip(group, other, strict=True) if x is not y]
    return list(dict.fromkeys(found))


def _renumbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Return each name's stem, and its rank among those with that stem: dense_7 may be dense_2."""
    parts = [re.split(r"_(?=\d+$)", name) for name in names]
    numbered = [(stem, int(number[0]) if number else 0) for stem, *number in parts]
    return [(stem, sum(s == stem and n < own for s, n in numbered)) for stem, own in numbered]


def order_by_names(store: Store, model: Model, path: str) -> list[Layer] | None:
    """Go by the layers' names where positions cannot be trusted, if the file has the same names."""
    if model._wiring is None or not _chains_operations(model._wiring):
        return None
    places = {key: layer for key, layer in _keys(_layers_of(model)) if layer.weights}
    saved = _renumbered([store.name_at(f"{path}/layers/{key}") or "" for key in places])
    own = _renumbered([layer.name for layer in places.values()])
    if sorted(saved) != sorted(own):
        if doubtful := [layer.name for layer in _swappable(model)]:
            raise ValueError(
                f"it doesn't tell the layers {doubtful} apart. Name all layers as they were when "
                "it was saved, or use load_model."
            )
        return None
    by_name = dict(zip(own, places.values(), strict=True))
    replacements = dict(zip(places.values(), map(by_name.__getitem__, saved), strict=True))
    return [replacements.get(layer, layer) for layer in _layers_of(model)]
