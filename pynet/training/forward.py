"""A model's forward pass for inputs of given shapes, and the cache of all that is traced from it."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pynet import _tree, graph
from pynet.graph import tracing
from pynet.layers.calls import arrange_arrays
from pynet.training.ports import Columns, Field, Ports, conform

if TYPE_CHECKING:
    from pynet.models.model import Model

_Traced = TypeVar("_Traced")
_CACHED_TRACES = 32


class Traces:
    """Keeps what was traced from a model until a setting of the model changes."""

    def __init__(self, settings: Callable[[], Hashable]) -> None:
        self._settings = settings
        self._seen: Hashable = None
        self._revision = -1
        self._entries: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], _Traced]) -> _Traced:
        """Return the entry for a key, making it if there is none or it is out of date."""
        entry: _Traced | None = self._entries.get(key)
        if entry is not None and self._revision == tracing.revision:
            return entry
        with self._lock:
            if self._revision != tracing.revision and self._settings() != self._seen:
                self._entries = {}
            if (entry := self._entries.get(key)) is None:
                entry = make()
                self._entries = dict([*list(self._entries.items())[-_CACHED_TRACES:], (key, entry)])
            # Tracing builds layers, which changes them: look again.
            self._revision, self._seen = tracing.revision, self._settings()
            return entry


class Forward:
    """Placeholders for some data, and the model's outputs for them."""

    def __init__(
        self, model: Model, structure: Any, fields: Sequence[Field], training: bool
    ) -> None:
        self.inputs = [
            graph.placeholder((None, *f.array.shape[1:]), f.dtype, f.what) for f in fields
        ]
        with tracing.Trace(training, model.generator) as self.trace:
            outputs = model(_tree.unflatten(structure, self.inputs))
        self.outputs = Ports(outputs, "output", model.output_names)


class Inputs:
    """A call's input arrays, checked against the model and in the order of its inputs."""

    def __init__(self, model: Model, x: Any, what: str, columns: Columns) -> None:
        ports = model.input_ports
        if ports is None:  # a subclass takes whatever structure it is given
            tables = arrange_arrays(x)
            self.structure = _tree.map_leaves(lambda _: None, tables)
            ports = Ports(self.structure, "input")
            self.fields = [
                columns.field(value, ("x", i), ports.label(what, i), model.dtype)
                for i, value in enumerate(_tree.flatten(tables))
            ]
        else:
            self.structure = _tree.map_leaves(lambda _: None, ports.structure)
            self.fields = [
                conform(columns.field(value, ("x", i), ports.label(what, i), port.dtype), port)
                for i, (value, port) in enumerate(
                    zip(ports.arrays(x, what), ports.tensors, strict=True)
                )
            ]
        self.rows = common_rows(self.fields)
        self.key: Hashable = repr(self.structure), *(f.array.shape[1:] for f in self.fields)

    def part(self, start: int, stop: int) -> Inputs:
        """Return a view of some rows."""
        part = copy.copy(self)
        part.fields = [field.rows(start, stop) for field in self.fields]
        part.rows = common_rows(part.fields)
        return part


def common_rows(fields: Sequence[Field]) -> int:
    """Return the number of rows, which all the arrays must share."""
    if len({len(field.array) for field in fields}) != 1:
        counts = ", ".join(f"{field.what} has {len(field.array)}" for field in fields)
        raise ValueError(
            f"all arrays must have the same number of rows, but {counts or 'there are none'}"
        )
    return len(fields[0].array)
