"""A model that is a plain stack of layers."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pynet import config
from pynet._tracebacks import hides_frames
from pynet.graph import Tensor
from pynet.graph.values import is_eager
from pynet.ir import tracing
from pynet.ir.leaves import as_tensor
from pynet.layers.base import Layer
from pynet.layers.calls import is_shape, shapes_of
from pynet.layers.core import Input, InputLayer
from pynet.models.description import describe_input
from pynet.models.model import Model
from pynet.models.network import conformed, input_layer_of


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
        self._names: set[str] = set()
        for layer in layers or ():
            self._append(layer)
        self._link()
        if not trainable:
            self.trainable = False

    @hides_frames
    def add(self, layer: Layer | Tensor) -> None:
        """Append a layer. After an Input, or a first layer with `input_shape`, it is built now."""
        self._append(layer)
        self._link()
        self._changed()

    def _append(self, layer: Layer | Tensor) -> None:
        if isinstance(layer, Tensor):
            layer = input_layer_of(layer) or layer
        if not isinstance(layer, Layer):
            raise TypeError(f"Sequential takes layers and one Input, not {layer!r}")
        is_first = not self._tensors and not self._layers
        if isinstance(layer, InputLayer):
            if not is_first:
                raise ValueError("Sequential: an Input can only come first")
            self._tensors = [layer.output]
            self._names.add(layer.name)
            return
        others = self._tensors[:1] + self._layers if layer.name in self._names else []
        if any(x.name == layer.name for x in others if x is not layer):
            raise ValueError(
                f"Sequential: layers need distinct names, but there is already a {layer.name!r}"
            )
        if self._tensors:
            self._tensors += _outputs_of([layer], self._tensors[-1])
        elif is_first and (first := _declared_input(layer)) is not None:
            self._tensors = [first, *_outputs_of([layer], first)]
        elif is_first:
            self.dtype = layer.dtype  # the type that data is read as
        self._layers.append(layer)
        self._names.add(layer.name)

    def pop(self) -> Layer:
        """Remove the last layer, and return it."""
        if not self._layers:
            raise ValueError("Sequential: there is no layer to remove")
        layer = self._layers.pop()
        del self._tensors[-1:]
        self._link()
        self._changed()
        return layer

    def _link(self) -> None:
        if self._tensors:
            # A shape that the first data happened to have doesn't bind later data: the layers do.
            self._connect(self._tensors[0], self._tensors[-1], binding=not self._inferred)

    def build(self, input_shape: Any = None) -> None:
        if input_shape is None and not self._tensors:
            raise ValueError("Sequential.build needs the input's shape, with None for the batch")
        if not self._tensors and is_shape(input_shape):
            first = Input(
                input_shape[1:], input_shape[0] if self._is_stateful else None, self.dtype
            )
            self._tensors, self._inferred = [first, *_outputs_of(self._layers, first)], True
            self._link()

    def _build_and_call(self, inputs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.built and is_eager():  # connecting its layers would call them without values
            self.built, self._build_arguments = True, [shapes_of(inputs)]
        return super()._build_and_call(inputs, args, kwargs)

    def call(self, inputs: Any) -> Any:
        if self._declared_inputs is not None:
            (inputs,) = conformed(inputs, self._declared_inputs)
        for layer in self._layers:
            inputs = layer(inputs)
        return inputs

    def _as_input(self, value: Any) -> Tensor:
        return as_tensor(value)

    @property
    def layers(self) -> list[Layer]:
        return list(self._layers)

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


def _outputs_of(layers: list[Layer], x: Any) -> list[Any]:
    """Connect layers one after another, and return the output of each."""
    outputs = []
    with tracing.Untraced():
        for layer in layers:
            outputs.append(x := layer(x))
    return outputs


def _declared_input(layer: Layer) -> Tensor | None:
    """Return an Input for a first layer that knows its input's shape."""
    if layer._declared_shape is not None:
        rows = layer._declared_rows if layer._is_stateful else None
        return Input(layer._declared_shape, rows, layer.dtype)
    ports = layer._declared_inputs
    if ports is None or not isinstance(ports.structure, Tensor):
        return None
    rows, *shape = ports.structure.shape
    return Input(shape, rows if layer._is_stateful else None, ports.structure.dtype)
