"""Shows where the time of a training step goes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from pynet import runtime
from pynet.data.sources import DEFAULT_BATCH_SIZE, RowRange, optional_count
from pynet.training.adapters import Batches, Data, Examples
from pynet.training.diagnosis import DivergenceError, recover
from pynet.training.recovery import Rollback
from pynet.training.step import NotFiniteError, Step
from pynet.training.trainer import Trainer

_SECONDS = 0.3
_WARM_UP_ROUNDS = 2  # the first steps pay for fresh memory, and try out numbers of threads
_PASSES = "forward", "backward", "update"
_WAITING = "(waiting)"


class Profile(Mapping[str, dict[str, float]]):
    """For each layer, the seconds of one step in its "forward", "backward" and "update" passes.

    Printing it gives a table. Layers of one name share an entry, and names in brackets are work
    outside the layers. "(waiting)" is the time between kernels. It includes the call from Python,
    so give `profile` many batches.
    """

    def __init__(
        self, times: dict[str, dict[str, float]], seconds: float, rows: int, threads: int
    ) -> None:
        self._times = times
        self.seconds = seconds
        """The time of a whole step, which the entries add up to."""
        self.rows, self.threads = rows, threads

    def __getitem__(self, name: str) -> dict[str, float]:
        return self._times[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._times)

    def __len__(self) -> int:
        return len(self._times)

    def __repr__(self) -> str:
        width = max(map(len, self))
        threads = "one thread" if self.threads == 1 else f"{self.threads} threads"
        lines = [
            f"One step of {self.rows} rows takes {self.seconds * 1e6:,.1f} µs on {threads}",
            f"{'':{width}}" + "".join(f"{title:>11}" for title in (*_PASSES, "share")),
        ]
        for name, times in self.items():
            cells = (f"{times[part] * 1e6:,.1f}" if times[part] else "" for part in _PASSES)
            share = sum(times.values()) / self.seconds
            lines.append(
                f"{name:{width}}" + "".join(f"{cell:>11}" for cell in cells) + f"{share:>11.1%}"
            )
        return "\n".join(lines)


def _time_steps(step: Step, batches: Batches, rollback: Rollback) -> tuple[int, float]:
    """Run for a moment, each pass from the same weights. Return the steps and their seconds."""
    sums, steps, seconds = step.new_sums(), 0, 0.0
    deadline = time.perf_counter() + _SECONDS / 2
    while (started := time.perf_counter()) < deadline or not steps:
        try:
            steps += step.run(batches, 0, batches.stop, sums) // batches.batch_size
            seconds += time.perf_counter() - started
        except NotFiniteError as failure:
            error = recover(failure, step, batches, rollback)
            raise error.during("profile") if isinstance(error, DivergenceError) else error from None
        finally:
            rollback.undo()
    return steps, seconds


def profile(trainer: Trainer, data: Data, batch_size: int | None) -> Profile:
    """See `Model.profile`."""
    size = optional_count("profile: batch_size", batch_size) or DEFAULT_BATCH_SIZE
    with trainer.training():
        return _measure(trainer, trainer.examples("profile", data, True), size)


def _measure(trainer: Trainer, examples: Examples, batch_size: int) -> Profile:
    """Time training steps on whole batches of the examples, and put everything back as it was."""
    trainer.check_native_on_cpu("profile")
    size = min(batch_size, examples.rows)
    batches = RowRange(examples, 0, examples.rows - examples.rows % size, size)
    step, rollback = trainer.step(examples, training=True), Rollback({})
    rollback.watch(step.computation.variables)
    program = step.program(examples.feeds, size, size)
    scopes = step.computation.scopes(program)
    for _ in range(_WARM_UP_ROUNDS):
        _time_steps(step, batches, rollback)
    steps, seconds = _time_steps(step, batches, rollback)
    program.timings = timings = np.zeros((runtime.get_num_threads(), len(scopes)))
    try:
        _, timed_seconds = _time_steps(step, batches, rollback)
    finally:
        program.timings = None

    # Reading the clock slows a small step, so the timed run gives only the shares.
    threads = max(int((timings.sum(1) > timings.sum() / len(timings) / 10).sum()), 1)
    shares = timings.sum(0) / (threads * timed_seconds)
    times: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_PASSES, 0.0))
    for (name, part), share in zip(scopes, shares.tolist(), strict=True):
        times[name or "(data)"][part] += share * seconds / steps
    times[_WAITING]["forward"] = max(1 - float(shares.sum()), 0) * seconds / steps
    order = ["(data)", *(layer.name for layer in trainer.model.walk())]
    names = sorted(times, key=lambda name: order.index(name) if name in order else len(order))
    return Profile({name: times[name] for name in names}, seconds / steps, size, threads)
