"""Runs a model over any number of rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree, runtime
from pynet._recent import Recent
from pynet._typing import Array, Nested
from pynet.callbacks.base import CallbackList
from pynet.compiler import BadValueError, Computation, Executable
from pynet.compiler.boundary import CheckFinite, Feed
from pynet.compiler.sparse import SparseRows
from pynet.data.fields import Field
from pynet.data.sources import (
    ALL_ROWS,
    DEFAULT_BATCH_SIZE,
    Batching,
    StreamSource,
)
from pynet.data.streams import is_stream, unpack
from pynet.graph.cache import Traced
from pynet.graph.function import origin_in
from pynet.graph.jit import has_mask
from pynet.ir import dtypes, recording
from pynet.ir.readings import Reading, marked, origin_of
from pynet.ir.tracing import overrides
from pynet.layers.eager import call_on_arrays
from pynet.losses.base import Loss
from pynet.metrics.choice import classes_of, meaning_of_output
from pynet.training.adapters import Inputs, explain_bad_data
from pynet.training.finite import blame_data
from pynet.training.forward import Forward, Tracer
from pynet.training.progress import VERBOSITIES, Progress
from pynet.training.step import SLICE_SECONDS

_TYPICAL_ROWS = 256
_MOST_ROWS = 4096
_WORKSPACE_BYTES = 8 << 20
_SECONDS_BEFORE_BAR = 1.0


class _Shortcut(NamedTuple):
    """What the checks and the caches gave for one shape and type of input."""

    traced: Traced[Forward]
    isa: str
    program: Executable
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def run(self, x: Array) -> Array | None:
        """Return the output, or None if the long way must be taken after all."""
        traced, isa, program, shape, dtype = self
        if isa != runtime.isa or not traced.is_current():
            return None
        output = np.empty(shape, dtype)
        try:
            program.run((x,), (output,), 0, shape[0])
        except BadValueError:
            return None
        return output


class Predictor:
    """A model's compiled inference. It needs no `compile`, and threads may share it."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._shortcuts: Recent[_Shortcut] = Recent(8, lambda x: x.program.planned.bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._tracer,)

    def predict(self, x: Any, batch_size: int | None, verbose: Any) -> Nested:
        """Return the outputs for arrays, arranged as the model returns them."""
        found = type(x) is np.ndarray and self._shortcuts.get((x.shape, x.dtype, batch_size))
        if found and verbose in VERBOSITIES and (output := found.run(x)) is not None:
            return output
        return self._predict_anew(x, *self._tracer.inputs(x, "predict: x"), batch_size, verbose)

    def _predict_anew(
        self, x: Any, inputs: Inputs, traced: Traced[Forward], batch_size: int | None, verbose: Any
    ) -> Nested:
        """Also let the next call like this one go straight to the program, if it is one batch."""
        output, rows = _outputs(traced.value, inputs, batch_size, verbose), inputs.rows
        is_plain = isinstance(output, np.ndarray) and output.dtype.name in dtypes.FLOATS
        if rows and is_plain and inputs.fields[0].is_read_as_given(x):
            size = min(batch_size or DEFAULT_BATCH_SIZE, rows)
            program = traced.value.computation.executable((x,), size, _TYPICAL_ROWS)
            is_brief = program.plan.cost(rows) < SLICE_SECONDS * 1e9
            if is_brief and rows <= _batch_rows(program, batch_size):
                shortcut = _Shortcut(traced, runtime.isa, program, output.shape, output.dtype)
                self._shortcuts.keep((x.shape, x.dtype, batch_size), shortcut)
        return output

    def call(
        self, x: Nested, args: tuple[Any, ...], kwargs: dict[str, Any], is_eager: bool
    ) -> Nested:
        """Return `model(x, *args, **kwargs)` for arrays."""
        tracer, is_plain = self._tracer, not args and kwargs.keys() <= {"training"}
        is_array = type(x) in (np.ndarray, Reading)
        leaves = [x] if is_array else _tree.flatten(x)
        if any(map(has_mask, leaves)) or (
            recording.current() and all(isinstance(y, np.ndarray) for y in leaves)
        ):  # a mask lies on the caller's own arrays, and a tape must see those
            return call_on_arrays(tracer.model, x, args, kwargs, tracer.generator, is_eager)
        # A call runs on the CPU, whatever the model's device.
        may_predict = is_plain and not kwargs.get("training") and tracer.device == "cpu"
        may_predict &= not (is_eager or tracer.model._added_losses)
        if may_predict and is_array and (predicted := self._call_as_prediction(np.asarray(x))):
            return marked(predicted[0], origin_of([x], origin_in(predicted[1])))
        what = "the input"
        is_checked = is_plain and not overrides(tracer.model, "predict_step")
        is_checked &= is_eager == tracer.is_eager  # else the checks' trace would lack values
        outline, fields, _ = tracer.checked(x, what) if is_checked else tracer.read(x, what)
        if any(isinstance(field.array, SparseRows) for field in fields):
            raise TypeError("a model takes a sparse matrix through predict, evaluate or fit")
        arrays = _tree.unflatten(outline, [f.array.astype(f.dtype, copy=False) for f in fields])
        arrays = marked(arrays, origin_of(_tree.flatten(x)))
        return call_on_arrays(tracer.model, arrays, args, kwargs, tracer.generator, is_eager)

    def _call_as_prediction(self, x: Array) -> tuple[Nested, Computation] | None:
        found = self._shortcuts.get((x.shape, x.dtype, ALL_ROWS))
        if found and found.traced.value.equals_a_call and (output := found.run(x)) is not None:
            return output, found.traced.value.computation
        if overrides(self._tracer.model, "predict_step"):
            return None
        inputs, traced = self._tracer.inputs(x, "the input")
        if traced.value.equals_a_call:
            with contextlib.suppress(ValueError):  # unlike `predict`, a call takes NaN
                return self._predict_anew(x, inputs, traced, ALL_ROWS, 0), traced.value.computation
        return None

    def predict_by_batch(self, x: Any, batching: Batching, callbacks: CallbackList) -> Nested:
        """Return the joined outputs for arrays or for a stream, with callbacks for each batch."""
        callbacks.call("on_predict_begin", {})
        results = []
        with Progress(callbacks.params["verbose"], None, _SECONDS_BEFORE_BAR) as progress:
            for number, inputs in enumerate(self._batches(x, batching)):
                callbacks.call("on_predict_batch_begin", number, {})
                results.append(_outputs(self._tracer.inference(inputs).value, inputs, ALL_ROWS))
                callbacks.call("on_predict_batch_end", number, {"outputs": results[-1]})
                progress.advance(1)
        callbacks.call("on_predict_end", {})
        columns = list(zip(*map(_tree.flatten, results), strict=True))
        for column in columns:
            if len(shapes := {y.shape[1:] for y in column}) > 1:
                raise ValueError(
                    f"predict: the batches give outputs of shapes {sorted(shapes)[:3]} for a row, "
                    "which make no one array. Call predict_on_batch for each."
                )
        return _tree.unflatten(results[0], map(np.concatenate, columns))

    def _batches(self, x: Any, batching: Batching) -> Iterator[Inputs]:
        tracer, what = self._tracer, "predict: x"

        def read(batch: Any) -> Inputs:
            return tracer.checked(unpack(batch, tracer.has_one_input)[0], what)

        if is_stream(x, None):
            return (row_range.data for row_range in StreamSource(x, read, batching).epoch())
        whole, size = tracer.checked(x, what), batching.size or DEFAULT_BATCH_SIZE
        starts = range(0, max(whole.rows, 1), size)[: batching.steps]
        return (whole.part(start, start + size) for start in starts)

    def classes(self, x: Any, batch_size: int | None, verbose: Any, loss: Loss | None) -> Array:
        """Return the likeliest class of each row. The loss tells where one unit's boundary is."""
        if is_stream(x, None):
            batches = self._batches(x, Batching())
            return np.concatenate([self._classes(part, ALL_ROWS, 0, loss) for part in batches])
        inputs = self._tracer.checked(x, "predict_classes: x")
        return self._classes(inputs, batch_size, verbose, loss)

    def _classes(
        self, inputs: Inputs, batch_size: int | None, verbose: Any, loss: Loss | None
    ) -> Array:
        forward = self._tracer.inference(inputs).value
        output = forward.only_output("predict_classes")
        (scores,) = _tree.flatten(_outputs(forward, inputs, batch_size, verbose))
        return classes_of(scores, meaning_of_output(loss, output.shape, output), output)


def _outputs(forward: Forward, inputs: Inputs, batch_size: int | None, verbose: Any = 0) -> Nested:
    for name, output in zip(forward.outputs.names, forward.outputs.tensors, strict=True):
        if not output.has_rows:
            raise ValueError(
                f"predict: output {name!r} has shape {output.shape}, not a row for each sample"
            )
    results = run_rows(forward.computation, inputs.fields, (), batch_size, verbose)
    return _tree.unflatten(forward.outputs.outline, results)


def _batch_rows(program: Executable, batch_size: int | None) -> int:
    """Return the rows of a step. Where they change no result, they are chosen to suit the cache."""
    size = batch_size or DEFAULT_BATCH_SIZE
    if program.mixes_rows:
        return size
    fitting = _WORKSPACE_BYTES // max(program.row_bytes, 1)
    brief = int(SLICE_SECONDS * 1e9 / (program.plan.cost(1) - program.plan.cost(0) + 1e-3))
    return min(max(fitting, size, DEFAULT_BATCH_SIZE), _MOST_ROWS, brief + 1)


def run_rows(
    computation: Computation,
    fields: list[Field],
    extra: tuple[Array, ...],
    batch_size: int | None,
    verbose: Any,
) -> Sequence[Array]:
    """Return the outputs for all rows of the fields. Each batch also gets the `extra` arrays."""
    feeds, rows = (*[field.array for field in fields], *extra), len(fields[0].array)
    size = batch_size or DEFAULT_BATCH_SIZE
    program = computation.executable(feeds, min(size, rows) or 1, _TYPICAL_ROWS)
    if any(factor != 1 for factor in program.rows_per_row):
        raise ValueError("predict: the model doesn't return a row for each sample")
    size = _batch_rows(program, batch_size)
    outputs, position = program.new_outputs(rows), 0
    with Progress(verbose, rows, _SECONDS_BEFORE_BAR) as progress:
        while position < rows:
            if program.fixed_rows:
                program = computation.executable(feeds, min(size, rows - position), _TYPICAL_ROWS)
            try:
                reached = program.run(feeds, outputs, position, rows, size, None, SLICE_SECONDS)
            except BadValueError as error:
                start = error.position - (error.position - position) % size
                stop = min(start + size, rows)
                if not isinstance(error.node.op, Feed):
                    blame_data(computation, fields, np.arange(start, stop))
                if not isinstance(error.node.op, CheckFinite):
                    raise explain_bad_data(error, fields, error.position) from None
                # The model has made that value by itself.
                other = computation.without_checks.executable(feeds, stop - start, _TYPICAL_ROWS)
                reached = other.run(feeds, outputs, start, stop, size)
            progress.advance(reached - position)
            position = reached
    return program.finish(outputs)
