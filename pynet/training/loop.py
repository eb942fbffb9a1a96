"""The one training loop. It owns epochs, history and callbacks; steps do all the arithmetic."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from pynet.callbacks import CallbackList
from pynet.data.sources import ArraySource, Source, StreamSource
from pynet.training.examples import Examples
from pynet.training.guard import Guard
from pynet.training.progress import Progress
from pynet.training.steps import BadDataError, NotFiniteError, Tally
from pynet.training.trainer import Trainer

Logs = dict[str, Any]


class Validation(NamedTuple):
    """What to evaluate during `fit`, and after which epochs, counted from 1."""

    source: Source[Examples]
    epochs: Container[int]


def run_epoch(
    trainer: Trainer,
    source: Source[Examples],
    callbacks: CallbackList,
    progress: Progress | None,
    guard: Guard | None = None,
) -> Logs:
    """Take one epoch of batches through training, if there is a guard, or else through evaluation."""
    model, tally, batch = trainer.model, Tally(), 0
    training = guard is not None
    begin, end = callbacks.batch_hooks("train" if training else "test")

    def logs() -> Logs:
        with trainer.metrics_lock:
            return tally.logs()

    for stretch in source.epoch():
        position, size = stretch.start, stretch.batch_size
        while position < stretch.stop:
            for hook in begin:
                hook(batch, {})
            step = trainer.step(stretch.data, training)  # a callback may have changed the model
            with trainer.metrics_lock:
                sums = tally.sums_for(step)
            if guard is not None:
                guard.watch(step.computation.variables)
            stop = min(position + size, stretch.stop) if begin or end else stretch.stop
            reached = step.run(stretch, position, stop, sums)
            done = -(-(reached - position) // size)
            position, batch = reached, batch + done
            if guard is not None:
                guard.keep_up()
                model.columns.remember(stretch.data.x, stretch.data.y)
            if end:
                current = logs()
                for hook in end:
                    hook(batch - 1, current)
            if progress is not None:
                progress.advance(done, logs)
            if training and model.stop_training:
                return logs()
    return logs()


def evaluate(
    trainer: Trainer,
    source: Source[Examples],
    callbacks: CallbackList,
    progress: Progress | None = None,
) -> Logs:
    """Return the loss and the metrics over a source."""
    callbacks.call("on_test_begin", {})
    source.rewind()
    logs = run_epoch(trainer, source, callbacks, progress)
    callbacks.call("on_test_end", logs)
    return logs


def fit(
    trainer: Trainer,
    source: Source[Examples],
    validation: Validation | None,
    epochs: range,
    callbacks: CallbackList,
    verbose: Any,
) -> None:
    """Train for these epochs. On bad data or divergence, leave the model with usable weights."""
    for batches in (source, validation and validation.source):
        if isinstance(batches, StreamSource) and batches.runs_once and len(epochs) > 1:
            raise ValueError(
                "fit: a generator is used up after one epoch. Pass a list or another iterable that can "
                "start over, or an endless generator with steps_per_epoch or validation_steps."
            )
    model, guard = trainer.model, Guard(trainer.model)
    model.stop_training = False
    logs: Logs = {}
    with Progress(verbose, source.steps and source.steps * len(epochs)) as progress:
        callbacks.call("on_train_begin", {})
        for epoch in epochs:
            progress.title = f"Epoch {epoch + 1}/{epochs.stop}"
            callbacks.call("on_epoch_begin", epoch, {})
            try:
                logs = run_epoch(trainer, source, callbacks, progress, guard)
                guard.check()
                if validation is not None and epoch + 1 in validation.epochs:
                    results = evaluate(trainer, validation.source, callbacks)
                    logs.update({f"val_{name}": value for name, value in results.items()})
            except NotFiniteError as failure:
                raise guard.recover(failure, epoch) from None
            except BadDataError:
                # Arrays are checked as they are read, which costs nothing. The effect is that of a check beforehand.
                if epoch == epochs.start and isinstance(source, ArraySource):
                    guard.restore(to_start=True)
                raise
            callbacks.call("on_epoch_end", epoch, logs)
            progress.line(logs)
            if model.stop_training:
                break
    callbacks.call("on_train_end", logs)
