"""Feature names: those of a table's columns, kept by its Input and each layer that reads it whole.

So every model that shares one of those matches tables in the same way.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pynet.data.fields import Slot
from pynet.data.ports import Ports
from pynet.ir.tensor import Alias, Tensor
from pynet.layers.base import Layer
from pynet.layers.calls import layer_call_behind
from pynet.layers.core import InputLayer
from pynet.ops.elementwise import Cast


class FeatureNames(NamedTuple):
    """Where a layer stores the names for one of its arrays."""

    layer: Layer
    slot: Slot

    @property
    def columns(self) -> list[Any] | None:
        """The names that it knows."""
        return self.layer._columns.get(self.slot)

    def keep(self, columns: list[Any] | None) -> None:
        """Set the names or, given None, forget them."""
        others = {slot: names for slot, names in self.layer._columns.items() if slot != self.slot}
        self.layer._columns = others if columns is None else others | {self.slot: columns}


def known_columns(stores: Iterable[FeatureNames]) -> list[Any] | None:
    """Return the names that the first store to know any knows."""
    return next(filter(None, (store.columns for store in stores)), None)


def are_renamed(columns: list[Any], known: list[Any]) -> bool:
    """Say whether columns could be the known ones under new names, with none of them moved."""
    old = set(known)
    pairs = zip(columns, known, strict=False)
    return len(columns) == len(known) and all(new == name or new not in old for new, name in pairs)


def input_count(layer: Layer) -> int:
    """Return the number of inputs that a layer has declared."""
    declared = layer._declared_inputs
    return len(declared.tensors) if declared else 0


def own_feature_names(layer: Layer, index: int) -> list[FeatureNames]:
    """Return the stores of one input of a layer: itself and, in a model, the Input."""
    declared = layer._declared_inputs
    call = layer_call_behind(declared.tensors[index]) if declared else None
    behind = call.function if call else None
    inputs = [FeatureNames(behind, ("x", 0))] if isinstance(behind, InputLayer) else []
    return [FeatureNames(layer, ("x", index)), *inputs]


def input_columns(layer: Layer) -> dict[int, list[Any]]:
    """Return the names that a layer or its Inputs know, by the number of the input."""
    numbers = range(input_count(layer)) or [index for role, index in layer._columns if role == "x"]
    return {n: names for n in numbers if (names := known_columns(own_feature_names(layer, n)))}


def learned_names(model: Layer) -> list[FeatureNames]:
    """Return the stores in a model that have names from training, rather than from `adapt`."""
    layers = [layer for layer in model.walk() if not hasattr(layer, "adapt")]
    inputs = [
        x.layer for y in layers for n in range(input_count(y)) for x in own_feature_names(y, n)
    ]
    return [FeatureNames(x, slot) for x in dict.fromkeys(layers + inputs) for slot in x._columns]


def feature_names_in(
    layer_calls: Sequence[Any], inputs: Sequence[Tensor]
) -> list[list[FeatureNames]]:
    """Return each input's stores, outermost first. A layer that reads several has none."""
    numbers = {x: number for number, x in enumerate(inputs)}
    sources: dict[FeatureNames, set[int | None]] = {}
    for layer, given, _ in reversed(layer_calls):
        for index, x in enumerate(_in_port_order(layer, given)):
            for store in own_feature_names(layer, index):
                sources.setdefault(store, set()).add(numbers.get(before_casts(x)))
    return [[k for k, found in sources.items() if found == {n}] for n in range(len(inputs))]


def _in_port_order(layer: Layer, given: Any) -> list[Tensor]:
    declared = layer._declared_inputs
    if declared is not None and len(declared.tensors) > 1:
        return declared.spread(given, "the call")
    return Ports(given, "input").tensors


def before_casts(x: Tensor) -> Tensor:
    """Return the tensor that x is, but for its type."""
    while isinstance(x.op, Cast | Alias):
        x = x.inputs[0]
    return x
