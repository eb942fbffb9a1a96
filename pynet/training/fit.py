"""Turns the arguments of `fit` and `evaluate` into sources of batches, and starts the loop."""

import itertools
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from pynet import config
from pynet._numbers import plain
from pynet.callbacks.base import CallbackList, Callbacks, History, as_list
from pynet.callbacks.gradients import GradientNorms
from pynet.data import sources, streams
from pynet.training import loop
from pynet.training.accumulator import Logs
from pynet.training.adapters import Data, Examples, WholeBatch
from pynet.training.checks import validation_cut
from pynet.training.progress import Progress
from pynet.training.recovery import without_snapshot
from pynet.training.step import Step, has_own_steps
from pynet.training.strategy import ALONE, Runner, Strategy
from pynet.training.trainer import ClassWeight, Trainer


class Holdout(NamedTuple):
    """The arguments of `fit` that concern validation."""

    data: Any
    split: float
    batching: sources.Batching
    frequency: int | Iterable[int]


def fit(
    trainer: Trainer,
    data: Data,
    batching: sources.Batching,
    holdout: Holdout,
    epochs: range,
    class_weight: ClassWeight,
    callbacks: Callbacks,
    verbose: Any,
    strategy: Strategy | None,
) -> History:
    """See `Model.fit`."""
    model, checkpoints = trainer.model, _epochs_to_validate(holdout.frequency, epochs)
    strategy = _checked(strategy, data, model._is_stateful)
    with trainer.training(), strategy.start(trainer) as runner:
        trainer.rollback, given = None, as_list(callbacks)
        trainer.logs_gradients = any(isinstance(x, GradientNorms) for x in given)
        runner.check_agreed(
            x="batches" if streams.is_stream(data.x, data.y) else "arrays",
            initial_epoch=epochs.start,
            epochs=epochs.stop,
            validation_data=holdout.data is not None,
            validation_split=holdout.split or 0,
            validation_freq=checkpoints,
        )
        source, held = _sources(trainer, runner, data, batching, holdout, class_weight)
        _check_repeatable(source, len(epochs), "steps_per_epoch")
        if runner.updates_sparsely:
            _check_beforehand(trainer, source)
        validation = None
        if held is not None:
            passes = itertools.islice((n for n in epochs if n + 1 in checkpoints), 2)
            _check_repeatable(held, len(list(passes)), "validation_steps")
            _check_finite(trainer, held)
            validation = loop.Validation(held, checkpoints)
        history = model.history = History()
        params = {"epochs": epochs.stop, "steps": source.steps, "verbose": verbose}
        listed = [*given, history]
        hooks = CallbackList(listed, model, params, held is not None, runner.leads)
        loop.fit(trainer, source, validation, epochs, hooks, verbose, runner)
    return history


def evaluate(
    trainer: Trainer, data: Data, batching: sources.Batching, callbacks: Callbacks, verbose: Any
) -> Logs:
    """See `Model.evaluate`."""
    source = _evaluation_source(trainer, ALONE, "evaluate", data, batching)
    params = {"epochs": 1, "steps": source.steps, "verbose": verbose}
    hooks = CallbackList(as_list(callbacks), trainer.model, params)
    with Progress(verbose, source.steps) as progress:
        logs = loop.evaluate(trainer, source, hooks, progress)
        progress.line(logs)
    return logs


def _sources(
    trainer: Trainer,
    runner: Runner,
    data: Data,
    batching: sources.Batching,
    holdout: Holdout,
    class_weight: ClassWeight,
) -> tuple[sources.Source[Examples], sources.Source[Examples] | None]:
    """Return the batches to train on, and any to validate on."""
    fraction = config.check_range("fit: validation_split", holdout.split or 0, 0, 1, below=True)
    fraction = fraction if holdout.data is None else 0
    source: sources.Source[Examples]
    held: sources.Source[Examples] | None = None
    if streams.is_stream(data.x, data.y):
        if fraction:
            raise ValueError(
                "fit: validation_split needs arrays; for batches, pass validation_data"
            )
        source = runner.stream(_stream(trainer, "fit", data, batching, True, class_weight))
    else:
        shuffles = batching.shuffler is not None
        examples, *rest = runner.read(
            lambda: _split(trainer, data, fraction, class_weight, shuffles)
        )
        source = runner.arrays(examples, batching)
        held = runner.arrays(rest[0], holdout.batching) if rest else None
    if (given := holdout.data) is not None:
        caller = "fit: validation_data"
        if streams.is_stream(given, None):
            held = runner.stream(_stream(trainer, caller, Data(given), holdout.batching, False))
        else:
            parts = streams.unpack(tuple(given) if isinstance(given, list) else given)
            held = _evaluation_source(trainer, runner, caller, Data(*parts), holdout.batching)
    return source, held


def _split(
    trainer: Trainer, data: Data, fraction: float, class_weight: ClassWeight, shuffles: bool
) -> list[Examples]:
    """Return the examples to train on and, if a fraction is held out, those to validate on."""
    examples = trainer.examples("fit", data, training=True)
    cut = validation_cut(examples, fraction, shuffles) if fraction else examples.rows
    held = [examples.part(cut, examples.rows)] if fraction else []
    if class_weight is not None:  # they weight training only
        examples = trainer.weigh(examples, class_weight, "fit")
    return [examples.part(0, cut), *held]


def _evaluation_source(
    trainer: Trainer, runner: Runner, caller: str, data: Data, batching: sources.Batching
) -> sources.Source[Examples]:
    if streams.is_stream(data.x, data.y):
        return runner.stream(_stream(trainer, caller, data, batching, training=False))
    (examples,) = runner.read(lambda: [trainer.examples(caller, data, training=False)])
    return runner.arrays(examples, batching)


def _stream(
    trainer: Trainer,
    caller: str,
    data: Data,
    batching: sources.Batching,
    training: bool,
    class_weight: ClassWeight = None,
) -> sources.StreamSource[Examples]:
    if data.y is not None or data.sample_weight is not None:
        raise ValueError(f"{caller}: when x yields batches, they must hold the targets and weights")
    one_input, limit = trainer.tracer.has_one_input, batching.size if training else None

    def prepare(batch: Any) -> Examples:
        is_whole = (
            isinstance(batch, tuple | list)
            and len(batch) > len(Data._fields)
            and has_own_steps(trainer.model)
        )
        parts = WholeBatch(batch) if is_whole else Data(*streams.unpack(batch, one_input))
        examples = trainer.examples(caller, parts, training, class_weight)
        if limit is not None and examples.rows > limit:
            raise ValueError(
                f"{caller}: batch_size is {limit}, but x yields a batch of {examples.rows} rows. "
                "Batches are used as they come: leave batch_size out."
            )
        return examples

    return sources.StreamSource(data.x, prepare, batching)


def _epochs_to_validate(frequency: int | Iterable[int], epochs: range) -> Container[int]:
    what = "fit: validation_freq"
    if isinstance(frequency := plain(frequency), Iterable):
        return {config.check_count(what, epoch) for epoch in frequency}
    return range(0, epochs.stop + 1, config.check_count(what, frequency))


def _check_repeatable(source: sources.Source[Examples], passes: int, argument: str) -> None:
    if passes > 1 and isinstance(source, sources.StreamSource) and source.runs_once:
        raise ValueError(
            "fit: a generator is used up after one epoch. Pass a list or another iterable that "
            f"can start over, or an endless generator with {argument}."
        )


def _check_finite(trainer: Trainer, held: sources.Source[Examples]) -> None:
    """Refuse NaN in validation arrays now, rather than after an epoch or more."""
    if isinstance(held, sources.ArraySource) and not trainer.tracer.is_eager:
        _check_finite_feeds(trainer.step(held.data, training=False), held.data)


def _check_finite_feeds(step: Step, examples: Examples) -> None:
    finite = set(step.finite)
    for field, feed in zip(examples.fields, step.feeds, strict=True):
        if feed in finite:
            field.check_finite()


def _checked(strategy: Strategy | None, data: Data, is_stateful: bool) -> Strategy:
    if not isinstance(strategy, Strategy | None):
        raise TypeError(f"fit: strategy must be an object like Hogwild(), not {strategy!r}")
    if strategy is not None and is_stateful:
        raise ValueError(
            f"fit: a stateful model takes whole batches in order, so {type(strategy).__name__} "
            "cannot divide them. Leave out the strategy."
        )
    strategy = strategy or Strategy()
    if not strategy.takes_streams and streams.is_stream(data.x, data.y):
        raise ValueError(
            f"fit: {type(strategy).__name__} divides the rows of arrays, but x yields batches. "
            "Use a memory map."
        )
    return strategy


def _check_beforehand(trainer: Trainer, source: sources.Source[Examples]) -> None:
    """Read the data once before training, if a bad row could not be undone afterwards."""
    if isinstance(source, sources.ArraySource) and not trainer.tracer.is_eager:
        data = source.data
        whole = sources.RowRange(data, 0, data.rows, source.size)
        if not without_snapshot(step := trainer.step(data, training=True), whole):
            return
        if has_own_steps(trainer.model):  # it may have no `test_step`
            _check_finite_feeds(step, data)
        else:
            step, position = trainer.step(data, training=False), 0
            while position < data.rows:
                position = step.run(whole, position, data.rows, step.new_sums())
