"""The table that `Model.summary` prints."""

from collections.abc import Iterator
from typing import Any

from pynet.ir.tensor import Tensor, in_order
from pynet.layers.base import Layer
from pynet.layers.calls import layer_call_behind, shapes_of
from pynet.models.network import Network

_GAP = "   "


def _printable(name: str) -> str:
    return name if name.isprintable() else name.encode("unicode_escape").decode()


def _feeders(network: Network, sources: list[Tensor]) -> list[str]:
    """Return the names of the layers behind these tensors, looking through plain operations."""
    behind = in_order(sources, lambda x: () if layer_call_behind(x) else network.sources(x))
    return [_printable(x.name) for x in behind if layer_call_behind(x)]


def _rows(model: Any, expand_nested: bool, indent: str = "") -> Iterator[dict[str, str]]:
    shapes: dict[Layer, list[str]] = {}
    feeders: dict[Layer, list[str]] = {}
    if (network := model._network) is not None:
        tensors = [*network.inputs.tensors, *network.nodes]
        for call in filter(None, dict.fromkeys(map(layer_call_behind, tensors))):
            shapes.setdefault(call.function, []).append(str(shapes_of(call.outputs)))
            feeders.setdefault(call.function, []).extend(_feeders(network, call.sources))
    for layer in model.layers:
        yield {
            "Layer (type)": f"{indent}{_printable(layer.name)} ({type(layer).__name__})",
            "Output shape": ", ".join(dict.fromkeys(shapes.get(layer, [layer.traced_shape]))),
            "Params": f"{layer.count_params():,}" if layer.built else "not built",
            "Connected to": ", ".join(dict.fromkeys(feeders.get(layer, []))),
            "Trainable": ("yes" if layer.trainable else "no") if layer.weights else "",
        }
        if expand_nested and hasattr(layer, "_network"):
            yield from _rows(layer, True, indent + "  ")


def _has_branches(model: Any) -> bool:
    """Say whether some layer is fed by other than the one that is listed above it."""
    above = ["", *(_printable(layer.name) for layer in model.layers)]
    pairs = zip(_rows(model, expand_nested=False), above, strict=False)
    return any(name and row["Connected to"] not in ("", name) for row, name in pairs)


def _table(titles: list[str], rows: list[dict[str, str]]) -> list[str]:
    widths = {title: max([len(title), *(len(row[title]) for row in rows)]) for title in titles}

    def line(cells: dict[str, str]) -> str:
        aligned = (f"{cells[t]:{'>' if t == 'Params' else '<'}{widths[t]}}" for t in titles)
        return _GAP.join(aligned).rstrip()

    rule = "-" * (sum(widths.values()) + len(_GAP) * (len(titles) - 1))
    return [line({title: title for title in titles}), rule, *map(line, rows), rule]


def _totals(model: Any) -> list[str]:
    weights = model.weights
    total = sum(weight.array.size for weight in weights)
    trainable = sum(weight.array.size for weight in weights if weight.trainable)
    kilobytes = sum(weight.array.nbytes for weight in weights) / 1024
    size = f"{kilobytes / 1024:.2f} MB" if kilobytes >= 1024 else f"{kilobytes:.2f} KB"
    return [
        f"Total params: {total:,} ({size})",
        f"Trainable params: {trainable:,}",
        f"Non-trainable params: {total - trainable:,}",
    ]


def summarize(model: Any, expand_nested: bool, show_trainable: bool) -> str:
    """Return a table of the layers, and the counts of parameters, as plain text."""
    titles = ["Layer (type)", "Output shape", "Params"]
    if _has_branches(model):
        titles.append("Connected to")
    if show_trainable:
        titles.append("Trainable")
    table = _table(titles, list(_rows(model, expand_nested)))
    return "\n".join([f'Model: "{_printable(model.name)}"', *table, *_totals(model)])
