"""Turns the arguments of a model's methods into sources of batches, and starts the loop."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pynet import _core, _tree, config
from pynet._typing import Array
from pynet.callbacks import Callback, CallbackList, History
from pynet.data.sources import ArraySource, StreamSource, is_stream
from pynet.losses.classification import last_operation
from pynet.training import loop
from pynet.training.accuracy import scores_are_logits
from pynet.training.examples import split_for_validation
from pynet.training.forward import Inputs
from pynet.training.guard import Guard
from pynet.training.progress import Progress
from pynet.training.steps import NotFiniteError
from pynet.training.trainer import DEFAULT_BATCH_SIZE, Trainer, unpack

if TYPE_CHECKING:
    from pynet.models.model import Model

ALL_ROWS = sys.maxsize
Data = tuple[Any, Any, Any]
"""x, y and sample_weight."""


class Batching(NamedTuple):
    """How to cut data into batches."""

    size: int | None
    steps: int | None
    shuffle: bool = False


class Holdout(NamedTuple):
    """The arguments of `fit` that concern validation."""

    data: Any
    split: float
    batching: Batching
    frequency: int | Iterable[int]


@contextlib.contextmanager
def _exclusive(model: Model) -> Iterator[None]:
    if not model.busy.acquire(blocking=False):
        raise RuntimeError(
            f'model "{model.name}" is already being trained, by another thread or an outer call'
        )
    try:
        yield
    finally:
        model.busy.release()


def fit(
    trainer: Trainer,
    data: Data,
    batching: Batching,
    holdout: Holdout,
    epochs: range,
    class_weight: Mapping[Any, float] | None,
    callbacks: Iterable[Callback] | None,
    verbose: Any,
) -> History:
    """See `Model.fit`."""
    model = trainer.model

    def shuffler(size: int) -> _core.Permutation:
        seed, drawn = model.shuffles.array.tolist()
        model.shuffles.array[1] += 1
        return _core.Permutation(size, seed, drawn)

    order = shuffler if batching.shuffle else None
    fraction = config.check_range("fit: validation_split", holdout.split or 0, 0, 1, below=True)
    size, steps, _ = holdout.batching
    with _exclusive(model):
        source = trainer.source(
            "fit", data, batching.size, batching.steps, order, class_weight, training=True
        )
        held = None
        if holdout.data is not None:
            if isinstance(source, ArraySource):
                model.columns.remember(source.data.x, source.data.y)
            held_data = (
                (holdout.data, None, None)
                if is_stream(holdout.data, None)
                else unpack(holdout.data)
            )
            held = trainer.source("fit: validation_data", held_data, size, steps)
        elif fraction:
            if not isinstance(source, ArraySource):
                raise ValueError(
                    "fit: validation_split needs arrays; for batches, pass validation_data"
                )
            kept, rest = split_for_validation(source.data, fraction, trainer.objective)
            if class_weight is not None:  # they weight training only
                rest = trainer.examples("fit", *data).part(kept.rows, source.data.rows)
            source = ArraySource(kept, source.batch_size, batching.steps, order)
            held = ArraySource(
                rest,
                config.check_count("fit: validation_batch_size", size or DEFAULT_BATCH_SIZE),
                steps,
            )
        if isinstance(held, ArraySource):
            for field in held.data.x:
                field.check_finite()  # now, rather than after an epoch

        frequency = holdout.frequency
        if not isinstance(frequency, Iterable):
            frequency = range(
                0, epochs.stop + 1, config.check_count("fit: validation_freq", frequency)
            )
        validation = (
            None
            if held is None
            else loop.Validation(
                held, frequency if isinstance(frequency, range) else set(frequency)
            )
        )
        history = model.history = History()
        listed = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
        params = {
            "epochs": epochs.stop,
            "steps": source.steps,
            "verbose": verbose,
            "validates": held is not None,
        }
        loop.fit(
            trainer,
            source,
            validation,
            epochs,
            CallbackList([*listed, history], model, **params),
            verbose,
        )
    return history


def evaluate(
    trainer: Trainer,
    data: Data,
    batching: Batching,
    callbacks: Iterable[Callback] | None,
    verbose: Any,
) -> loop.Logs:
    """See `Model.evaluate`."""
    source = trainer.source("evaluate", data, batching.size, batching.steps)
    hooks = CallbackList(callbacks, trainer.model, epochs=1, steps=source.steps, verbose=verbose)
    with Progress(verbose, source.steps) as progress:
        logs = loop.evaluate(trainer, source, hooks, progress)
        progress.line(logs)
    return logs


def train_on_batch(
    trainer: Trainer, data: Data, class_weight: Mapping[Any, float] | None
) -> loop.Logs:
    """See `Model.train_on_batch`."""
    model = trainer.model
    with _exclusive(model):
        source = ArraySource(
            trainer.examples("train_on_batch", *data, class_weight, training=True), ALL_ROWS, None
        )
        guard = Guard(model)
        try:
            logs = loop.run_epoch(trainer, source, CallbackList((), model), None, guard)
            guard.check()
        except NotFiniteError as failure:
            raise guard.recover(failure, 0) from None
    return logs


def predict(
    model: Model, x: Any, batching: Batching, callbacks: Iterable[Callback] | None, verbose: Any
) -> Any:
    """See `Model.predict`."""
    predictor = model.predictor
    size, steps = (
        None if n is None else config.check_count("predict: batch_size or steps", n)
        for n in batching[:2]
    )
    streamed = is_stream(x, None)
    if not streamed and not callbacks and steps is None:
        return predictor.predict(predictor.inputs(x, "predict: x"), size, verbose)

    def prepare(batch: Any) -> Inputs:
        return predictor.inputs(unpack(batch, model.has_one_input)[0], "predict: x")

    if streamed:
        batches: Iterable[Inputs] = (
            stretch.data for stretch in StreamSource(x, prepare, steps).epoch()
        )
    else:
        whole, size = predictor.inputs(x, "predict: x"), size or DEFAULT_BATCH_SIZE
        batches = (
            whole.part(start, start + size) for start in range(0, max(whole.rows, 1), size)[:steps]
        )
    hooks = CallbackList(callbacks, model, epochs=1, steps=steps, verbose=verbose)
    hooks.call("on_predict_begin", {})
    results = []
    for number, inputs in enumerate(batches):
        hooks.call("on_predict_batch_begin", number, {})
        results.append(predictor.predict(inputs, ALL_ROWS))
        hooks.call("on_predict_batch_end", number, {"outputs": results[-1]})
    hooks.call("on_predict_end", {})
    return _tree.unflatten(
        results[0], map(np.concatenate, zip(*map(_tree.flatten, results), strict=True))
    )


def predict_classes(model: Model, x: Any, batch_size: int | None, verbose: Any) -> Array:
    """See `Model.predict_classes`."""
    inputs = model.predictor.inputs(x, "predict_classes: x")
    outputs = model.predictor.forward(inputs).outputs
    if len(outputs.tensors) != 1:
        raise ValueError("predict_classes: the model must have one output")
    (scores,) = _tree.flatten(model.predictor.predict(inputs, batch_size, verbose))
    if scores.ndim > 1 and scores.shape[-1] > 1:
        return np.asarray(scores.argmax(-1))
    loss = model.trainer.objective.losses_of(outputs)[0] if model.trainer else None
    at_zero = scores_are_logits(loss) or last_operation(outputs.tensors[0]).op.label == "tanh"
    return np.asarray(
        (scores[..., 0] if scores.ndim > 1 else scores) > (0 if at_zero else 0.5), np.int64
    )
