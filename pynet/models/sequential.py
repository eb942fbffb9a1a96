"""A model that is a plain stack of layers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pynet import config
from pynet._typing import override
from pynet.graph import Tensor, tracing
from pynet.graph.leaves import as_tensor
from pynet.layers.base import Layer
from pynet.layers.calls import is_shape
from pynet.layers.core import Input, InputLayer
from pynet.models.description import describe_input
from pynet.models.model import Model
from pynet.models.network import Network
from pynet.models.order import input_layer_of


class Sequential(Model):
    """Layers that run one after another. Without an Input, the first data decides the shapes.

    >>> model = pynet.Sequential([pynet.Input((4,)), pynet.layers.Dense(8, "relu")])
    >>> model.add(pynet.layers.Dense(3, "softmax"))
    >>> model.output_shape, model.count_params()
    ((None, 3), 67)
    """

    def __init__(
        self, layers: Iterable[Layer | Tensor] = (), trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._tensors: list[Any] = []  # the input, and each layer's output
        self._inferred = False
        for layer in layers or ():
            self.add(layer)
        if not trainable:
            self.trainable = False

    def add(self, layer: Layer | Tensor) -> None:
        """Append a layer. After an Input, or a first layer with `input_shape`, it is built now."""
        if isinstance(layer, Tensor):
            layer = input_layer_of(layer) or layer
        if not isinstance(layer, Layer):
            raise TypeError(f"Sequential takes layers and one Input, not {layer!r}")
        if isinstance(layer, InputLayer):
            if self._tensors or self._layers:
                raise ValueError("Sequential: an Input can only come first")
            return self._connect(layer.output, [])
        if any(other.name == layer.name and other is not layer for other in self._layers):
            raise ValueError(
                f"Sequential: layers need distinct names, but there is already a {layer.name!r}"
            )
        if self._tensors:
            with tracing.Untraced():
                self._tensors.append(layer(self._tensors[-1]))
            self._link()
        elif not self._layers and (first := _declared_input(layer)) is not None:
            self._connect(first, [layer])
        elif not self._layers:
            self.dtype = layer.dtype  # the type that data is read as
        self._layers.append(layer)
        self._changed()
        return None

    def pop(self) -> Layer:
        """Remove the last layer, and return it."""
        if not self._layers:
            raise ValueError("Sequential: there is no layer to remove")
        layer = self._layers.pop()
        if self._tensors:
            self._tensors.pop()
            self._link()
        self._changed()
        return layer

    def _connect(self, first: Tensor, layers: list[Layer], inferred: bool = False) -> None:
        tensors = [first]
        with tracing.Untraced():
            for layer in layers:
                tensors.append(layer(tensors[-1]))
        self._tensors, self._inferred = tensors, inferred
        self._link()

    def _link(self) -> None:
        # A shape that the first data happened to have doesn't bind later data: the layers decide.
        self._wire(Network(self._tensors[0], self._tensors[-1]), binding=not self._inferred)

    @override
    def build(self, input_shape: Any = None) -> None:
        if input_shape is None and not self._tensors:
            raise ValueError("Sequential.build needs the input's shape, with None for the batch")
        if not self._tensors and is_shape(input_shape):
            self._connect(Input(input_shape[1:], dtype=self.dtype), self._layers, inferred=True)

    @override
    def call(self, inputs: Any) -> Any:
        if self._wiring is not None and not self._inferred:
            return self._wiring.run(inputs)
        for layer in self._layers:
            inputs = layer(inputs)
        return inputs

    def _as_input(self, value: Any) -> Tensor:
        return as_tensor(value)

    @property
    @override
    def layers(self) -> list[Layer]:
        return list(self._layers)

    @override
    def get_config(self) -> dict[str, Any]:
        if type(self).__init__ is not Sequential.__init__:
            return Layer.get_config(self)
        settings = {"name": self.name, "trainable": self.trainable, "layers": self._layers}
        if self._tensors:
            first = self._tensors[0]
            given = {"input": describe_input(first)}
            settings |= {"built_for": first.shape} if self._inferred else given
        return dict(config.serialize(settings))

    @classmethod
    @override
    def from_config(
        cls, settings: Mapping[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        if cls.__init__ is not Sequential.__init__:
            return super().from_config(settings, custom_objects)
        with config.custom_object_scope(custom_objects):
            first = [Input(**settings["input"])] if "input" in settings else []
            layers = config.deserialize(settings["layers"])
            model = cls([*first, *layers], name=settings.get("name"))
        model._trainable = settings.get("trainable", True)  # each layer has brought its own
        if "built_for" in settings:
            model.build(tuple(settings["built_for"]))
        return model


def _declared_input(layer: Layer) -> Tensor | None:
    """Return an Input for a first layer that knows its input's shape."""
    if layer._declared_shape is not None:
        return Input(layer._declared_shape, dtype=layer.dtype)
    ports = layer._tracer.declared_inputs if isinstance(layer, Model) else None
    if ports is None or not isinstance(ports.structure, Tensor):
        return None
    return Input(ports.structure.shape[1:], dtype=ports.structure.dtype)
