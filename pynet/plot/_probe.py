"""Reads what a layer inside a model puts out."""

from typing import Any

import numpy as np

from pynet import backend
from pynet._typing import Array
from pynet.data.streams import inputs_in
from pynet.ir.tensor import Tensor, in_order
from pynet.layers.base import Layer
from pynet.layers.calls import layer_call_behind
from pynet.models import Model
from pynet.models.network import Network

Place = Layer | str | int | Tensor
"""A layer, its name or its position in `model.layers`, or any tensor made from the inputs."""


def network_of(model: Model, caller: str) -> Network:
    """Return a model's connections, or raise an error if it has none."""
    if model._network is None:
        raise ValueError(
            f'{caller}: the layers of model "{model.name}" are not connected to an Input. Give a '
            "Sequential an Input; for a subclass, use Model(x, model.call(x)) with x an Input."
        )
    return model._network


def tensor_at(model: Model, place: Place, caller: str) -> Tensor:
    """Return a layer's first output in this model, which may not be the first that it ever gave."""
    network = network_of(model, caller)
    if isinstance(place, Tensor):
        return place
    if not isinstance(place, Layer):
        place = model.get_layer(place) if isinstance(place, str) else model.get_layer(index=place)
    for node in (*network.inputs.tensors, *network.nodes):
        if (call := layer_call_behind(node)) and call.function is place:
            return node
    raise ValueError(
        f'{caller}: layer "{place.name}" is not in model.layers. For a branch outside the model, '
        "pass the tensor that the layer returned."
    )


def values_of(model: Model, tensor: Tensor, x: Any, caller: str) -> Array:
    """Return a tensor's values for the inputs x, which are read as `predict` reads them."""
    tracer, function, parts = model._tracer, backend.function(model.inputs, tensor), []
    for batch in inputs_in(x, tracer.has_one_input):
        (_, fields, _), _ = tracer.inputs(batch, f"{caller}: x")
        parts.append(function([field.array for field in fields]))
    if not parts:
        raise ValueError(f"{caller}: x yields no batches. Has a generator been used up?")
    return np.concatenate(parts)


def data_format_of(tensor: Tensor) -> str:
    """Return where a tensor has its channels, going by the last layer before it that says."""
    for call in filter(None, map(layer_call_behind, reversed(in_order([tensor])))):
        if data_format := getattr(call.function, "data_format", None):
            return str(data_format)
    return backend.image_data_format()
