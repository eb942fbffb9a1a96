"""Runs a model over any number of rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet import _tree, config, runtime
from pynet._recent import Recent
from pynet._typing import Array, Nested
from pynet.callbacks.base import CallbackList
from pynet.compiler import BadValueError, Computation, Executable
from pynet.compiler.sparse import SparseRows
from pynet.data.fields import Field
from pynet.data.sources import (
    ALL_ROWS,
    DEFAULT_BATCH_SIZE,
    Batching,
    StreamSource,
    is_stream,
    unpack,
)
from pynet.graph import dtypes, tracing
from pynet.graph.tensor import Tensor
from pynet.losses import Loss
from pynet.training.accuracy import classes_of, meaning_of_output
from pynet.training.failures import explain_bad_data
from pynet.training.inputs import Inputs
from pynet.training.progress import VERBOSITIES, Progress
from pynet.training.steps import SLICE_SECONDS
from pynet.training.tracer import Forward, Tracer

_TYPICAL_ROWS = 256
_MOST_ROWS = 4096
_WORKSPACE_BYTES = 8 << 20
_SECONDS_BEFORE_BAR = 1.0
_MOST_SHORTCUTS = 256


class _Shortcut(NamedTuple):
    """What the checks and the caches gave for one shape and type of input, and when."""

    revision: int
    isa: str
    program: Executable
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Predictor:
    """A model's compiled inference. It needs no `compile`, and threads may share it."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._shortcuts: Recent[_Shortcut] = Recent(_MOST_SHORTCUTS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._tracer,)

    def predict(self, x: Any, batch_size: int | None, verbose: Any) -> Nested:
        """Return the outputs for arrays, arranged as the model returns them."""
        if type(x) is np.ndarray and (found := self._shortcuts.get((x.shape, x.dtype, batch_size))):
            revision, isa, program, shape, dtype = found
            self._tracer.traces.notice_changes(quickly=True)
            if revision == tracing.revision and isa == runtime.isa and verbose in VERBOSITIES:
                output = np.empty(shape, dtype)
                try:
                    program.run((x,), (output,), 0, shape[0])
                    return output
                except BadValueError:
                    pass  # the long way explains it
        revision = tracing.revision
        inputs = self._tracer.inputs(x, "predict: x")
        outputs = self._predict(inputs, batch_size, verbose)
        if inputs.fields[0].is_read_as_given(x) and isinstance(outputs, np.ndarray):
            self._keep_shortcut(revision, inputs, batch_size, outputs)
        return outputs

    def _keep_shortcut(
        self, revision: int, inputs: Inputs, batch_size: int | None, output: Array
    ) -> None:
        """Let the next call like this one go straight to the program, if it is a single batch."""
        x = inputs.fields[0].array
        if inputs.rows == 0 or output.dtype.name not in dtypes.FLOATS:
            return
        size = min(batch_size or DEFAULT_BATCH_SIZE, inputs.rows)
        program = self._computation(inputs).executable((x,), size, _TYPICAL_ROWS)
        quick = program.plan.cost(inputs.rows) < SLICE_SECONDS * 1e9
        if quick and inputs.rows <= _batch_rows(program, batch_size):
            shortcut = _Shortcut(revision, runtime.isa, program, output.shape, output.dtype)
            self._shortcuts.keep((x.shape, x.dtype, batch_size), shortcut)

    def _computation(self, inputs: Inputs) -> Computation:
        tracer = self._tracer
        return tracer.traces.get(
            ("predict", inputs.key, tracer.device),
            lambda: _outputs_of(tracer.inference(inputs), tracer.device),
        )

    def _predict(self, inputs: Inputs, batch_size: int | None, verbose: Any = 0) -> Nested:
        outline = self._tracer.inference(inputs).outputs.outline
        results = run_rows(self._computation(inputs), inputs.fields, (), batch_size, verbose)
        return _tree.unflatten(outline, results)

    def call(self, x: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Nested:
        """Return `model(x, *args, **kwargs)` for arrays."""
        tracer, plain = self._tracer, not args and kwargs.keys() <= {"training"}
        inferring = plain and type(x) is np.ndarray and not kwargs.get("training")
        on_cpu = tracer.device == "cpu"  # a call runs there, whatever the model's device
        if inferring and on_cpu and tracer.traces.get("built in", self._is_all_built_in):
            with contextlib.suppress(ValueError):  # unlike `predict`, a call takes NaN
                return self.predict(x, ALL_ROWS, 0)
        outline, fields, _ = (tracer.inputs if plain else tracer.read)(x, "the input")
        if any(isinstance(field.array, SparseRows) for field in fields):
            raise TypeError("a model takes a sparse matrix through predict, evaluate or fit")
        arrays = _tree.unflatten(outline, [f.array.astype(f.dtype, copy=False) for f in fields])
        return tracer.model._eager_calls.run(tracer.model, arrays, args, kwargs, tracer.generator)

    def _is_all_built_in(self) -> bool:
        """Say whether a call that names no mode does just what `predict` does."""
        layers = self._tracer.model.walk()
        return all(config.is_built_in(type(x)) and not x._default_mode for x in layers)

    def predict_by_batch(self, x: Any, batching: Batching, callbacks: CallbackList) -> Nested:
        """Return the joined outputs for arrays or for a stream, with callbacks for each batch."""
        callbacks.call("on_predict_begin", {})
        results = []
        with Progress(callbacks.params["verbose"], None, _SECONDS_BEFORE_BAR) as progress:
            for number, inputs in enumerate(self._batches(x, batching)):
                callbacks.call("on_predict_batch_begin", number, {})
                results.append(self._predict(inputs, ALL_ROWS))
                callbacks.call("on_predict_batch_end", number, {"outputs": results[-1]})
                progress.advance(1)
        callbacks.call("on_predict_end", {})
        columns = zip(*map(_tree.flatten, results), strict=True)
        return _tree.unflatten(results[0], map(np.concatenate, columns))

    def _batches(self, x: Any, batching: Batching) -> Iterator[Inputs]:
        tracer, what = self._tracer, "predict: x"
        if is_stream(x, None):
            source = StreamSource(
                x,
                lambda batch: tracer.inputs(unpack(batch, tracer.has_one_input)[0], what),
                batching,
            )
            return (stretch.data for stretch in source.epoch())
        whole, size = tracer.inputs(x, what), batching.size or DEFAULT_BATCH_SIZE
        starts = range(0, max(whole.rows, 1), size)[: batching.steps]
        return (whole.part(start, start + size) for start in starts)

    def classes(self, x: Any, batch_size: int | None, verbose: Any, loss: Loss | None) -> Array:
        """Return the likeliest class of each row. The loss tells where one unit's boundary is."""
        if is_stream(x, None):
            batches = self._batches(x, Batching())
            return np.concatenate([self._classes(part, ALL_ROWS, 0, loss) for part in batches])
        inputs = self._tracer.inputs(x, "predict_classes: x")
        return self._classes(inputs, batch_size, verbose, loss)

    def _classes(
        self, inputs: Inputs, batch_size: int | None, verbose: Any, loss: Loss | None
    ) -> Array:
        output = only_output(self._tracer.inference(inputs), "predict_classes")
        (scores,) = _tree.flatten(self._predict(inputs, batch_size, verbose))
        return classes_of(scores, meaning_of_output(loss, output.shape, output), output)


def only_output(forward: Forward, caller: str) -> Tensor:
    """Return a model's output, or raise if it has several."""
    if len(forward.outputs.tensors) != 1:
        raise ValueError(
            f"{caller}: the model must have one output, not {forward.outputs.names}. Make a Model "
            "for the one that you want."
        )
    return forward.outputs.tensors[0]


def _outputs_of(forward: Forward, device: str) -> Computation:
    inputs, outputs, trace = forward
    for name, output in zip(outputs.names, outputs.tensors, strict=True):
        if not output.has_rows:
            raise ValueError(
                f"predict: output {name!r} has shape {output.shape}, not a row for each sample"
            )
    return Computation(inputs, outputs.tensors, trace.updates, finite=inputs, device=device)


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
    if not all(port.per_row for port in program.plan.outputs):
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
                raise explain_bad_data(error, fields, error.position) from None
            progress.advance(reached - position)
            position = reached
    return program.finish(outputs)
