"""The forward pass: what a model takes, and what its code makes of that outside training."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pynet import _tree
from pynet.compiler import Computation
from pynet.data.fields import Field
from pynet.data.ports import Ports
from pynet.graph.cache import TraceCache, Traced
from pynet.ir.leaves import placeholder
from pynet.ir.shapes import undeclared
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import Trace
from pynet.layers.base import Layer
from pynet.layers.calls import placeholders_for
from pynet.layers.feature_names import (
    FeatureNames,
    feature_names_in,
    input_count,
    known_columns,
    own_feature_names,
)
from pynet.random import SeedGenerator
from pynet.training.adapters import Inputs, read_inputs
from pynet.training.checks import Flow, check_exact, could_round, exact_uses
from pynet.training.finite import tensors_to_check

_CURE_FOR_IDS = (
    'Declare Input(..., dtype="int64") and keep it an integer, or give a subclass dtype="float64".'
)


def placeholder_for(field: Field) -> Tensor:
    """Return a placeholder for any number of rows like those of a field."""
    return placeholder((None, *field.array.shape[1:]), field.dtype, field.what)


class Forward:
    """A model traced for inference on some kind of inputs."""

    def __init__(self, tracer: Tracer, inputs: Inputs, trace: Trace) -> None:
        self.inputs, self._trace = list(map(placeholder_for, inputs.fields)), trace
        trace.generator = tracer.generator
        outputs = tracer.model(_tree.unflatten(inputs.outline, self.inputs))
        self.outputs = Ports(outputs, "output", tracer.output_names)
        finite = tensors_to_check(self.inputs, self.outputs.tensors)
        self.computation = Computation(
            self.inputs, self.outputs.tensors, trace.updates, (), finite, tracer.device
        )
        self.equals_a_call = not trace.increments and all(
            layer._default_mode is False for layer, *_ in trace.layer_calls
        )
        """Whether a call of the model that names no mode does the same."""

    @functools.cached_property
    def exact_uses(self) -> set[Flow]:
        """The ways in which inputs reach a place where every digit counts."""
        return exact_uses(self.inputs, [*self.outputs.tensors, *self._trace.losses])

    @functools.cached_property
    def feature_names(self) -> list[list[FeatureNames]]:
        """For each input, the layers that keep the names of its columns."""
        return feature_names_in(self._trace, self.inputs)

    def only_output(self, caller: str) -> Tensor:
        """Return the output, or raise if there are several."""
        if len(self.outputs.tensors) != 1:
            raise ValueError(
                f"{caller}: the model must have one output, not {self.outputs.names}. Make a Model "
                "for the one that you want."
            )
        return self.outputs.tensors[0]


class Tracer:
    """A model as training and prediction see it."""

    def __init__(self, model: Layer, generator: SeedGenerator) -> None:
        self.model = model
        self.generator = generator
        """The source of dropout and other noise."""
        self.device = "cpu"
        self.output_names: list[str] | None = None
        self._traces = TraceCache()

    @property
    def has_one_input(self) -> bool:
        """Whether a list of arrays cannot be the model's inputs, and so must be `[x, y]`."""
        return input_count(self.model) < 2

    def placeholders(self) -> Ports:
        """Return new inputs like those that the model declares, or else was built for."""
        model: Any = self.model
        if model._ports is not None:
            declared = model._ports[0]
            feeds = _tree.map_leaves(
                lambda x: placeholder(undeclared(x.shape), x.dtype), declared.structure
            )
            return Ports(feeds, "input", declared.names)
        if not model._build_arguments:
            raise ValueError(f'model "{model.name}" is not built: call it on some data first')
        return Ports(placeholders_for(model._build_arguments[0], model.dtype), "input")

    def read(self, x: Any, what: str, stores: Sequence[list[FeatureNames]] = ()) -> Inputs:
        """Check a call's input arrays against the declared inputs, without tracing the model."""
        model = self.model

        def names(index: int) -> list[Any] | None:
            return known_columns(stores[index] if stores else own_feature_names(model, index))

        return read_inputs(x, what, model._declared_inputs, model.dtype, names)

    def inputs(self, x: Any, what: str) -> tuple[Inputs, Traced[Forward]]:
        """Check a call's arrays against what the model does with them, and return that too."""
        inputs = self.read(x, what)
        traced = self.inference(inputs)
        if any(field.columns is not None for field in inputs.fields):
            stores = traced.value.feature_names  # a layer inside may know them better
            pairs = zip(inputs.fields, map(known_columns, stores), strict=True)
            if any(field.columns and known and field.columns != known for field, known in pairs):
                inputs = self.read(x, what, stores)
        if inputs.rows and any(map(could_round, fields := inputs.fields)):
            for number in check_exact(fields, traced.value.exact_uses, _CURE_FOR_IDS):
                fields[number] = fields[number]._replace(must_be_exact=True)
        return inputs, traced

    def inference(self, inputs: Inputs) -> Traced[Forward]:
        """Return the forward pass for such inputs. The first trace builds the model."""
        return self._traces.get((inputs.key, self.device), functools.partial(Forward, self, inputs))
