"""Where Keras keeps each layer's weights.

A layer's path follows the attributes that lead to it, taken alphabetically with private ones last.
Within a list, such as a model's `layers`, it goes by its class and its position: dense, dense_1.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pynet import _tree, config
from pynet._typing import Array
from pynet.graph import Variable
from pynet.interop.keras_files.hdf5 import Group, Store
from pynet.ir.leaves import assign_all
from pynet.layers.base import Layer
from pynet.metrics.base import Metric
from pynet.models import Model
from pynet.saving import column_records

OPTIMIZER = "/optimizer"
_PARTS, _CONTAINERS = (Layer, Metric), (list, tuple, dict)


def class_name(thing: Any) -> str:
    """Return what Keras calls an object's class."""
    return "Functional" if type(thing) is Model else type(thing).__name__


def _keys(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the layers and inner lists of a list, each with its key."""
    counts: Counter[str] = Counter()
    for item in items:
        if isinstance(item, _PARTS + _CONTAINERS):
            stem = config.snake_case(class_name(item)) if isinstance(item, _PARTS) else "container"
            yield f"{stem}_{counts[stem]}" if counts[stem] else stem, item
            counts[stem] += 1


def _group(part: Layer | Metric) -> Group:
    if isinstance(part, Metric):
        return Group(part.name, [x.numpy() for x in part.variables])
    arrays = [x.array.astype(x.dtype, copy=False) for x in part._own_weights()]
    return Group(part.name, arrays, column_records.record(part))


class Layout:
    """The layers of a model, and the metrics that they own, by their paths."""

    def __init__(self, model: Model, orders: Mapping[Model, list[Layer]] | None = None) -> None:
        """`orders` lists the layers of any models whose description says how the file has them."""
        self._model, self._given_orders = model, orders or {}
        self._paths: dict[Layer | Metric, str] = {}
        self._orders: dict[Model, list[Layer]] = {}
        self._visit(model, "")

    def _visit(self, item: Any, path: str) -> None:
        if isinstance(item, _CONTAINERS):
            for key, inner in _keys(item.values() if isinstance(item, dict) else item):
                self._visit(inner, f"{path}/{key}")
        elif item not in self._paths:
            self._paths[item] = path
            attributes = self._attributes(item) if isinstance(item, Layer) else {}
            for name in sorted(attributes, key=lambda name: (name.startswith("_"), name)):
                self._visit(attributes[name], f"{path}/{name}")

    def _attributes(self, layer: Layer) -> dict[str, Any]:
        """Return the attributes that may lead to other parts."""
        attributes = {
            name: value
            for name, value in vars(layer).items()
            if isinstance(value, _PARTS + _CONTAINERS) and name != "_arguments"
        }
        if isinstance(layer, Model):
            order = self._given_orders.get(layer) or layer.layers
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

    def groups(self) -> dict[str, Group]:
        """Return the weights, to be written."""
        return {path: _group(part) for part, path in self._paths.items()}

    def fill(self, store: Store) -> None:
        """Set the weights from a file, once all of them are known to fit."""
        paths = {OPTIMIZER, *self._paths.values()}
        for path, datasets in store.datasets.items():
            if datasets and path not in paths and not path.startswith(f"{OPTIMIZER}/"):
                advice = "" if self._model.built else ", and it is not built yet"
                raise ValueError(f"the model has no layer for the weights at {path}{advice}")
        values: dict[Variable, Array] = {}
        for layer, path in self.layers().items():
            own, saved = layer._own_weights(), store.arrays_at(path)
            _check_shapes(layer, own, saved)
            values |= {x: x.converted(array) for x, array in zip(own, saved, strict=True)}
        columns = {x: column_records.read(store.columns_at(at)) for x, at in self.layers().items()}
        assign_all(values)
        column_records.adopt(self._model, columns)


def _check_shapes(layer: Layer, own: list[Variable], saved: list[Array]) -> None:
    wanted, found = [x.shape for x in own], [x.shape for x in saved]
    if wanted != found:
        advice = "" if layer.built else ". It is not built yet"
        raise ValueError(
            f'layer "{layer.name}" has weights of shapes {wanted}, but the file has {found}{advice}'
        )
