"""The table that `Model.summary` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pynet import _tree
from pynet.graph.tensor import Tensor, in_order
from pynet.layers.base import Layer
from pynet.models.network import Network, call_behind

if TYPE_CHECKING:
    from pynet.models.model import Model


def _printable(name: str) -> str:
    return name if name.isprintable() else name.encode("unicode_escape").decode()


def _feeders(network: Network, sources: list[Tensor]) -> list[str]:
    """Return the names of the layers behind these tensors, looking through plain operations."""
    behind = in_order(sources, lambda x: () if call_behind(x) else network.sources(x))
    return [_printable(x.name) for x in behind if call_behind(x)]


def _rows(model: Model, expand_nested: bool, indent: str = "") -> Iterator[dict[str, str]]:
    shapes: dict[Layer, list[str]] = {}
    feeders: dict[Layer, list[str]] = {}
    if (network := model.network) is not None:
        tensors = [*network.inputs.tensors, *network.nodes]
        for call in filter(None, dict.fromkeys(map(call_behind, tensors))):
            shapes.setdefault(call.layer, []).append(
                str(_tree.map_leaves(lambda x: x.shape, call.outputs))
            )
            feeders.setdefault(call.layer, []).extend(_feeders(network, call.sources))
    for layer in model.layers:
        yield {
            "Layer (type)": f"{indent}{_printable(layer.name)} ({type(layer).__name__})",
            "Output shape": ", ".join(dict.fromkeys(shapes.get(layer, [layer.traced_shape]))),
            "Params": f"{layer.count_params():,}" if layer.built else "not built",
            "Connected to": ", ".join(dict.fromkeys(feeders.get(layer, []))),
            "Trainable": ("yes" if layer.trainable else "no") if layer.weights else "",
        }
        if expand_nested and hasattr(layer, "network"):
            yield from _rows(layer, True, indent + "  ")  # type: ignore[arg-type]


def summarize(model: Model, expand_nested: bool, show_trainable: bool) -> str:
    """Return a table of the layers, and the counts of parameters, as plain text."""
    rows = list(_rows(model, expand_nested))
    outer = list(_rows(model, False))
    names = [_printable(layer.name) for layer in model.layers]
    branches = any(
        row["Connected to"] not in ("", name) for row, name in zip(outer[1:], names, strict=False)
    )
    titles = [
        "Layer (type)",
        "Output shape",
        "Params",
        *["Connected to"] * branches,
        *["Trainable"] * show_trainable,
    ]
    widths = {title: max([len(title), *(len(row[title]) for row in rows)]) for title in titles}

    def line(cells: dict[str, str]) -> str:
        aligned = (
            cells[t].rjust(w) if t == "Params" else cells[t].ljust(w) for t, w in widths.items()
        )
        return "   ".join(aligned).rstrip()

    rule = "-" * (sum(widths.values()) + 3 * (len(widths) - 1))
    total = model.count_params()
    trainable = sum(weight.array.size for weight in model.trainable_weights)
    size = sum(weight.array.nbytes for weight in model.weights)
    return "\n".join(
        [
            f'Model: "{_printable(model.name)}"',
            line({title: title for title in titles}),
            rule,
            *map(line, rows),
            rule,
            f"Total params: {total:,} ({f'{size / 2**20:.2f} MB' if size >= 2**20 else f'{size / 1024:.2f} KB'})",
            f"Trainable params: {trainable:,}",
            f"Non-trainable params: {total - trainable:,}",
        ]
    )
