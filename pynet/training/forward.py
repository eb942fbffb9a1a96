"""The forward pass: what a model takes, and what its code makes of that outside training."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pynet import _tree
from pynet._typing import Array, Nested
from pynet.compiler import Computation
from pynet.data.fields import Field
from pynet.data.ports import Ports
from pynet.data.streams import pack_x_y_sample_weight
from pynet.graph.cache import TraceCache, Traced
from pynet.ir.leaves import as_tensor, placeholder
from pynet.ir.shapes import undeclared
from pynet.ir.tables import is_table
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import Trace, call_method, overrides
from pynet.layers.base import Layer
from pynet.layers.calls import placeholders_for
from pynet.layers.feature_names import (
    FeatureNames,
    feature_names_in,
    input_count,
    known_columns,
    own_feature_names,
)
from pynet.layers.masks import masks_of
from pynet.random import SeedGenerator
from pynet.training.adapters import Inputs, as_given, read_inputs
from pynet.training.checks import Flow, check_exact, could_round, exact_uses
from pynet.training.finite import tensors_to_check

_CURE_FOR_IDS = (
    'Declare Input(..., dtype="int64") and keep it an integer, or give a subclass dtype="float64".'
)


def placeholder_for(field: Field) -> Tensor:
    """Return a placeholder for any number of rows like those of a field."""
    return placeholder((None, *field.array.shape[1:]), field.dtype, field.what)


def rows_of(feeds: Sequence[Tensor], arrays: Sequence[Array], rows: Array) -> dict[Tensor, Array]:
    """Return the values that some rows give to the feeds of an eager trace."""
    return {x: array[rows].astype(x.dtype) for x, array in zip(feeds, arrays, strict=True)}


class Forward:
    """A model traced for inference on some kind of inputs."""

    def __init__(self, tracer: Tracer, inputs: Inputs, trace: Trace) -> None:
        self.inputs, self._trace = list(map(placeholder_for, inputs.fields)), trace
        trace.generator = tracer.generator
        if tracer.is_eager:
            trace.values = rows_of(
                self.inputs, [field.array for field in inputs.fields], np.arange(inputs.rows)
            )
        self.outputs = tracer.predicted(_tree.unflatten(inputs.outline, self.inputs))
        finite = tensors_to_check(self.inputs, self.outputs.tensors)
        self.computation = Computation(
            self.inputs, self.outputs.tensors, trace.updates, (), finite, tracer.device
        )
        has_more = trace.increments or trace.latest_losses or masks_of(self.outputs.tensors)
        self.equals_a_call = not (has_more or overrides(tracer.model, "predict_step")) and all(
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
        return feature_names_in(self._trace.layer_calls, self.inputs)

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
        self.is_eager = False
        """Whether each batch gets a trace of its own, with values."""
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

    def predicted(self, x: Nested) -> Ports:
        """Within a trace, return what `predict` makes of the inputs."""
        outputs = call_method(self.model, "predict_step", pack_x_y_sample_weight(x))
        if outputs is None:
            raise TypeError("predict_step returned None instead of the outputs")
        return Ports(_tree.map_leaves(as_tensor, outputs), "output", self.output_names)

    def read(
        self, x: Any, what: str, stores: Sequence[list[FeatureNames]] = (), is_free: bool = False
    ) -> Inputs:
        """Check a call's input arrays against the declared inputs, without tracing the model.

        For a user's step, x `is_free` to be anything, and its whole numbers keep their types.
        """
        model = self.model

        def names(index: int) -> list[Any] | None:
            return known_columns(stores[index] if stores else own_feature_names(model, index))

        declared = model._declared_inputs
        if not is_free or (declared and any(map(is_table, _tree.flatten(x)))):
            return read_inputs(x, what, declared, model.dtype, names)
        inputs = read_inputs(x, what, None, model.dtype, names)
        return inputs._replace(fields=list(map(as_given, inputs.fields)))

    def checked(self, x: Any, what: str) -> Inputs:
        """Return a call's arrays as `inputs` does, but run eager code only to match columns."""
        if self.is_eager and not (inputs := self.read(x, what)).have_columns:
            return inputs
        return self.inputs(x, what)[0]

    def inputs(self, x: Any, what: str) -> tuple[Inputs, Traced[Forward]]:
        """Check a call's arrays against what the model does with them, and return that too."""
        inputs = self.read(x, what)
        traced = self.inference(inputs)
        if inputs.have_columns and are_misread(inputs, stores := traced.value.feature_names):
            inputs = self.read(x, what, stores)
        if inputs.rows and any(map(could_round, fields := inputs.fields)):
            for number in check_exact(fields, traced.value.exact_uses, _CURE_FOR_IDS):
                fields[number] = fields[number]._replace(must_be_exact=True)
        return inputs, traced

    def inference(self, inputs: Inputs) -> Traced[Forward]:
        """Return the forward pass for such inputs. The first trace builds the model."""
        make = functools.partial(Forward, self, inputs)
        return Traced(make) if self.is_eager else self._traces.get((inputs.key, self.device), make)


def are_misread(inputs: Inputs, stores: list[list[FeatureNames]]) -> bool:
    """Say whether a layer inside the model knows the columns of a table in another order."""
    pairs = zip(inputs.fields, map(known_columns, stores), strict=True)
    return any(field.columns and known and field.columns != known for field, known in pairs)
