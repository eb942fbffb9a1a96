"""Lock-free parallel SGD (Niu, Recht, Ré and Wright, 2011)."""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from pynet import _affinity, config, runtime
from pynet._typing import Array
from pynet.compiler import Executable
from pynet.graph import Variable
from pynet.optimizers.base import State
from pynet.training.adapters import Batches
from pynet.training.step import SLICE_SECONDS, Step
from pynet.training.strategy import Runner, Strategy
from pynet.training.trainer import Trainer

# By the compiler's estimate: long beside a call from Python, short beside a slice.
_CLAIM_SECONDS = 0.004
_CLAIMS_PER_WORKER = 8  # at least, so that the workers finish an epoch together


class Hogwild(Strategy):
    """Threads that each take batches of their own, and update the same weights without a lock.

    It pays where a step is too small to divide among threads and steps seldom touch the same
    weights, as with large embeddings or sparse input under SGD or Adagrad. Runs are not
    reproducible. By default there are as many workers as `pynet.get_num_threads()`. With `lock`,
    they take turns instead, which shows what the races cost and what they gain.
    """

    takes_streams = False

    def __init__(self, workers: int | None = None, lock: bool = False) -> None:
        self.lock = lock
        self.workers = None if workers is None else config.check_count("Hogwild: workers", workers)

    @contextlib.contextmanager
    def start(self, trainer: Trainer) -> Iterator[Runner]:
        trainer.check_on_cpu("Hogwild")
        workers = self.workers or runtime.get_num_threads()
        if workers > 1 and trainer.optimizer.gradient_accumulation_steps:
            raise ValueError(
                "Hogwild cannot honour gradient_accumulation_steps: its workers take batches out "
                "of order, so an update would not follow a whole group. Use a larger batch_size."
            )
        with ThreadPoolExecutor(max(workers - 1, 1), "pynet-hogwild", _affinity.unbind) as pool:
            yield _Crew(pool, workers, self.lock, trainer)


def _private_slots(state: State, program: Executable) -> list[Variable]:
    """Return the slots that workers must not share: all that every step rewrites, unless told.

    If a race kept Adam's new mean but lost the square beside it, the step would be that mean
    divided by epsilon.
    """
    slots = (slot for (_, name), slot in state.slots.items() if name not in state.shared)
    return [slot for slot in slots if not program.updates_sparsely(slot)]


class _Round:
    """The batches of one call of `_Crew.run`, which workers claim a few at a time."""

    def __init__(self, rows: Batches, start: int, stop: int, claim: int) -> None:
        self._rows, self._start, self._stop, self._claim = rows, start, stop, claim
        self._claims = itertools.count(0, claim)  # `next` on it is atomic
        self._deadline = time.perf_counter() + SLICE_SECONDS

    def work(
        self, worker: Step, turn: contextlib.AbstractContextManager[object]
    ) -> tuple[int, Array]:
        """Run claims until none are left or time is up. Return the batches done and their sums."""
        done, sums, size = 0, worker.new_sums(), self._rows.batch_size
        try:
            while time.perf_counter() < self._deadline or not done:
                first = next(self._claims)
                position = self._start + first * size
                end = min(position + self._claim * size, self._stop)
                if position >= end:
                    break
                done += -(-(end - position) // size)
                worker.skip_to(first)  # to the step count and the noise of a serial run
                while position < end:
                    with turn:
                        position = worker.run(self._rows, position, end, sums)
        except BaseException:
            self._deadline = 0  # stops the others
            raise
        return done, sums


class _Crew(Runner):
    """The workers of one `fit`. The calling thread is the first of them."""

    def __init__(self, pool: ThreadPoolExecutor, count: int, lock: bool, trainer: Trainer) -> None:
        self._pool, self._count, self._trainer = pool, count, trainer
        self._races = count > 1 and not lock
        self._turn = threading.Lock() if lock else contextlib.nullcontext()
        self._step: Step | None = None
        self._workers: list[Step] = []

    def run(self, step: Step, rows: Batches, start: int, stop: int, sums: Array) -> int:
        if not step.trains:
            return super().run(step, rows, start, stop, sums)
        size = rows.batch_size
        program = step.program(rows.data.feeds, size, size)
        if step is not self._step:
            private = _private_slots(self._trainer.state, program) if self._races else []
            others = [step.for_worker(private) for _ in range(self._count - 1)]
            self._step, self._workers = step, [step.for_worker(), *others]
        batches = -(-(stop - start) // size)
        step_seconds = program.plan.cost(size) * 1e-9
        claim = min(
            int(_CLAIM_SECONDS / step_seconds), batches // (_CLAIMS_PER_WORKER * self._count)
        )
        work = _Round(rows, start, stop, max(claim, 1)).work
        futures = []
        try:
            for worker in self._workers[1:batches]:
                worker.copy_private()  # a callback may have changed the originals
                futures.append(self._pool.submit(work, worker, self._turn))
        except RuntimeError as error:
            # Pools refuse work once the main thread has ended. This thread then claims it all.
            if "shutdown" not in str(error):
                raise
        try:
            results = [work(self._workers[0], self._turn)]
        finally:
            wait(futures)
        results += [future.result() for future in futures]
        done = sum(count for count, _ in results)
        sums += sum(own_sums for _, own_sums in results)
        step.skip_to(done)
        return min(start + done * size, stop)
