"""The names of tables' columns, which travel with the weights that were learned from them."""

from collections.abc import Mapping
from typing import Any

from pynet.data.fields import Columns
from pynet.layers.base import Layer
from pynet.layers.feature_names import input_columns, input_count, own_feature_names
from pynet.saving.values import Decoder, Encoder


def encode_names(names: list[Any]) -> list[Any]:
    """Return names as plain data. Any that a file cannot hold, such as intervals, become text."""

    def encode(name: Any) -> Any:
        try:
            return Encoder().encode(name)
        except ValueError:
            return str(name)

    return list(map(encode, names))


def record(layer: Layer) -> list[list[Any]]:
    """Return the role, the number and the names of each table that a layer or its Inputs know."""
    tables = layer._columns | {("x", i): names for i, names in input_columns(layer).items()}
    return [[role, index, encode_names(names)] for (role, index), names in tables.items()]


def read(saved: list[list[Any]]) -> Columns:
    """Undo `record`."""
    decoder = Decoder([], {})
    return {(str(role), int(index)): list(decoder.decode(names)) for role, index, names in saved}


def adopt(model: Layer, found: Mapping[Layer, Columns]) -> None:
    """Replace the names in a model by those that came with its new weights, if any did."""
    if not any(found.values()):
        return
    for layer in model.walk():
        layer._columns = {}
    for layer, tables in found.items():
        layer._columns = dict(tables)
        for (role, index), names in tables.items():
            if role == "x" and index in range(input_count(layer)):
                for store in own_feature_names(layer, index):
                    store.keep(names)
