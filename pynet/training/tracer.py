"""Runs a model's code on placeholders for the data that it is given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pynet import _tree, graph
from pynet._typing import Nested
from pynet.data.fields import Columns, Field
from pynet.graph import tracing
from pynet.graph.tensor import Tensor
from pynet.layers.base import Layer
from pynet.random import SeedGenerator
from pynet.training.cache import TraceCache
from pynet.training.columns import Keeper, keepers_in, known_columns, own_keepers
from pynet.training.inputs import Inputs, read_inputs
from pynet.training.ports import Ports
from pynet.training.precision import check_exact, could_round, exact_uses


class Forward(NamedTuple):
    """Placeholders for some data, the model's outputs for them, and all else that its code did."""

    inputs: list[Tensor]
    outputs: Ports
    trace: tracing.Trace


def placeholder_for(field: Field) -> Tensor:
    """Return a placeholder for any number of rows like those of a field."""
    return graph.placeholder((None, *field.array.shape[1:]), field.dtype, field.what)


class Tracer:
    """A model as training and prediction see it: what it takes, and what it makes of that."""

    def __init__(self, model: Layer, generator: SeedGenerator) -> None:
        self.model = model
        self.generator = generator
        """The source of dropout and other noise."""
        self.device = "cpu"
        self.declared_inputs: Ports | None = None
        """The inputs that data must fit, or None if the model takes any."""
        self.output_names: list[str] | None = None
        self.traces = TraceCache(model.state_of_settings, model._traced_parts)

    @property
    def columns(self) -> Columns:
        """The columns of the tables that this model itself was trained on."""
        return self.model._columns

    @property
    def has_one_input(self) -> bool:
        """Whether a list of arrays cannot be the model's inputs, and so must be `[x, y]`."""
        return self.declared_inputs is None or len(self.declared_inputs.tensors) == 1

    def read(self, x: Any, what: str) -> Inputs:
        """Check a call's input arrays against the declared inputs, without tracing the model."""
        return self._read(x, what, functools.partial(own_keepers, self.model))

    def _read(self, x: Any, what: str, keepers_of: Callable[[int], list[Keeper]]) -> Inputs:
        declared, dtype = self.declared_inputs, self.model.dtype
        return read_inputs(x, what, declared, dtype, lambda i: known_columns(keepers_of(i)))

    def inputs(self, x: Any, what: str) -> Inputs:
        """Check a call's input arrays against the model, and against what it does with them."""
        self.traces.notice_changes()
        inputs = self.read(x, what)
        if any(field.columns is not None for field in inputs.fields):
            keepers = self.keepers(inputs)  # a layer inside may know them better
            pairs = zip(inputs.fields, map(known_columns, keepers), strict=True)
            if any(field.columns and known and field.columns != known for field, known in pairs):
                inputs = self._read(x, what, keepers.__getitem__)
        if inputs.rows and any(map(could_round, inputs.fields)):
            self._check_precision(inputs)
        return inputs

    def _check_precision(self, inputs: Inputs) -> None:
        forward, fields = self.inference(inputs), inputs.fields
        roots = [*forward.outputs.tensors, *forward.trace.losses]
        for flow in self.traces.get(
            ("exact", inputs.key), lambda: exact_uses(forward.inputs, roots)
        ):
            if could_round(field := fields[flow.number]):
                check_exact(field, flow)
                fields[flow.number] = field._replace(must_be_exact=True)

    def keepers(self, inputs: Inputs) -> list[list[Keeper]]:
        """Return, for each input, the layers that keep the names of its columns."""
        forward = self.inference(inputs)
        return self.traces.get(
            ("keepers", inputs.key), lambda: keepers_in(forward.trace, forward.inputs)
        )

    def forward(self, outline: Nested, fields: Sequence[Field], training: bool) -> Forward:
        """Trace the model for such inputs. The first trace builds it."""
        inputs = list(map(placeholder_for, fields))
        with tracing.Trace(training, self.generator) as trace:
            outputs = self.model(_tree.unflatten(outline, inputs))
        return Forward(inputs, Ports(outputs, "output", self.output_names), trace)

    def inference(self, inputs: Inputs) -> Forward:
        """Return the cached forward pass, outside training, for such inputs."""
        return self.traces.get(
            inputs.key,
            lambda: self.forward(inputs.outline, inputs.fields, training=False),
            lambda forward: forward.trace.results(),
        )
