"""Runs a model, or its derivatives, over any number of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pynet import _tree, graph, ops
from pynet._typing import Array, Nested
from pynet.compiler import BadValueError, Computation
from pynet.graph.autodiff import backpropagate, check_differentiable
from pynet.training.forward import Forward, Inputs, Traces
from pynet.training.ports import Field
from pynet.training.progress import Progress
from pynet.training.steps import SLICE_SECONDS, explain_bad_data
from pynet.training.trainer import DEFAULT_BATCH_SIZE

if TYPE_CHECKING:
    from pynet.models.model import Model

_TYPICAL_ROWS = 256
_MOST_ROWS = 4096
_WORKSPACE_BYTES = 8 << 20
_SECONDS_BEFORE_BAR = 1.0


class Predictor:
    """A model's compiled inference. It needs no `compile`, and threads may share it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._traces = Traces(model.state_of_settings)

    def inputs(self, x: Any, what: str) -> Inputs:
        """Check a call's input arrays against the model."""
        return Inputs(self._model, x, what, self._model.columns)

    def forward(self, inputs: Inputs) -> Forward:
        """Return the inference pass for such inputs. The first one builds the model."""
        return self._traces.get(
            inputs.key, lambda: Forward(self._model, inputs.structure, inputs.fields, False)
        )

    def predict(self, inputs: Inputs, batch_size: int | None, verbose: Any = 0) -> Nested:
        """Return the outputs, arranged as the model returns them."""
        forward = self.forward(inputs)

        def trace() -> Computation:
            for name, output in zip(forward.outputs.names, forward.outputs.tensors, strict=True):
                if not output.has_rows:
                    raise ValueError(
                        f"predict: output {name!r} has shape {output.shape}, not one row for each sample"
                    )
            return Computation(
                forward.inputs,
                forward.outputs.tensors,
                forward.trace.updates,
                finite=forward.inputs,
            )

        computation = self._traces.get(("predict", inputs.key), trace)
        return _tree.unflatten(
            forward.outputs.structure, _run(computation, inputs.fields, (), batch_size, verbose)
        )

    def jacobian(self, inputs: Inputs) -> Nested:
        """Return, for each input, the derivatives of each row's outputs by that row."""
        forward = self.forward(inputs)
        if len(forward.outputs.tensors) != 1:
            raise ValueError(
                "jacobian: the model must have one output; make a Model for the one you want"
            )
        (output,) = forward.outputs.tensors
        check_differentiable("jacobian", [output, *forward.inputs])

        def trace() -> Computation:
            seed = graph.placeholder(output.shape[1:], output.dtype)
            found = backpropagate(output, ops.broadcast_to(seed, ops.shape(output)), forward.inputs)
            gradients = [
                ops.zeros_like(x) if g is None else g
                for x, g in zip(forward.inputs, found, strict=True)
            ]
            return Computation([*forward.inputs, seed], gradients, finite=forward.inputs)

        computation = self._traces.get(("jacobian", inputs.key), trace)
        shape: Any = output.shape[1:]
        results = [
            np.empty((inputs.rows, *shape, *f.array.shape[1:]), f.dtype) for f in inputs.fields
        ]
        for index in np.ndindex(shape):
            seed = np.zeros(shape, output.dtype)
            seed[index] = 1
            for result, gradient in zip(
                results, _run(computation, inputs.fields, (seed,), None, 0), strict=True
            ):
                result[(slice(None), *index)] = gradient
        return _tree.unflatten(inputs.structure, results)


def _run(
    computation: Computation,
    fields: list[Field],
    extra: tuple[Array, ...],
    batch_size: int | None,
    verbose: Any,
) -> Sequence[Array]:
    feeds, rows = (*(field.array for field in fields), *extra), len(fields[0].array)
    size = batch_size or DEFAULT_BATCH_SIZE
    program = computation.executable(feeds, min(size, rows) or 1, _TYPICAL_ROWS)
    if not program.mixes_rows:  # then the batch size changes no result, and can suit the cache
        size = min(max(_WORKSPACE_BYTES // max(program.row_bytes, 1), size), _MOST_ROWS)
    if not all(port.per_row for port in program.plan.outputs):
        raise ValueError("predict: the model doesn't return one row for each sample")
    outputs = program.new_outputs(rows)
    position = 0
    with Progress(verbose, rows, "row", _SECONDS_BEFORE_BAR) as progress:
        while position < rows:
            program = computation.executable(feeds, min(size, rows - position), _TYPICAL_ROWS)
            try:
                reached = program.run(feeds, outputs, position, rows, size, None, SLICE_SECONDS)
            except BadValueError as error:
                raise explain_bad_data(error, fields, error.position) from None
            progress.advance(reached - position)
            position = reached
    return program.finish(outputs)
