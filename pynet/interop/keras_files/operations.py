"""The operations between a model's layers, as those of `keras.ops`."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from pynet._typing import override
from pynet.graph.tensor import Tensor
from pynet.layers.calls import call_behind
from pynet.models.network import Network
from pynet.models.order import layers_by_depth
from pynet.ops.elementwise import Cast, Map
from pynet.ops.linear import BatchedMatmul, Dense
from pynet.ops.probability import Softmax
from pynet.ops.reduction import Reduce
from pynet.ops.shaping import Reshape, StopGradient, Transpose
from pynet.ops.slicing import Concatenate, Slice

_MODULES = {
    "Cast": "core", "Erf": "math", "LogSoftmax": "nn", "Relu": "nn", "Sigmoid": "nn",
    "Softmax": "nn", "Softplus": "nn", "StopGradient": "core",
}  # fmt: skip
"""Where Keras has the operations that are not in its module `numpy`."""


class Operation(NamedTuple):
    """The name of a class, its arguments, and those of its call."""

    name: str
    settings: dict[str, Any]
    args: Sequence[Any]

    @property
    def module(self) -> str:
        """Where Keras looks for the class."""
        return f"keras.src.ops.{_MODULES.get(self.name, 'numpy')}"


class SavedNetwork(Network):
    """A network as Keras sees it, where a reshape takes no tensors for its sizes."""

    def __init__(self, network: Network) -> None:
        super().__init__(network.inputs.structure, network.outputs.structure)
        own = set(self.layers)
        self.layers = [layer for layer in network.layers if layer in own]

    @override
    def sources(self, node: Tensor) -> Sequence[Tensor]:
        sources = super().sources(node)
        return sources[:1] if isinstance(node.op, Reshape) else sources

    def delays(self) -> Counter[Tensor]:
        """Return how many idle steps must follow each tensor for Keras to keep the layers' order.

        Keras places weights by each layer's distance from the outputs, and one operation of the
        script may be several in the file.
        """
        wanted = [layer for layer in self.layers if layer.weights]
        firsts = {call.layer: x for x in reversed(self.nodes) if (call := call_behind(x))}
        delays: Counter[Tensor] = Counter()
        for _ in range(len(self.nodes) * len(wanted) + 1):
            ends = self.inputs.tensors, self.outputs.tensors
            found = layers_by_depth(*ends, self.sources, delays=delays)
            places = {layer: place for place, layer in enumerate(found)}
            late = [a for a, b in itertools.pairwise(wanted) if places[a] > places[b]]
            if not late:
                return delays
            delays[firsts[late[-1]]] += 1
        raise ValueError(
            f'a .keras file cannot keep layer "{late[-1].name}" in its place among the weights. '
            "Put the operations after it in a layer of your own."
        )


def operation_for(node: Tensor) -> Operation:
    """Return the operation that computes a node."""
    inputs = node.inputs
    match node.op:
        case Map(opcode) if opcode not in ("gate", "mask"):
            name = "Absolute" if opcode == "abs" else opcode.title().replace("_", "")
            return Operation(name, {}, inputs)
        case Cast(dtype):
            return Operation("Cast", {"dtype": dtype}, inputs)
        case Concatenate(axis):
            return Operation("Concatenate", {"axis": axis}, [inputs])
        case Dense(False) | BatchedMatmul(False, False):
            return Operation("Matmul", {}, inputs)
        case Reduce(kind, axes):
            return Operation(kind.title(), {"axis": axes[0] if len(axes) == 1 else axes}, inputs)
        case Reshape() if node.shape.count(None) <= 1:
            shape = [-1 if size is None else size for size in node.shape]
            return Operation("Reshape", {"newshape": shape}, inputs[:1])
        case Slice(cuts):
            return Operation("GetItem", {}, [inputs[0], [slice(*cut) for cut in cuts]])
        case Softmax(log):
            return Operation("LogSoftmax" if log else "Softmax", {"axis": -1}, inputs)
        case StopGradient():
            return Operation("StopGradient", {}, inputs)
        case Transpose(axes):
            return Operation("Transpose", {"axes": axes}, inputs)
    raise ValueError(
        f"a .keras file cannot hold the operation {node.op.label} between layers, which gives "
        f"{node!r}. Put it in a layer of your own."
    )
