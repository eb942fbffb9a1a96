"""The one training loop. It owns epochs, history and callbacks; steps do all the arithmetic."""

from collections.abc import Container
from typing import Any, NamedTuple

from pynet._typing import Array
from pynet.callbacks.base import CallbackList
from pynet.data.sources import ArraySource, RowRange, Source
from pynet.data.streams import note_batch
from pynet.ir.leaves import Variable
from pynet.training.accumulator import Logs, MetricAccumulator
from pynet.training.adapters import BadDataError, Batches, Examples
from pynet.training.diagnosis import DivergenceError
from pynet.training.progress import Progress
from pynet.training.recovery import Rollback
from pynet.training.step import NotFiniteError, Step
from pynet.training.strategy import ALONE, Runner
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
    rollback: Rollback | None = None,
    runner: Runner = ALONE,
    began_frozen: bool = False,
) -> Logs:
    """Take an epoch of batches through training, if there is a rollback, or else evaluation."""
    model, accumulator, batch = trainer.model, MetricAccumulator(), 0
    training = rollback is not None
    begin, end = callbacks.train_batch if training else callbacks.test_batch
    is_stream = not isinstance(source, ArraySource)
    for row_range in source.epoch():
        position, size = row_range.start, row_range.batch_size
        while position < row_range.stop:
            for hook in begin:
                hook(batch, {})
            if is_eager := trainer.tracer.is_eager:
                accumulator.show(model.metrics)
                step = trainer.eager_step(row_range, position, training)
            else:
                checked = row_range.data.step if is_stream and not begin else None
                step = checked or trainer.step(row_range.data, training)
            if batch == 0:
                trainer.log_names = list(step.logs)
                _check_optimizer_is_used(step, trainer, callbacks)
                if began_frozen:
                    _check_learns(step, trainer, "fit")
            if rollback is not None:
                rollback.prepare(step, row_range)
            one_batch = begin or end or is_eager or step.reads_own_results
            one_batch = one_batch or (training and model.stop_training)
            stop = min(position + size, row_range.stop) if one_batch else row_range.stop
            try:
                sums = accumulator.sums_for(step)
                if rollback is None:
                    reached = runner.run(step, row_range, position, stop, sums)
                else:
                    reached = _train(runner, step, row_range, position, stop, sums, rollback)
            except BadDataError as error:
                if is_stream:
                    note_batch(error, batch)
                raise
            done = -(-(reached - position) // size)
            position, batch = reached, batch + done
            if end:
                logs = accumulator.logs()
                for hook in end:
                    hook(batch - 1, logs)
            if progress is not None:
                progress.advance(done, accumulator.logs)
            if training and runner.anyone(model.stop_training):
                model.stop_training = True
                return accumulator.logs()
    return accumulator.logs()


def _train(
    runner: Runner,
    step: Step,
    batches: Batches,
    start: int,
    stop: int,
    sums: Array,
    rollback: Rollback,
) -> int:
    """Run some batches. However that ends, no other code gets to see a spoilt variable."""
    try:
        reached = runner.run(step, batches, start, stop, sums)
        rollback.check()
    except NotFiniteError as failure:
        ran = batches._replace(start=start, stop=stop)
        raise runner.recover(failure, step, ran, rollback) from None
    except BaseException:
        if rollback.spoilt():
            rollback.restore()
        raise
    return reached


def _check_optimizer_is_used(step: Step, trainer: Trainer, callbacks: CallbackList) -> None:
    if (
        step.trains
        and callbacks.on_optimizer
        and all(x._state is not trainer.state for x in step.optimizers)
    ):
        raise ValueError(
            f"fit: {callbacks.on_optimizer[0]} acts on model.optimizer, which the train_step "
            "doesn't use. Pass the step's optimizer to super().compile(), give it a schedule, or "
            "set its learning_rate in a callback of your own."
        )


def _check_learns(step: Step, trainer: Trainer, caller: str) -> None:
    if step.is_frozen and not trainer.model.trainable_weights:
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
    rollback = Rollback(
        trainer.spare_copies, [trainer.shuffles], runner.anyone, runner.updates_sparsely
    )
    if not isinstance(source, ArraySource):
        rollback.commit()
    # A callback may still thaw the model before its first batch, or freeze it at any time.
    frozen = not any(x.trainable for x in model._parts() if isinstance(x, Variable))
    with Progress(verbose if runner.leads else 0, source.steps) as progress:
        callbacks.call("on_train_begin", {})
        for epoch in epochs:
            progress.start((epoch + 1, epochs.stop))
            callbacks.call("on_epoch_begin", epoch, {})
            runner.align()
            try:
                logs = run_epoch(trainer, source, callbacks, progress, rollback, runner, frozen)
                frozen = False
                progress.clear()
                if validation is not None and epoch + 1 in validation.epochs:
                    held = evaluate(trainer, validation.source, callbacks, None, runner)
                    for name, value in held.items():
                        logs[f"val_{name}"] = value
            except DivergenceError as failure:
                progress.clear()
                rollback.restore()
                _report_divergence(failure.during(f"epoch {epoch + 1}"), callbacks, runner)
                break
            except BadDataError:
                rollback.undo()
                raise
            rollback.commit()
            callbacks.call("on_epoch_end", epoch, logs)
            progress.line(logs)
            if runner.anyone(model.stop_training):
                model.stop_training = True
                break
    trainer.is_training = False
    for optimizer in dict.fromkeys(rollback.step.optimizers if rollback.step else ()):
        optimizer.finalize_variable_values(model.trainable_weights)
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
    if (rollback := trainer.rollback) is None:
        rollback = trainer.rollback = Rollback({})  # a `fit` around it may use the spare ones
        rollback.commit()
    step, accumulator, rows = examples.step, MetricAccumulator(), examples.rows
    row_range = RowRange(examples, 0, rows, rows)
    if trainer.tracer.is_eager:
        accumulator.show(trainer.model.metrics)
        step = trainer.eager_step(row_range, 0, training=True)
    _check_learns(step, trainer, "train_on_batch")
    trainer.log_names = list(step.logs)
    rollback.prepare(step, row_range)
    try:
        _train(ALONE, step, row_range, 0, rows, accumulator.sums_for(step), rollback)
    except DivergenceError as failure:
        raise failure.during("train_on_batch") from None
    return accumulator.logs()
