"""The one training loop. It owns epochs, history and callbacks; steps do all the arithmetic."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from pynet.callbacks.base import CallbackList
from pynet.data.sources import ArraySource, Source, Stretch, note_batch
from pynet.training.examples import Examples
from pynet.training.failures import BadDataError, NotFiniteError, explain_divergence
from pynet.training.guard import Guard
from pynet.training.progress import Progress
from pynet.training.steps import Step
from pynet.training.strategy import ALONE, Runner
from pynet.training.tally import Logs, Tally
from pynet.training.trainer import Trainer


class Validation(NamedTuple):
    """What to evaluate during `fit`, and after which epochs, counted from 1."""

    source: Source[Examples]
    epochs: Container[int]


def run_epoch(
    trainer: Trainer,
    source: Source[Examples],
    callbacks: CallbackList,
    progress: Progress | None = None,
    guard: Guard | None = None,
    runner: Runner = ALONE,
    began_frozen: bool = False,
) -> Logs:
    """Take an epoch of batches through training, if there is a guard, or else evaluation."""
    model, tally, batch = trainer.model, Tally(), 0
    training = guard is not None
    begin, end = callbacks.train_batch if training else callbacks.test_batch
    run = runner.train if training else runner.evaluate
    trainer.notice_changes()
    for stretch in source.epoch():
        position, size = stretch.start, stretch.batch_size
        while position < stretch.stop:
            for hook in begin:
                hook(batch, {})
            if begin or end:
                trainer.notice_changes(quickly=True)
            step = trainer.step(stretch.data.form, training)  # a callback may have changed it
            if began_frozen and batch == 0:
                _check_learns(step, trainer, "fit")
            if guard is not None:
                guard.prepare(step, stretch)
            one_batch = begin or end or (training and model.stop_training)
            stop = min(position + size, stretch.stop) if one_batch else stretch.stop
            try:
                reached = run(step, stretch, position, stop, tally.sums_for(step))
            except BadDataError as error:
                if not isinstance(source, ArraySource):
                    note_batch(error, batch)
                raise
            done = -(-(reached - position) // size)
            position, batch = reached, batch + done
            if end:
                logs = tally.logs()
                for hook in end:
                    hook(batch - 1, logs)
            if progress is not None:
                progress.advance(done, tally.logs)
            if training and runner.anyone(model.stop_training):
                model.stop_training = True
                return tally.logs()
    return tally.logs()


def _check_learns(step: Step, trainer: Trainer, caller: str) -> None:
    if step.graph.is_frozen:
        raise ValueError(
            f'{caller}: every weight of "{trainer.model.name}" is frozen, so nothing would be '
            "learned. `trainable` takes effect at once, not at `compile`: set it to True before "
            "this call. In a GAN, set it before each model's turn."
        )


def evaluate(
    trainer: Trainer,
    source: Source[Examples],
    callbacks: CallbackList,
    progress: Progress | None = None,
    runner: Runner = ALONE,
) -> Logs:
    """Return the loss and the metrics over a source."""
    callbacks.call("on_test_begin", {})
    logs = run_epoch(trainer, source, callbacks, progress, None, runner)
    if progress is not None:
        progress.clear()
    callbacks.call("on_test_end", logs)
    return logs


def fit(
    trainer: Trainer,
    source: Source[Examples],
    validation: Validation | None,
    epochs: range,
    callbacks: CallbackList,
    verbose: Any,
    runner: Runner,
) -> None:
    """Train for these epochs. On bad data or divergence, leave the model with usable weights."""
    model, logs = trainer.model, {}
    model.stop_training = False
    # Kernels check arrays as they read them, which costs nothing. Undoing the first epoch gives
    # that the effect of a check beforehand.
    guard = Guard(model, trainer.spare_copies, [trainer.shuffles], runner)
    if not isinstance(source, ArraySource):
        guard.commit()
    # A callback may still thaw the model before its first batch, or freeze it at any time.
    frozen = trainer.tracer.traces.get("frozen", lambda: not model.trainable_weights)
    with Progress(verbose if runner.leads else 0, source.steps) as progress:
        callbacks.call("on_train_begin", {})
        for epoch in epochs:
            progress.start((epoch + 1, epochs.stop))
            callbacks.call("on_epoch_begin", epoch, {})
            runner.align()
            try:
                logs = run_epoch(trainer, source, callbacks, progress, guard, runner, frozen)
                frozen = False
                guard.check()
                progress.clear()
                if validation is not None and epoch + 1 in validation.epochs:
                    held = evaluate(trainer, validation.source, callbacks, None, runner)
                    for name, value in held.items():
                        logs[f"val_{name}"] = value
            except NotFiniteError as failure:
                progress.clear()
                error = explain_divergence(model, failure, f"epoch {epoch + 1}")
                guard.restore()
                _report_divergence(error, callbacks, runner)
                break
            except BadDataError:
                guard.undo()
                raise
            guard.commit()
            callbacks.call("on_epoch_end", epoch, logs)
            progress.line(logs)
            if runner.anyone(model.stop_training):
                model.stop_training = True
                break
    callbacks.call("on_train_end", logs)
    runner.align()


def _report_divergence(error: Exception, callbacks: CallbackList, runner: Runner) -> None:
    """Raise the error or, under TerminateOnNaN, only print it."""
    if not runner.anyone(callbacks.ends_on_nan):
        runner.align()
        raise runner.shared(error) from None
    if runner.leads:
        print(error)


def train_on_batch(trainer: Trainer, examples: Examples) -> Logs:
    """Make one update. If it diverges, leave the model with finite weights."""
    if (guard := trainer.guard) is None:
        guard = trainer.guard = Guard(trainer.model, trainer.spare_copies)
        guard.commit()
    step, tally, rows = trainer.step(examples.form, training=True), Tally(), examples.rows
    _check_learns(step, trainer, "train_on_batch")
    stretch = Stretch(examples, 0, rows, rows)
    try:
        guard.prepare(step, stretch)
        step.run(stretch, 0, rows, tally.sums_for(step))
        guard.check()
    except NotFiniteError as failure:
        error = explain_divergence(trainer.model, failure, "train_on_batch")
        if not guard.is_sound():
            guard.restore()
        raise error from None
    return tally.logs()
