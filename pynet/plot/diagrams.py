"""Diagrams of graphs and models, laid out by Graphviz."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.image
from matplotlib.axes import Axes

from pynet import _tree, config
from pynet._extras import require
from pynet._typing import Nested
from pynet.graph import Tensor, Variable
from pynet.ir.calls import Call, call_behind
from pynet.ir.leaves import scalar_value
from pynet.ir.tensor import Leaf, Placeholder, in_order
from pynet.layers.calls import LayerCall, layer_call_behind, shapes_of
from pynet.models import Model
from pynet.models.network import input_layer_of
from pynet.models.summary import _printable
from pynet.ops.linear import MatMul
from pynet.plot._probe import network_of
from pynet.plot._style import new_axes

_DOTS_PER_INCH = 200
_LONGEST_SIDE = 30  # inches; a larger drawing is scaled down
_LOOKS = {
    "input": {"shape": "ellipse", "fillcolor": "#cde5f5"},
    "weights": {"shape": "box", "fillcolor": "#f9e3b3"},
    "constant": {"shape": "plain", "fillcolor": "white"},
    "operation": {"shape": "box", "fillcolor": "#f0f0f0", "style": "filled,rounded"},
}


class _Box(NamedTuple):
    """One node of a diagram."""

    key: Tensor | Call
    sources: Sequence[Tensor]
    look: str
    lines: list[str]


def _graphviz() -> Any:
    return require("graphviz", "plot")


def digraph(subject: Model | Nested, *, horizontal: bool = False) -> Any:
    """Return a `graphviz.Digraph` of a model, or of the graph behind one or more tensors.

    A notebook shows it, and its `render` method writes SVG or PDF. A layer's call is one node.
    """
    graphviz = _graphviz()
    font = {"fontname": "Helvetica", "fontsize": "11"}
    drawing = graphviz.Digraph(
        graph_attr={"rankdir": "LR" if horizontal else "TB", "ranksep": "0.3", "pad": "0.05"},
        node_attr={"style": "filled", "color": "#666666", **font},
        edge_attr={"arrowsize": "0.7", "color": "#666666"},
    )
    names: dict[Tensor | Call | None, str] = {}
    for box in _boxes(subject):
        names[box.key] = f"n{len(names)}"
        # Graphviz reads backslashes and entities in any label, and HTML in one that starts with <.
        lines = [graphviz.escape(_printable(line).replace("&", "&amp;")) for line in box.lines]
        drawing.node(names[box.key], graphviz.nohtml(r"\n".join(lines)), **_LOOKS[box.look])
        for source in box.sources:
            drawing.edge(names.get(source) or names[call_behind(source)], names[box.key])
    return drawing


def diagram(subject: Model | Nested, *, horizontal: bool = False, ax: Axes | None = None) -> Axes:
    """Draw a model, or the graph behind one or more tensors. This runs Graphviz's `dot`."""
    drawing = digraph(subject, horizontal=horizontal)
    drawing.attr(dpi=str(_DOTS_PER_INCH), size=str(_LONGEST_SIDE))
    try:
        png = drawing.pipe("png")
    except _graphviz().ExecutableNotFound:
        raise FileNotFoundError(
            "diagram needs Graphviz's program `dot`, which is not on the PATH. Install the system "
            "package: apt install graphviz, or brew install graphviz."
        ) from None
    pixels = matplotlib.image.imread(io.BytesIO(png))
    height, width = pixels.shape[:2]
    ax = ax or new_axes((width / _DOTS_PER_INCH + 0.1, height / _DOTS_PER_INCH + 0.1))
    ax.imshow(pixels, origin="upper", aspect="equal")
    ax.set_axis_off()
    return ax


def _boxes(subject: Model | Nested) -> Iterator[_Box]:
    """Yield each node once, after its sources."""
    if isinstance(subject, Model):
        network = network_of(subject, "diagram")
        given, roots = network.inputs.tensors, network.outputs.tensors
    else:
        given, roots = [], _tree.flatten(subject)
        if not roots or not all(isinstance(root, Tensor) for root in roots):
            raise TypeError(f"diagram: give a model or tensors, not {subject!r}")
    inputs = set(given)

    def is_input(tensor: Tensor) -> bool:
        return tensor in inputs or input_layer_of(tensor) is not None

    def step_behind(tensor: Tensor) -> Call | None:
        """A model is drawn as it was written, and a graph down to its primitives."""
        return call_behind(tensor) if given else layer_call_behind(tensor)

    def sources(tensor: Tensor) -> Sequence[Tensor]:
        if is_input(tensor):
            return ()
        return call.sources if (call := step_behind(tensor)) else tensor.inputs

    drawn = set()
    for tensor in in_order([*given, *roots], sources):
        call = step_behind(tensor)
        if is_input(tensor):
            yield _Box(tensor, (), "input", [tensor.name or "input", str(tensor.shape)])
        elif call is None:
            yield _tensor_box(tensor)
        elif call not in drawn and isinstance(call, LayerCall):
            yield _layer_box(call)
        elif call not in drawn:
            lines = [call.function.operation.name, _type_and_shape(tensor)]
            yield _Box(call, call.sources, "operation", lines)
        drawn.add(call)


def _type_and_shape(tensor: Tensor) -> str:
    return f"{tensor.dtype} {tensor.shape}" if tensor.shape else tensor.dtype


def _layer_box(call: LayerCall) -> _Box:
    layer = call.function
    kind = type(layer).__name__
    activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
    lines = [layer.name, kind if activation == "linear" else f"{kind}, {activation}"]
    lines.append(str(shapes_of(call.outputs)))
    return _Box(call, call.sources, "weights" if layer.weights else "operation", lines)


def _tensor_box(tensor: Tensor) -> _Box:
    form = _type_and_shape(tensor)
    if isinstance(tensor.op, Placeholder):
        return _Box(tensor, (), "input", [tensor.name or "placeholder", form])
    if isinstance(tensor, Variable):
        return _Box(tensor, (), "weights", [tensor.name or "variable", form])
    name = [tensor.name] if tensor.name else []
    if isinstance(tensor.op, Leaf):
        value = scalar_value(tensor)
        lines = [tensor.name or "constant", form] if value is None else [*name, f"{value:g}"]
        return _Box(tensor, (), "constant", lines)
    operation = "matmul" if isinstance(tensor.op, MatMul) else config.snake_case(tensor.op.label)
    return _Box(tensor, tensor.inputs, "operation", [*name, operation, form])
